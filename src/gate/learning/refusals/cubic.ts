// CUBIC (RFC 9438), applied to a rate. After refusals the rate starts under what the upstream was measured to accept,
// levels off there, and then probes above it ever faster. Rates are in calls a second.

import { acceptedIn, type Episode, isRepeatedWait, stopMsOf, USUAL_WINDOW_MS, WAIT_ROUNDING_MS } from "./backoff.js";
import { isJittery, WARY } from "./jitter.js";

export interface RateSearch {
  rate: number;
  /** The rate that the upstream is taken to accept. It is as certain as a measurement of `weight` calls. */
  plateau: number;
  weight: number;
  /** How far under the plateau the curve starts, as a logarithm. */
  headroom: number;
  /** The curve climbs to the plateau for `climbMs`, until `levelAt`, and to e times that in a further `probeMs`. */
  levelAt: number;
  climbMs: number;
  probeMs: number;
  /** A stated rate, less what jitter takes of it. The curve's first calls stay under this. */
  safeRate?: number;
  /** The plateau is only a first guess, calls are waiting, and refusals come back quickly. */
  isHurried?: boolean;
  /** The longest recent stop, which hints at the upstream's window. */
  stopMs: number;
  /** The time and the count of granted calls at the last step. */
  steppedAt: number;
  admitted: number;
}

/** The weight of a rate that was measured in a burst. A stated rate weighs this much, plus a second's calls. */
const WEIGHT = { burst: 2, stated: 10 };
/** Each measurement includes this share of the last estimate's weight. */
const PRIOR_SHARE = 0.2;
/** A refused probe moves the plateau by this share of how far it had got. */
const PROBE_GAIN = 0.4;
/** The last second of a pause may be mere rounding, so only this share of it counts as time without room. */
const LIKELY_SHUT = 0.25;
/** A stop may be an outage, so it cuts the rate by two fifths at most, and each later episode forgets some of it. */
const STOP = { deepestCut: 0.6, kept: 0.8 };
/** A long stop after no more accepted calls than this does not show a window. */
export const FEW_CALLS = 10;
const HANDFUL = 3;
/** Each probe ends in refusals, so it lasts for many calls, and for several times the stop that refusals bring. */
const PROBE = { leastMs: 600, calls: 70, stops: 6, longestMs: 120_000 };
/** All of a penalty is wasted, so the climb after one is longer by several of them, unless its plateau is only a guess. */
const PENALTY = { deepestCut: 0.5, leastCut: 0.97, stops: 7 };
/** Near a known limit there is little left to find, but a cut that proves needless should last about a minute. */
const NEAR_LIMIT_PROBE_MS = 40_000;
/** A cut to less than this share is only a guess, which is tested as soon as if no limit were stated. */
const DEEP_CUT = 0.75;
/** The climb takes a share of the probe's time, and grows with the square of how long the plateau has held. */
const CLIMB = { share: 0.6, mostMs: 30_000, steadyMs: 30_000, longestMs: 150_000 };
/** A limit refuses near its plateau, and under this share of it only when jitter squeezes calls together. */
const STRAY_SHARE = 0.97;
/**
 * Refusals that state no wait may come of a spell of overload, which is soon over. So each factor of e by which they have
 * brought the plateau under the proven rate adds this much to the curve's speed.
 */
const HASTE = 3;
/**
 * The rate moves in steps, each long enough for a refusal to come back, and only while calls use a share of it.
 * Hurried steps are larger, since a first guess may be far too low.
 */
const STEP = { leastMs: 200, longestMs: 4000, least: 1.01, most: 1.12, usedShare: 0.6, mostHurried: 1.25 };
/** Random refusals hide those of a probe, so it takes more calls the larger their share. It starts just under the goodput. */
const IN_NOISE = { callsPerShare: 2000, ofGoodput: 0.95 };

export const isAbovePlateau = ({ rate, plateau }: RateSearch) => rate > plateau;

/** The rate, less what is only a probe above the plateau. */
export const believedRate = ({ rate, plateau }: RateSearch) => Math.min(rate, plateau);

