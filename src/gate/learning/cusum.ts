// Tells random refusals from those of a limit. A limit does not refuse calls that come more slowly than it was just
// seen to accept them, so such a refusal is noise. From then on, a CUSUM test watches for more refusals than that explains.

import type { Episode } from "./backoff.js";
import type { RateSearch } from "./cubic.js";

/** The episodes since a probe above the plateau was last refused: their sums, best goodput, and the rate before them. */
interface Suspicion {
  calls: number;
  refusals: number;
  ms: number;
  endedAt: number;
  goodput: number;
  rate: number;
}

interface Verdict {
  until: number;
  /** The share of calls that may be refused with no reaction. */
  tolerance: number;
  /** Refusals beyond the tolerance, as of this count of granted calls. */
  excess: number;
  sequence: number;
  /** The pace when there last was no excess. */
  rate: number;
}

export interface NoiseTest {
  suspicion?: Suspicion;
  verdict?: Verdict;
  /** If excess refusals ended the last verdict, there is a limit as well. This is the goodput at which they began. */
  ceiling?: number | undefined;
}

/** A refusal among accepted calls. `last` is the episode before it, and `pace` what spaced the calls since. */
interface FreshRefusal {
  last: Episode;
  pace: RateSearch | undefined;
  sequence: number;
  /** A stated rate holds the pace, so excess refusals are more likely chance than a limit. */
  isStated: boolean;
}

/** A short measurement may owe much to a burst, so each is taken to have been longer by this, or by a long pause. */
const BURST_MS = 300;
/** A shorter first run may have been one burst. */
const FIRST_RUN_MS = 1000;
/** Jitter can make a limit refuse a few calls just under its goodput. */
const CLEARLY_UNDER = 0.95;
/** A share that is drawn from a few refusals may be too low. It is too high if one run of accepted calls misses many. */
const TOLERANCE = { perShare: 1.6, most: 0.8, mostMissing: 15 };
/** A verdict ends after some time and calls, or with more excess refusals than chance gives at its tolerance. */
const VERDICT = { ms: 150_000, calls: 1500, leastExcess: 4, excessPerTolerance: 25 };

function underVerdict(verdict: Verdict, { pace, sequence, isStated }: FreshRefusal, now: number): NoiseTest {
  if (now >= verdict.until) return {};
  const calls = Math.max(0, sequence - verdict.sequence);
  const tolerance = Math.min(verdict.tolerance, TOLERANCE.mostMissing / calls);
  const excess = Math.max(0, verdict.excess - calls * tolerance) + 1;
  const rate = excess === 1 && pace ? pace.rate : verdict.rate;
  if (excess >= VERDICT.leastExcess + VERDICT.excessPerTolerance * tolerance)
    return isStated ? {} : { ceiling: rate * (1 - tolerance) };
  return { verdict: { ...verdict, tolerance, excess, sequence: verdict.sequence + calls, rate } };
}

/** A new verdict comes with the suspicion that led to it. Its rate is the one to go back to. */
export function afterRefusal(test: NoiseTest, refusal: FreshRefusal, now: number): NoiseTest {
  const { last, pace, sequence, isStated } = refusal;
  const { suspicion: known, verdict, ceiling } = test;
  if (verdict) return underVerdict(verdict, refusal, now);
  if (!pace) return {};
  if (!known || pace.rate > pace.plateau) {
    // A first run at a stated rate is evidence too, unless it was one burst or the upstream cut it short.
    const isEvidence = isStated && last.isFirst && last.pauses === 0 && last.runMs >= FIRST_RUN_MS;
    const { calls, refusals, runMs } = isEvidence ? last : { calls: 0, refusals: 0, runMs: 0 };
    const suspicion = { calls, refusals, ms: runMs, endedAt: last.reopensAt, goodput: 0, rate: pace.rate };
    return { ceiling, suspicion };
  }
  const [calls, refusals] = [known.calls + last.calls, known.refusals + last.refusals];
  const ms = known.ms + last.reopensAt - known.endedAt;
  const goodput = Math.max(known.goodput, ((calls - refusals) * 1000) / (ms + Math.max(BURST_MS, pace.stopMs)));
  const suspicion = { calls, refusals, ms, endedAt: last.reopensAt, goodput, rate: known.rate };
  if (pace.rate > CLEARLY_UNDER * goodput) return { ceiling, suspicion };
  const tolerance = Math.min((TOLERANCE.perShare * (refusals + 1)) / (calls + sequence), TOLERANCE.most);
  const until = now + Math.max(VERDICT.ms, (VERDICT.calls * 1000) / known.rate);
  const rate = ceiling ? Math.min(known.rate, Math.max(ceiling, goodput)) : known.rate;
  return { ceiling, suspicion, verdict: { until, tolerance, excess: 0, sequence, rate } };
}
