// Exponential backoff: which refusals belong together, and how long a scope pauses while the upstream refuses.

import { firstProvenRate, lowGoodputOf, provenRateAfter, type Run } from "./goodput.js";
import { jitterAfter } from "./jitter.js";

export interface Refusal {
  /** The episode's `round` when the call was granted, and the call's place in that round. */
  round: number;
  sequence: number;
  /** The stated wait, if any. */
  waitMs: number | null;
  /** The reply stated or implied a wait, whether or not this scope heeds it. */
  statesWait: boolean;
  latencyMs: number;
  /** This worker has just sent other calls, so a first refusal may be a stray among them. */
  isAmongOthers: boolean;
  /** The scope is wider than the call's key, so its last wait was most likely another key's. */
  isAcrossKeys: boolean;
}

/** The scope as a refusal comes in. */
export interface Traffic {
  now: number;
  /** The calls granted in the present round. */
  admitted: number;
  /** The time between calls, if they are spaced. */
  gapMs: number | undefined;
  /** In calls a second, if a limit states one. */
  statedRate: number | undefined;
}

/** A run of calls, and the refusals that ended it. */
export interface Episode {
  /** Counts the scope's reactions. A call that was granted before the latest one says nothing of its effect. */
  round: number;
  /** The round in which its run's calls were granted. */
  firstRound: number;
  /** No recent episode came before it, so its run's calls are those that the workers have counted. */
  isFirst: boolean;
  calls: number;
  refusals: number;
  /** The place of its latest refusal. Calls that are granted together share one. */
  sequence: number;
  /** How long its first refusal took to come back, and the jitter that the last few episodes have shown. */
  latencyMs: number;
  jitterMs: number;
  /** The rate that the upstream had proved to accept before its run. */
  provenRate: number;
  /** The best goodput of any run before its own, and whether one was open for a usual window, however light its use. */
  bestGoodput: number;
  followsLongRun: boolean;
  /** How long the upstream had been open, idle time included. */
  openMs: number;
  /** The run of the episode before, if that was recent and a real stop ended it. */
  stoppedRunBefore?: Run | undefined;
  /** The longest earlier stop, less a share of the time for which the upstream has been open since. */
  stopBeforeMs: number;
  /** Refusals since its latest reaction that keys were taken to account for. They call for none, but were not accepted. */
  excused: number;
  /** How long the run lasted, how long the upstream was then seen to stay shut, and the latest pause. */
  runMs: number;
  shutMs: number;
  pauseMs: number;
  pauses: number;
  reopensAt: number;
  /** The call that went alone before a first burst leaves a rolling window early, so one accepted call ends no stop. */
  mayTrickle: boolean;
  /** What its first refusal said of a wait, and whether the episode before began with the same one. */
  statesWait: boolean;
  waitMs: number | null;
  repeatsWait: boolean;
  /** In a first episode, the goodput of those refused workers whose calls had been accepted for longer than a usual window. */
  longRunGoodput?: number;
}

/** Only after a usual window does a pause grow past `usualMs`. */
const PAUSE = { leastMs: 20, firstMs: 500, usualMs: 6000, longestMs: 64_000 };
/** A stated wait may have been rounded up by this much. */
export const WAIT_ROUNDING_MS = 1000;
/** A stop of more than this is a long window or an outage. */
export const LONG_STOP_MS = 10_000;
/** A stop is forgotten by this share of the time that passes. */
const FADING = 0.1;
/** Most windows are no longer than this. */
export const USUAL_WINDOW_MS = 60_000;

/** How long the episode keeps calls back, to the end of its latest pause. */
export const stopMsOf = ({ shutMs, pauseMs }: Episode) => shutMs + pauseMs;
export const acceptedIn = ({ calls, refusals }: Episode) => Math.max(0, calls - refusals);
export const runOf = (episode: Episode): Run => ({
  accepted: acceptedIn(episode),
  ms: episode.runMs + stopMsOf(episode),
});
/** Whether probes have found the upstream shut too often for strays. */
export const isConfirmed = ({ pauses }: Episode) => pauses > 2;

/** The run, unless strays may have ended it. They come alone, and leave the upstream open for most of the time. */
export function stoppedRunOf(episode: Episode): Run | undefined {
  const { refusals, openMs, runMs } = episode;
  const isMostlyShut = Math.max(openMs, runMs) < stopMsOf(episode) && (refusals > 1 || !isLongStop(episode));
  return isConfirmed(episode) || isMostlyShut ? runOf(episode) : undefined;
}

export const isRecent = (episode: Episode | undefined, now: number) =>
  episode !== undefined && now - episode.reopensAt <= USUAL_WINDOW_MS;
export const isLongStop = (episode: Episode) => stopMsOf(episode) > LONG_STOP_MS;
/** Whether the stop is just one stated wait, and the same that the episode before began with. */
export const isRepeatedWait = ({ repeatsWait, pauses }: Episode) => repeatsWait && pauses === 1;

/** Half as long as the upstream has been shut, which bounds both the probes and the time overslept. */
const grownMs = (shutMs: number) => Math.min(shutMs / 2, Math.max(PAUSE.usualMs, shutMs / 10), PAUSE.longestMs);