function rateAt({ plateau, headroom, levelAt, climbMs, probeMs }: RateSearch, now: number): number {
  const ms = now - levelAt;
  return plateau * Math.exp(ms < 0 ? -headroom * (ms / climbMs) ** 2 : (ms / probeMs) ** 3);
}

/** A window takes up to its length to object, so a probe must not outrun it. */
function probeMsFor(stopMs: number, leastMs: number): number {
  return Math.min(Math.max(PROBE.stops * stopMs, leastMs), PROBE.longestMs);
}

const climbMsFor = (probeMs: number) => Math.min(CLIMB.share * probeMs, CLIMB.mostMs);

/** A search that stands at a rate, and is about to probe above it. */
export function searchAt(rate: number, admitted: number, now: number, stopMs = 0): RateSearch {
  const curve = { headroom: 0, levelAt: now, climbMs: 0, probeMs: probeMsFor(stopMs, PROBE.leastMs) };
  return { rate, plateau: rate, weight: WEIGHT.stated + rate, ...curve, stopMs, steppedAt: now, admitted };
}

/** Goes on after a stop that says nothing of the rate. */
export function resumedAt(search: RateSearch, at: number): RateSearch {
  const levelAt = at + Math.max(0, search.levelAt - search.steppedAt);
  return { ...search, levelAt, steppedAt: at, admitted: 0 };
}

/** Makes a new search climb to its plateau from under the goodput, where all refusals are random ones and show their share. */
export function searchInNoise(search: RateSearch, share: number, isStated: boolean): RateSearch {
  const { plateau, stopMs, levelAt } = search;
  const rate = plateau * (1 - share) * IN_NOISE.ofGoodput;
  const callsMs = ((PROBE.calls + IN_NOISE.callsPerShare * share) * 1000) / plateau;
  const probeMs = probeMsFor(
    stopMs,
    isStated ? NEAR_LIMIT_PROBE_MS : Math.min(PROBE.leastMs + callsMs, NEAR_LIMIT_PROBE_MS),
  );
  const climbMs = climbMsFor(probeMs);
  const curve = { headroom: Math.log(plateau / rate), levelAt: levelAt + climbMs, climbMs, probeMs };
  // Should the verdict end, the plateau weighs no more than the calls between two refusals.
  return { ...search, rate, weight: 1 / share, ...curve };
}

/** Whether the stop is a wait that the upstream states however soon it has room, and that costs more than a few calls. */
function isPenalty({ rate, stopMs }: RateSearch, episode: Episode): boolean {
  const { pauseMs } = episode;
  const isWholeWindow = pauseMs >= stopMs && pauseMs <= USUAL_WINDOW_MS;
  return isRepeatedWait(episode) && isWholeWindow && (rate * pauseMs) / 1000 > FEW_CALLS;
}

/** A penalty is no measure of a shortfall. But no window is longer, so the upstream takes what it took for that long. */
function plateauAfterPenalty(before: RateSearch, episode: Episode): number {
  const { runMs, pauseMs, reopensAt } = episode;
  const heldSince = Math.max(before.levelAt - before.climbMs, reopensAt - 2 * pauseMs);
  const held = runMs < pauseMs ? (acceptedIn(episode) * 1000) / pauseMs : rateAt(before, heldSince);
  const share = Math.min(held / before.rate, acceptedIn(episode) / Math.max(1, episode.calls), PENALTY.leastCut);
  return before.rate * Math.max(PENALTY.deepestCut, share);
}

/** The limit lies between the goodput, which includes slower times, and the rate that was refused. */
function plateauAfter(before: RateSearch | undefined, episode: Episode): number {
  const { runMs, pauseMs } = episode;
  const accepted = acceptedIn(episode);
  const roundedMs = (1 - LIKELY_SHUT) * Math.min(pauseMs, WAIT_ROUNDING_MS);
  const seconds = Math.max(1, runMs + stopMsOf(episode) - roundedMs) / 1000;
  // The first estimate errs high, since the next refusals correct that sooner than a slow climb would.
  // A handful of calls can come at once under any limit, so they are spread over more of the pause.
  if (!before) return (accepted + 2) / (seconds + (roundedMs / 1000) * Math.min(1, HANDFUL / accepted));
  if (isPenalty(before, episode)) return plateauAfterPenalty(before, episode);
  const believed = believedRate(before);
  const prior = PRIOR_SHARE * before.weight;
  const goodput = Math.min(before.rate, (accepted + prior) / (seconds + prior / believed));
  return Math.max(goodput + PROBE_GAIN * (before.rate - believed), STOP.deepestCut * before.rate);
}

