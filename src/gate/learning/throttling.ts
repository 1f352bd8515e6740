// Passes refusals to the controllers, and turns their states into pauses and limits.

import { PER_CALL } from "../../limits/limit.js";
import { evenSpacing } from "../../limits/transit.js";
import type { Scope } from "../../stores/contract.js";
import {
  acceptedIn,
  type Burst,
  beginEpisode,
  type Episode,
  extendEpisode,
  isLongStop,
  isOver,
  type Refusal,
  stopMsOf,
  WAIT_ROUNDING_MS,
} from "./backoff.js";
import { afterEpisode, afterProgress, believedRate, type RateSearch, searchAt } from "./cubic.js";
import { afterRefusal } from "./cusum.js";
import type { Draft } from "./draft.js";
import { RAMP_MS, rampAfterPause } from "./slow-start.js";
import { confirmSpacing, type StatedRate, spaceEvenly, statedRate } from "./spacing.js";

export interface Throttle extends Refusal {
  latencyMs: number;
  /** Calls with no key wait in this worker, and would leave in another burst. */
  hasBacklog: boolean;
  /** How long this worker has been calling with no idle time. */
  busyMs: number;
  /** A quota that the gate counts down had run out, or an adaptive limit had just been raised. */
  isExplained: boolean;
}

const RATE = "learned rate";
/** An episode is remembered, and a rate that holds nothing back is kept, for this long. */
const MEMORY_MS = 60_000;
/** Unless calls were spaced, refusals further apart than this say nothing of a rate. */
const REPEAT_MS = 10_000;
/** A first burst is out by this time. Its count stands for longer only while calls go on, since idle time would lower the rate. */
const FIRST_BURST_MS = 6000;
/** A long stop after no more accepted calls than this is more like an outage than a limit. */
const CALLS_BEFORE_OUTAGE = 2;
/** When this many calls overdraw a stated quota, another client is racing for it. */
const RACING_REFUSALS = 3;

/** Has the store count a burst, since no one worker knows how much of it the upstream accepted. */
export function countBurst(draft: Draft): void {
  if (draft.state.episode || recentBurst(draft)) return;
  draft.state.burst = { at: draft.now, admitted: draft.admitted };
  draft.keepFor(MEMORY_MS);
}

function recentBurst({ state: { burst }, now }: Draft, busyMs = 0): Burst | undefined {
  return burst && now - burst.at < Math.min(FIRST_BURST_MS + busyMs, MEMORY_MS) ? burst : undefined;
}

export function throttle(draft: Draft, scope: Scope, refusal: Throttle): void {
  const { state, now, admitted } = draft;
  draft.keepFor(MEMORY_MS);
  if (!draft.find(RATE)) state.search = undefined;
  const stated = statedRate(scope, draft);
  // A limit in another unit says nothing of how many calls the upstream takes.
  const isStated = stated?.callsPerSecond !== undefined;
  const last = state.episode;
  const isNew = !last || isOver(last, refusal);
  if (isNew) [state.isBurst, state.pace] = [stated?.isSpaced === false, paceOf(state.search, last && stated, now)];
  const { isBurst, pace } = state;
  if (isNew && last) {
    state.noise = afterRefusal(state.noise ?? {}, { last, pace, sequence: refusal.sequence, isStated }, now);
    const { suspicion, verdict, ceiling } = state.noise;
    // A new verdict undoes the cuts that led to it.
    if (verdict && suspicion)
      setSearch(draft, searchAt(verdict.rate, admitted, now, pace?.stopMs, ceiling !== undefined));
    if (verdict) return;
  }

  const traffic = {
    now,
    admitted,
    burst: recentBurst(draft, refusal.busyMs),
    gapMs: pace && 1000 / believedRate(pace),
  };
  const episode = isNew ? beginEpisode(last, refusal, traffic) : extendEpisode(last, refusal, traffic);
  state.episode = episode;
  if (episode.round !== last?.round) beginRound(draft, episode, refusal, isStated || !!state.search);
  if (state.noise?.verdict || (refusal.isExplained && episode.refusals < RACING_REFUSALS)) return;

  // Even spacing at the stated rate comes first, and then a search below it.
  if (isBurst && stated && !stated.isSpaced) spaceEvenly(draft, stated.limit);
  if (last || episode.pauses > 0) confirmSpacing(draft, scope);
  if (isBurst) return;
  const isOutage = !pace && isLongStop(episode) && acceptedIn(episode) <= CALLS_BEFORE_OUTAGE;
  // A rate from the outage's first moments would only slow the recovery. If such stops repeat, they may be a slow limit.
  if (isOutage && episode.firstRound === 0) dropRate(draft);
  if (pace || (!isOutage && (state.search || (!isStated && measuresRate(episode, refusal)))))
    setSearch(draft, { ...afterEpisode(pace, episode, isStated), isHurried: !pace && refusal.hasBacklog });
}

/** Whether calls that nothing spaced show a rate. */
function measuresRate(episode: Episode, { hasBacklog }: Throttle): boolean {
  const { firstRound, refusals, runMs, pauses } = episode;
  const isRepeat = refusals > 1 || (firstRound > 0 && runMs < REPEAT_MS);
  // After so short a stop a wrong rate is soon outgrown, which costs less than a second burst.
  const isWorthTrying = hasBacklog && pauses > 0 && stopMsOf(episode) <= WAIT_ROUNDING_MS;
  return (isRepeat || isWorthTrying) && acceptedIn(episode) > 0;
}

/** The slower of the search's rate and a stated one that spaces calls. */
function paceOf(search: RateSearch | undefined, stated: StatedRate | undefined, now: number): RateSearch | undefined {
  const rate = stated?.isSpaced ? stated.callsPerSecond : undefined;
  return rate && !(search && search.rate <= rate) ? searchAt(rate, 0, now) : search;
}

function beginRound(draft: Draft, { round, pauses, pauseMs }: Episode, refusal: Throttle, isSpaced: boolean): void {
  draft.pauseAndRecount(pauseMs);
  draft.state.search &&= { ...draft.state.search, admitted: 0 };
  if (pauses === 0) return;
  draft.lift(({ kind }) => kind === "ramp");
  draft.impose(rampAfterPause(round, refusal.latencyMs, isSpaced), pauseMs + RAMP_MS);
  draft.keepFor(pauseMs + MEMORY_MS);
}

function setSearch(draft: Draft, search: RateSearch): void {
  draft.state.search = search;
  const rate = { name: RATE, unit: PER_CALL, size: Number(search.rate.toPrecision(4)), perMs: 1000 };
  draft.impose(evenSpacing(rate), Math.max(0, search.levelAt - draft.now) + Math.max(MEMORY_MS, 2 * search.probeMs));
}

export function hurryFrom(draft: Draft, rate: number): void {
  setSearch(draft, { ...searchAt(rate, draft.admitted, draft.now), isHurried: true });
}

export function dropRate(draft: Draft, ifBelow = Number.POSITIVE_INFINITY): void {
  draft.lift(({ name, size }) => name === RATE && size < ifBelow);
}

export function stepRate(draft: Draft): void {
  const { search } = draft.state;
  const next = search && afterProgress(search, draft.admitted, draft.now);
  if (!next || next === search) return;
  draft.keepFor(0);
  if (!draft.find(RATE)) draft.state.search = undefined;
  else if (next.rate > search.rate) setSearch(draft, next);
  else draft.state.search = next;
}
