// Passes refusals to the controllers, and turns their states into pauses and limits.

import { type Amounts, PER_CALL } from "../../../limits/limit.js";
import { evenSpacing } from "../../../limits/transit.js";
import type { Learned, Scope } from "../../../stores/contract.js";
import type { Draft } from "../draft.js";
import { RAMP_MS, REFUSAL_MS, rampAfterPause } from "../slow-start.js";
import { type LearnerState, placeOf, stateOf } from "../state.js";
import {
  beginEpisode,
  type Episode,
  extendEpisode,
  isOver,
  type Refusal,
  stopMsOf,
  USUAL_WINDOW_MS,
} from "./backoff.js";
import { afterRefusedCost, favoursCheap } from "./costs.js";
import {
  afterEpisode,
  afterProgress,
  believedRate,
  isAbovePlateau,
  keptUnder,
  type RateSearch,
  resumedAt,
  searchAt,
} from "./cubic.js";
import type { FirstRun } from "./first-runs.js";
import { lowGoodputOf } from "./goodput.js";
import { safeRateAfter } from "./jitter.js";
import {
  asMeasured,
  type Callers,
  disprovesPace,
  endangersCalls,
  interruptsPace,
  isOutage,
  showsRate,
} from "./measuring.js";
import { afterRecount, isOfRandomKind, judgeRefusal } from "./noise.js";
import { confirmSpacing, spaceEvenly } from "./spacing.js";
import { isSpacing, type StatedLimits, type StatedRate, statedRate } from "./stated-rate.js";

export interface Throttle extends Refusal, Callers, StatedLimits {
  /** A quota that the gate counts down had run out, or an adaptive limit had just been raised. */
  isExplained: boolean;
  /** Whether this is the scope that searches for a rate. Two searches for one limit would each take the other for noise. */
  searches: boolean;
  relativeCost: Amounts;
}

const RATE = "learned rate";
/** An episode is remembered, and a rate that holds nothing back is kept, for this long. A rate may come of a passing overload. */
const MEMORY_MS = 60_000;
/** When this many calls overdraw a stated quota, another client is racing for it. */
const RACING_REFUSALS = 3;

/**
 * Adds the calls that one worker sent before a first episode. If any worker's were accepted for longer than a usual window,
 * none count: the upstream more likely has an outage than a limit.
 */
export function addFirstRun(draft: Draft, { calls, busyMs, firstAt, lastAt }: FirstRun): void {
  const { state } = draft;
  const { episode } = state;
  const isLong = lastAt - firstAt >= USUAL_WINDOW_MS;
  if (!episode?.isFirst || (episode.longRunGoodput && !isLong)) return;
  draft.keepFor(0);
  if (isLong) {
    const longRunGoodput = (episode.longRunGoodput ?? 0) + lowGoodputOf({ accepted: calls, ms: lastAt - firstAt });
    // A worker that has not been refused is missing from the sum, so the sum disproves no rate.
    const provenRate = Math.max(episode.provenRate, longRunGoodput);
    state.episode = { ...episode, calls: 0, mayTrickle: false, longRunGoodput, provenRate };
    dropRate(draft);
    return;
  }
  // Under a stated limit, the time between a worker's calls was spent waiting.
  const runMs = Math.max(episode.runMs, state.isBurst || state.measuring?.isStated ? lastAt - firstAt : busyMs);
  state.episode = { ...episode, calls: episode.calls + calls, runMs, mayTrickle: !state.isBurst };
  measure(draft, state.episode);
}

export function throttle(draft: Draft, scope: Scope, given: Throttle): void {
  const { state, now, admitted } = draft;
  // A place means nothing once the rounds that it was counted in have expired, or been dropped by `resume`.
  const refusal = given.round > (state.episode?.round ?? 0) ? { ...given, ...placeOf(undefined) } : given;
  const { statesWait } = refusal;
  draft.keepFor(MEMORY_MS);
  if (!refusal.searches) dropRate(draft);
  if (!hasRate(draft)) state.search = undefined;
  const last = state.episode;
  const isNew = !last || isOver(last, refusal);
  if (isNew) {
    weighCost(state, refusal.relativeCost);
    dropDisprovedPace(draft);
  }
  const stated = statedRate(scope, refusal, draft);
  // A limit in another unit says nothing of how many calls the upstream takes.
  const isStated = stated?.callsPerSecond !== undefined;
  if (isNew) [state.isBurst, state.pace] = [stated?.isSpaced === false, paceOf(state.search, last && stated, now)];
  const { isBurst, pace } = state;
  const traffic = { now, admitted, gapMs: pace && 1000 / believedRate(pace), statedRate: stated?.callsPerSecond };
  const episode = isNew ? beginEpisode(last, refusal, traffic) : extendEpisode(last, refusal, traffic);
  if (isNew && last) {
    const {
      noise,
      search,
      ignored = 0,
    } = judgeRefusal(state.noise ?? {}, {
      episode,
      last,
      pace,
      isStated,
      favoursCheap: favoursCheap(state.costEvidence),
      admitted,
      now,
    });
    state.noise = noise;
    episode.refusals += ignored;
    if (search) setSearch(draft, search);
    if (isOfRandomKind(noise, statesWait)) return;
  }

  state.episode = episode;
  if (episode.round !== last?.round) beginRound(draft, episode, refusal, isStated || !!state.search);
  state.measuring = undefined;
  // A rate helps in a race for a short quota. One that was measured across a long hold would only outlast the reset.
  const isRace = episode.refusals >= RACING_REFUSALS && stopMsOf(episode) <= USUAL_WINDOW_MS;
  if (isOfRandomKind(state.noise, statesWait) || (refusal.isExplained && !isRace)) return;

  // Even spacing at the stated rate comes first, and then a search below it.
  if (isBurst && stated && !stated.isSpaced) spaceEvenly(draft, stated.limit);
  if (last || episode.pauses > 0) confirmSpacing(draft, scope, episode);
  const { searches, hasBacklog, isKey } = refusal;
  // A limit that a key only takes from the whole gate is the likeliest to be a cap.
  const isIgnored = scope.limits.length === 0 && endangersCalls(episode, refusal);
  if (searches && (!isBurst || isIgnored)) state.measuring = { isStated: isStated && !isIgnored, hasBacklog, isKey };
  measure(draft, episode, stated && safeRateAfter(episode, stated.callsPerSecond, stated.limit.perMs));
}