const mayBeStray = ({ rate, plateau }: RateSearch, { jitterMs }: Episode) =>
  rate < STRAY_SHARE * plateau && !isJittery(jitterMs);

export function keptUnder(search: RateSearch, safeRate: number | undefined): RateSearch {
  return safeRate ? { ...search, safeRate, rate: Math.min(search.rate, safeRate) } : search;
}

/** The search that follows an episode. `before` is the one that spaced its calls, if any did. */
export function afterEpisode(before: RateSearch | undefined, episode: Episode, isStated: boolean): RateSearch {
  const plateau = plateauAfter(before, episode);
  // As in a Kalman filter, calls take from the estimate's variance, and a move of the estimate adds to it.
  const variance = before && 1 / (before.weight + episode.calls) + (Math.log(plateau / before.plateau) / 5) ** 2;
  const weight = variance ? 1 / variance : WEIGHT.burst;
  const stopMs = Math.max(stopMsOf(episode), STOP.kept * (before?.stopMs ?? 0));
  const gapMs = 1000 / plateau;
  const usualProbeMs = PROBE.leastMs + PROBE.calls * gapMs;
  const isGuess = before && plateau < DEEP_CUT * before.rate;
  const statedProbeMs = isGuess ? Math.min(usualProbeMs, NEAR_LIMIT_PROBE_MS) : NEAR_LIMIT_PROBE_MS;
  // A burst's estimate may be far too low, so only a long window slows the climb from there.
  const probeMs = before
    ? probeMsFor(stopMs, isStated ? statedProbeMs : usualProbeMs)
    : probeMsFor(stopMs - WAIT_ROUNDING_MS, PROBE.leastMs);
  // Under a stated limit, a cut for a stray is soon undone.
  const steadyMs = isStated && before && mayBeStray(before, episode) ? 0 : (weight * gapMs) ** 2 / CLIMB.steadyMs;
  const speed = episode.statesWait ? 1 : 1 + HASTE * Math.max(0, Math.log(episode.provenRate / plateau));
  const isMeasured = before && isPenalty(before, episode) && plateau > PENALTY.deepestCut * before.rate;
  const usualMs = Math.min(climbMsFor(probeMs) + steadyMs, CLIMB.longestMs);
  const climbMs = usualMs / speed + (isMeasured ? PENALTY.stops * episode.pauseMs : 0);
  // The headroom is about the error of the estimate.
  const headroom = 0.02 + 0.65 / weight ** 0.6;
  const curve = { headroom, levelAt: episode.reopensAt + climbMs, climbMs, probeMs: probeMs / speed };
  const rate = plateau * Math.exp(-headroom);
  return { rate, plateau, weight, ...curve, stopMs, steppedAt: episode.reopensAt, admitted: 0 };
}

/** Moves along the curve, given the count of granted calls. Returns the same search if no step is due. */
export function afterProgress(
  search: RateSearch,
  last: Episode | undefined,
  admitted: number,
  now: number,
): RateSearch {
  const stepMs = Math.min(Math.max(STEP.leastMs, last?.latencyMs ?? 0), STEP.longestMs);
  const [calls, ms] = [admitted - search.admitted, now - search.steppedAt];
  if (calls < 1 || ms < stepMs) return search;
  const safeRate = admitted < WARY.calls ? search.safeRate : undefined;
  const target = Math.min(rateAt(search, now), safeRate ?? Number.POSITIVE_INFINITY);
  if (target < search.rate * STEP.least) return search;
  const stepped = { ...search, steppedAt: now, admitted };
  // Time in which the rate held nothing back says nothing of a higher one.
  if ((calls * 1000) / ms < STEP.usedShare * search.rate) return { ...stepped, levelAt: search.levelAt + ms };
  return { ...stepped, rate: Math.min(target, search.rate * (search.isHurried ? STEP.mostHurried : STEP.most)) };
}
