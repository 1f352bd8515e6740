// Tells random refusals from those of a limit. A limit does not refuse calls that come more slowly than it was just
// seen to accept them, so such a refusal is noise. Under that verdict, only an alarm of the CUSUM test lowers the rate.

import type { Episode } from "./backoff.js";
import { type RateSearch, searchAt, searchInNoise } from "./cubic.js";
import {
  addRefusal,
  BURST_MS,
  beginCusum,
  type Cusum,
  goodputOf,
  hasChanged,
  isClearOf,
  isShut,
  raisesAlarm,
} from "./cusum.js";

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
  test: Cusum;
  /** It has stood through an alarm. */
  hasMetLimit?: boolean;
}

export interface Noise {
  suspicion?: Suspicion;
  verdict?: Verdict;
  /** The goodput at the latest alarm that was taken for a limit. */
  ceiling?: number | undefined;
}

/** `search` is set if it is to start afresh. */
interface Judgement {
  noise: Noise;
  search?: RateSearch;
}

/** A refusal among accepted calls. `last` is the episode before it, and `pace` what spaced the calls since. */
interface FreshRefusal {
  last: Episode;
  pace: RateSearch | undefined;
  sequence: number;
  isStated: boolean;
  admitted: number;
  now: number;
}

/** A shorter first run may have been one burst. */
const FIRST_RUN_MS = 1000;
/** Jitter can make a limit refuse a few calls just under its goodput. */
const CLEARLY_UNDER = 0.95;
const LARGEST_SHARE = 0.7;
/** A verdict and its ceiling are forgotten after this much time, or this many calls if they take longer. */
const VERDICT = { ms: 150_000, calls: 1500 };
/** A limit above this share of a stated rate is more likely chance, so the first alarm for one takes more excess. */
const NEAR_STATED = { share: 0.6, caution: 4 };

function underVerdict(verdict: Verdict, ceiling: number | undefined, refusal: FreshRefusal): Judgement {
  const { sequence, isStated, admitted, now } = refusal;
  if (now >= verdict.until) return { noise: {} };
  // A rate that holds nothing back lapses before the verdict does.
  const pace = refusal.pace ?? searchAt(verdict.test.last.rate, admitted, now);
  const test = addRefusal(verdict.test, sequence, pace, now);
  const { share, weight, slowestRate = pace.rate } = test;
  const goodput = goodputOf(test);
  const limit = goodput / (1 - share);
  const isUnlikely = isStated && !ceiling && limit > NEAR_STATED.share * pace.rate;
  if (!raisesAlarm(test, isUnlikely ? NEAR_STATED.caution : 1))
    return { noise: { ceiling, verdict: { ...verdict, test } } };
  // A spell of overload is no limit. Were it taken for one, each spell would lower the rate further.
  if (hasChanged(test)) return { noise: verdict.hasMetLimit && !isStated ? { ceiling } : {} };
  // The verdict stands only if calls were refused under the limit too, and the upstream needs no pause.
  if (!isClearOf(limit, slowestRate, share) || isShut(test)) return { noise: { ceiling: goodput } };
  const next = beginCusum(share, weight, { at: now, sequence: admitted, rate: goodput });
  const search = searchInNoise(searchAt(limit, admitted, now, pace.stopMs), share, isStated);
  return { noise: { ceiling: goodput, verdict: { ...verdict, test: next, hasMetLimit: true } }, search };
}

export function judgeRefusal({ suspicion: known, verdict, ceiling }: Noise, refusal: FreshRefusal): Judgement {
  const { last, pace, sequence, isStated, admitted, now } = refusal;
  if (verdict) return underVerdict(verdict, ceiling, refusal);
  if (!pace) return { noise: {} };
  if (!known || pace.rate > pace.plateau) {
    // A first run at a stated rate is evidence too, unless it was one burst or the upstream cut it short.
    const isEvidence = isStated && last.isFirst && last.pauses === 0 && last.runMs >= FIRST_RUN_MS;
    const { calls, refusals, runMs } = isEvidence ? last : { calls: 0, refusals: 0, runMs: 0 };
    const suspicion = { calls, refusals, ms: runMs, endedAt: last.reopensAt, goodput: 0, rate: pace.rate };
    return { noise: { ceiling, suspicion } };
  }
  const [calls, refusals] = [known.calls + last.calls, known.refusals + last.refusals];
  const ms = known.ms + last.reopensAt - known.endedAt;
  const goodput = Math.max(known.goodput, ((calls - refusals) * 1000) / (ms + Math.max(BURST_MS.run, pace.stopMs)));
  const suspicion = { calls, refusals, ms, endedAt: last.reopensAt, goodput, rate: known.rate };
  if (pace.rate > CLEARLY_UNDER * goodput) return { noise: { ceiling, suspicion } };

  // A new verdict undoes the cuts that led to it.
  const share = Math.min((refusals + 1) / (calls + sequence), LARGEST_SHARE);
  const rate = ceiling ? Math.min(known.rate, Math.max(ceiling / (1 - share), goodput)) : known.rate;
  const until = now + Math.max(VERDICT.ms, (VERDICT.calls * 1000) / rate);
  const test = beginCusum(share, calls + sequence, { at: now, sequence: admitted, rate });
  const search = searchAt(rate, admitted, now, pace.stopMs);
  return {
    noise: { ceiling, verdict: { until, test } },
    search: ceiling ? searchInNoise(search, share, isStated) : search,
  };
}