/** What passed for noise is judged afresh once costs tell of a limit. */
function weighCost(state: LearnerState, relativeCost: Amounts): void {
  const wasKnown = favoursCheap(state.costEvidence);
  state.costEvidence = afterRefusedCost(state.costEvidence ?? {}, relativeCost);
  if (!wasKnown && favoursCheap(state.costEvidence)) state.noise = {};
}

/** From the next episode on, a disproved pace counts as if nobody had stated it, so that nothing leads back to it. */
function dropDisprovedPace(draft: Draft): void {
  const { state } = draft;
  const { episode, pace, measuring, search, disprovedRate = 0 } = state;
  // Refusals that let half of it through show that the stops were outages after all.
  if (search && search.plateau > disprovedRate / 2) state.disprovedRate = undefined;
  if (!episode || !pace || !measuring || !disprovesPace(episode, pace, measuring)) return;
  state.disprovedRate = believedRate(pace);
  state.noise = {};
  draft.lift(isSpacing);
}

function measure(draft: Draft, episode: Episode, safeRate?: number): void {
  const { pace, search, measuring } = draft.state;
  if (!measuring) return;
  const { isStated, hasBacklog } = measuring;
  const isHurried = hasBacklog && episode.latencyMs < REFUSAL_MS.far;
  // Haste would lead straight back to a rate that was only stated.
  const provenRate = pace || episode.isFirst ? 0 : episode.provenRate;
  const afresh = () => afterEpisode(undefined, { ...asMeasured(episode, measuring), provenRate }, isStated);
  if (pace && disprovesPace(episode, pace, measuring)) setSearch(draft, afresh());
  else if (pace && interruptsPace(episode, pace, measuring)) setSearch(draft, resumedAt(pace, episode.reopensAt));
  else if (pace) setSearch(draft, keptUnder(afterEpisode(pace, episode, isStated), safeRate));
  else if (isOutage(episode, measuring)) {
    // A rate from the outage's first moments would only slow the recovery.
    if (episode.isFirst) dropRate(draft);
  } else if (search || (!isStated && showsRate(episode, measuring))) setSearch(draft, { ...afresh(), isHurried });
}

/** The slower of the search's rate and a stated one that spaces calls. */
function paceOf(search: RateSearch | undefined, stated: StatedRate | undefined, now: number): RateSearch | undefined {
  const rate = stated?.isSpaced ? stated.callsPerSecond : undefined;
  return rate && !(search && search.rate <= rate) ? searchAt(rate, 0, now) : search;
}

function beginRound(draft: Draft, episode: Episode, refusal: Throttle, isSpaced: boolean): void {
  const { pauses, pauseMs } = episode;
  draft.pauseAndRecount(pauseMs);
  draft.state.search &&= { ...draft.state.search, admitted: 0 };
  draft.state.noise &&= afterRecount(draft.state.noise, draft.now + pauseMs);
  if (pauses === 0) return;
  draft.lift(({ kind }) => kind === "ramp");
  draft.impose(rampAfterPause(episode, refusal.latencyMs, isSpaced), pauseMs + RAMP_MS);
  draft.keepFor(pauseMs + MEMORY_MS);
}

function setSearch(draft: Draft, search: RateSearch): void {
  draft.state.search = search;
  const rate = { name: RATE, unit: PER_CALL, size: Number(search.rate.toPrecision(4)), perMs: 1000 };
  draft.impose(evenSpacing(rate), Math.max(0, search.levelAt - draft.now) + Math.max(MEMORY_MS, 2 * search.probeMs));
}

export const hasRate = (draft: Draft) => draft.find(RATE) !== undefined;

/** Whether the scope has a rate that this kind of refusal would move. */
export function isSearching(learned: Learned | undefined, now: number, statesWait: boolean): boolean {
  const isInForce = learned?.limits.some(({ name, until }) => name === RATE && until > now) ?? false;
  return isInForce && !isOfRandomKind(stateOf(learned).noise, statesWait);
}

/** The rate is only a lower bound, so a search that is already past it goes on. */
export function hurryFrom(draft: Draft, rate: number): void {
  if ((draft.find(RATE)?.size ?? 0) >= rate) return;
  setSearch(draft, { ...searchAt(rate, draft.admitted, draft.now), isHurried: true });
}

/** A probe proves nothing while something else keeps calls within the limit. */
export function undoProbe(draft: Draft): void {
  const { search } = draft.state;
  if (search && hasRate(draft) && isAbovePlateau(search))
    setSearch(draft, searchAt(search.plateau, draft.admitted, draft.now, search.stopMs));
}

export function dropRate(draft: Draft, ifBelow = Number.POSITIVE_INFINITY): void {
  draft.lift(({ name, size }) => name === RATE && size < ifBelow);
}

export function stepRate(draft: Draft): void {
  const { search, episode } = draft.state;
  const next = search && afterProgress(search, episode, draft.admitted, draft.now);
  if (!next || next === search) return;
  draft.keepFor(0);
  if (!hasRate(draft)) draft.state.search = undefined;
  else if (next.rate > search.rate) setSearch(draft, next);
  else draft.state.search = next;
}