/** Stated waits grow too, by how far the first of them has proved too short. */
function pause(episode: Episode, { waitMs, isAcrossKeys }: Refusal, { now, gapMs = PAUSE.firstMs }: Traffic): Episode {
  const { shutMs, pauses } = episode;
  // A stated wait of 0 is tried once.
  const heedsWait = waitMs !== null && (waitMs > 0 || pauses === 0);
  const pauseMs = heedsWait
    ? Math.max(waitMs, isAcrossKeys ? 0 : grownMs(shutMs - (episode.waitMs ?? 0)))
    : Math.max(PAUSE.leastMs, gapMs, grownMs(shutMs));
  return { ...episode, pauses: pauses + 1, pauseMs, reopensAt: now + pauseMs };
}

/** The calls that the upstream took between the episode's latest reaction and this refusal. */
function acceptedSince(episode: Episode, { round, sequence }: Refusal): number {
  return round >= episode.round ? Math.max(0, sequence - 1 - episode.excused) : 0;
}

/** Whether the upstream has had room since the episode's latest reaction, so that this refusal begins another. */
export function isOver(episode: Episode, refusal: Refusal): boolean {
  return acceptedSince(episode, refusal) > (episode.mayTrickle ? 1 : 0);
}

/** Errs low, so that no burst passes for it. Where a first run's calls have no count, the proven rate stands in. */
function sustainedGoodputOf(episode: Episode): number {
  const accepted = acceptedIn(episode);
  if (episode.isFirst && accepted === 0) return episode.provenRate;
  return lowGoodputOf({ accepted, ms: episode.runMs + Math.min(stopMsOf(episode), USUAL_WINDOW_MS) }, LONG_STOP_MS);
}

/** One refusal among accepted calls pauses nothing, unless it states a wait. */
export function beginEpisode(last: Episode | undefined, refusal: Refusal, traffic: Traffic): Episode {
  const { sequence, latencyMs, statesWait, waitMs } = refusal;
  const { now, admitted, gapMs = Number.POSITIVE_INFINITY } = traffic;
  // Unspaced calls since an old episode may have been idle for any part of the time.
  const isFirst = !last || (traffic.gapMs === undefined && !isRecent(last, now));
  const calls = isFirst ? 0 : admitted;
  const openMs = isFirst ? 0 : now - last.reopensAt;
  // Time in which the spacing let calls go, and none went, is no part of the run.
  const runMs = isFirst ? 0 : Math.min(Math.max(0, openMs), Math.max(1, calls) * gapMs);
  const firstRound = last?.round ?? 0;
  const run = {
    round: firstRound + 1,
    firstRound,
    isFirst,
    calls,
    refusals: 1 + (last?.excused ?? 0),
    sequence,
    latencyMs,
    jitterMs: isFirst ? 0 : jitterAfter(last.jitterMs, last.latencyMs, latencyMs),
    provenRate: isFirst
      ? firstProvenRate(traffic.statedRate)
      : provenRateAfter(last.provenRate, runOf(last), last.runMs),
    bestGoodput: isFirst ? 0 : Math.max(last.bestGoodput, sustainedGoodputOf(last)),
    followsLongRun: !isFirst && (last.followsLongRun || !!last.longRunGoodput || last.openMs > USUAL_WINDOW_MS),
    openMs,
    stoppedRunBefore: isFirst ? undefined : stoppedRunOf(last),
    stopBeforeMs: isFirst ? 0 : Math.max(last.stopBeforeMs, stopMsOf(last)) - FADING * openMs,
    excused: 0,
    runMs,
  };
  const wait = { statesWait, waitMs, repeatsWait: !!waitMs && waitMs === last?.waitMs };
  const episode = { ...run, ...wait, shutMs: 0, pauseMs: 0, pauses: 0, reopensAt: now, mayTrickle: false };
  return waitMs || (isFirst && !refusal.isAmongOthers) ? pause(episode, refusal, traffic) : episode;
}

/** Adds a refusal to its episode. Two in a row pause the scope, and so does a refused probe or a longer wait. */
export function extendEpisode(last: Episode, refusal: Refusal, traffic: Traffic): Episode {
  const { round, sequence, waitMs } = refusal;
  const { now, admitted, gapMs = 0 } = traffic;
  if (round < last.firstRound) return last;
  const mayTrickle = last.mayTrickle && acceptedSince(last, refusal) === 0;
  const episode = { ...last, refusals: last.refusals + 1, sequence, mayTrickle };
  const isLonger = (waitMs ?? 0) > Math.max(0, last.reopensAt - now) + WAIT_ROUNDING_MS;
  const callsForPause = last.pauses > 0 ? isLonger : !!waitMs || Math.abs(sequence - last.sequence) <= 1;
  if (round < last.round && !callsForPause) return episode;
  // Time in which nobody called is no part of the episode.
  const shutMs = stopMsOf(last) + Math.min(now - last.reopensAt, gapMs + WAIT_ROUNDING_MS);
  const counts = { calls: episode.calls + admitted, refusals: episode.refusals + last.excused, excused: 0 };
  return pause({ ...episode, ...counts, round: last.round + 1, shutMs }, refusal, traffic);
}
