// CUBIC (RFC 9438), applied to a rate. After refusals the rate starts under what the upstream was measured to accept,
// levels off there, and then probes above it ever faster. Rates are in calls a second.

import { type Episode, ROUNDING_MS } from "./backoff.js";

export interface RateSearch {
  rate: number;
  /** The rate that the upstream is taken to accept, and how many calls bear that out. */
  plateau: number;
  calls: number;
  /** The curve climbs to the plateau for `climbMs`, until `levelAt`, and to e times that in a further `probeMs`. */
  levelAt: number;
  climbMs: number;
  probeMs: number;
  /** How long the upstream has lately stayed shut, which hints at its window. */
  shutMs: number;
  /** The time and the count of granted calls at the last step. */
  steppedAt: number;
  admitted: number;
}

/** How many calls bear out a rate that was measured in a burst, and one that was only stated, beyond a second's worth. */
const CREDIT = { burst: 3, stated: 10 };
/** A measurement also counts a share of the calls behind the last estimate: of a second's worth and some, at most. */
const PRIOR = { share: 0.2, mostCalls: 60 };
/** The last second of a pause may be mere rounding, so only this share of it counts as time without room. */
const LIKELY_SHUT = 0.25;
/** One long stop may be an outage, so the plateau keeps a share of the rate. A second one is more like a window. */
const LEAST_KEPT = { atFirst: 0.5, afterLongStop: 0.1, longMs: 10_000 };
/** Each probe ends in refusals, so it lasts for many calls, and for several times the pauses that refusals bring. */
const PROBE = { leastMs: 600, calls: 70, shutTimes: 6, longestMs: 150_000 };
/** Under a stated rate there is little left to find, but that rate must be back within a minute. */
const STATED_PROBE_MS = 40_000;
/** A plateau that has held for this long is left alone for as long again. */
const STEADY_MS = 60_000;
/** A long stop may have been an outage, so each episode keeps only this share of it. */
const SHUT_KEPT = 0.8;
/** The rate moves in steps, each long enough for a refusal to come back. */
const STEP = { ms: 200, least: 1.01, most: 1.12 };
/** The rate rises only while calls use this share of it. */
const BINDING = 0.6;

/** How far under its plateau the curve starts: about the error of a measurement of that many calls. */
const headroom = (calls: number) => 0.02 + 0.45 / Math.sqrt(calls);

function rateAt({ plateau, calls, levelAt, climbMs, probeMs }: RateSearch, now: number): number {
  const ms = now - levelAt;
  return plateau * Math.exp(ms < 0 ? headroom(calls) * (ms / climbMs) ** 3 : (ms / probeMs) ** 3);
}

/** A window takes up to its length to object, so a probe must not outrun it. */
function probeMsFor(shutMs: number, leastMs: number): number {
  return Math.min(Math.max(PROBE.shutTimes * shutMs, leastMs), PROBE.longestMs);
}

/** A search that stands at a rate which no refusal has measured, and is about to probe above it. */
export function searchAt(rate: number, admitted: number, now: number, shutMs = 0): RateSearch {
  const curve = { levelAt: now, climbMs: 0, probeMs: probeMsFor(shutMs, PROBE.leastMs) };
  return { rate, plateau: rate, calls: CREDIT.stated + rate, ...curve, shutMs, steppedAt: now, admitted };
}

/** The limit lies between the goodput, which includes slower times, and the rate that was refused. */
function plateauAfter(before: RateSearch | undefined, { calls, refusals, runMs, shutMs, pauseMs }: Episode): number {
  const accepted = Math.max(0, calls - refusals);
  const seconds = Math.max(1, runMs + shutMs + pauseMs - (1 - LIKELY_SHUT) * Math.min(pauseMs, ROUNDING_MS)) / 1000;
  // The first estimate errs high, since the next refusals correct that sooner than a slow climb would.
  if (!before) return (accepted + 2) / seconds;
  const believed = Math.min(before.plateau, before.rate);
  const prior = PRIOR.share * Math.min(before.calls, PRIOR.mostCalls + believed);
  const goodput = Math.min(before.rate, (accepted + prior) / (seconds + prior / believed));
  const leastKept = before.shutMs > LEAST_KEPT.longMs ? LEAST_KEPT.afterLongStop : LEAST_KEPT.atFirst;
  return Math.max(goodput + 0.4 * (before.rate - believed), leastKept * before.rate);
}

/** The search that follows an episode. `before` is the one that spaced its calls, if any did. */
export function afterEpisode(before: RateSearch | undefined, episode: Episode, isStated: boolean): RateSearch {
  const plateau = plateauAfter(before, episode);
  // As in a Kalman filter, calls take from the estimate's variance, and a move of the estimate adds to it.
  const variance = before && 1 / (before.calls + episode.calls) + (Math.log(plateau / before.plateau) / 5) ** 2;
  const calls = variance ? 1 / variance : CREDIT.burst;
  const shutMs = Math.max(episode.shutMs + episode.pauseMs, SHUT_KEPT * (before?.shutMs ?? 0));
  const gapMs = 1000 / plateau;
  // A burst's estimate may be far too low, so only a long window slows the climb from there.
  const probeMs = before
    ? probeMsFor(shutMs, Math.max(PROBE.leastMs + PROBE.calls * gapMs, isStated ? STATED_PROBE_MS : 0))
    : probeMsFor(shutMs - ROUNDING_MS, PROBE.leastMs);
  // A plateau that has held for only seconds is soon tested again, and one that has held for minutes seldom.
  const climbMs = Math.min(0.6 * probeMs + (calls * gapMs) ** 2 / STEADY_MS, PROBE.longestMs);
  const curve = { levelAt: episode.reopensAt + climbMs, climbMs, probeMs };
  const rate = plateau * Math.exp(-headroom(calls));
  return { rate, plateau, calls, ...curve, shutMs, steppedAt: episode.reopensAt, admitted: 0 };
}

/** Moves along the curve, given the count of granted calls. Returns the same search if no step is due. */
export function afterProgress(search: RateSearch, admitted: number, now: number): RateSearch {
  const [calls, ms] = [admitted - search.admitted, now - search.steppedAt];
  if (calls < 1 || ms < STEP.ms || rateAt(search, now) < search.rate * STEP.least) return search;
  const stepped = { ...search, steppedAt: now, admitted };
  // Time in which the rate held nothing back says nothing of a higher one.
  if ((calls * 1000) / ms < BINDING * search.rate) return { ...stepped, levelAt: search.levelAt + ms };
  return { ...stepped, rate: Math.min(rateAt(search, now), search.rate * STEP.most) };
}
