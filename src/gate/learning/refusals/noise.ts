// Tells random refusals from those of a limit. A limit does not refuse calls that come more slowly than it was just
// seen to accept them, so such a refusal is noise. Others of its kind then lower no rate, until the CUSUM test raises an alarm.

import { acceptedIn, type Episode, runOf } from "./backoff.js";
import { FEW_CALLS, isAbovePlateau, type RateSearch, searchAt, searchInNoise } from "./cubic.js";
import {
  addRefusal,
  BURST_MS,
  beginCusum,
  type Cusum,
  goodputOf,
  hasChanged,
  isClearOf,
  raisesAlarm,
  sustainedRateOf,
} from "./cusum.js";
import { lowGoodputOf, type Run } from "./goodput.js";
import { squeezeOf } from "./jitter.js";

/** The runs since a probe was last refused, added up, with the best goodput that the sum has had and the rate before them. */
interface Suspicion extends Run {
  refusals: number;
  endedAt: number;
  goodput: number;
  rate: number;
  /** Set after a verdict, to the largest share that the next may have, since a limit may have added refusals. */
  share?: number;
}

interface Verdict {
  until: number;
  /** It ends sooner unless the upstream goes on to take this rate, at which a call was refused. */
  toSustain: number;
  /** The share of random refusals in the runs that led to it, and for a first verdict, the goodput that they proved. */
  share: number;
  provenGoodput: number;
  test: Cusum;
  /** Whether the random refusals state waits. If they do not, a refusal that does is a limit's. */
  statesWait: boolean;
  /** It has stood through an alarm. */
  hasMetLimit?: boolean;
}

export interface Noise {
  suspicion?: Suspicion;
  verdict?: Verdict;
  /** The goodput at the latest alarm that was taken for a limit. */
  ceiling?: number | undefined;
}

/** A refusal among accepted calls: the episode that it would begin, the one before, and what spaced the calls between them. */
interface FreshRefusal {
  episode: Episode;
  last: Episode;
  pace: RateSearch | undefined;
  isStated: boolean;
  /** Refused calls are the costlier ones. Cheap calls still pass a limit on cost, so goodput in calls does not rule one out. */
  favoursCheap: boolean;
  admitted: number;
  now: number;
}

interface Judgement {
  noise: Noise;
  /** Set if the search is to start afresh. */
  search?: RateSearch;
  /** Set if a verdict has ended, to the refusals that it ignored. */
  ignored?: number;
}

/** A first run was most likely a burst if it drew more refusals than this, or ran this far ahead of the stated rate. */
const BURST = { refusals: 2, aheadMs: 1000, aheadShare: 1.25 };
/** The few calls that lead to a verdict may owe many refusals to a limit, which too large a share would then hide. */
const LARGEST_SHARE = { first: 0.45, afterAlarm: 0.15, ofCostly: 0.05 };
/** A verdict lasts for this much time, or these calls or refusals if they take longer. Its run is then measured like any other. */
const VERDICT = { ms: 150_000, calls: 1500, refusals: 8 };
/** Runs that add up to less than this may owe their goodput to a bucket that began full. */
const SHORT_EVIDENCE_MS = 15_000;
/** A run that took this much longer than its pace explains had a break, as between batches, so it says nothing of the goodput. */
const BREAK = { times: 3, ms: 5000 };
/** A limit above this share of a stated rate is more likely chance, so the first alarm for one takes more excess. */
const NEAR_STATED = { share: 0.6, caution: 4 };

export function isOfRandomKind(noise: Noise | undefined, statesWait: boolean): boolean {
  return noise?.verdict !== undefined && (noise.verdict.statesWait || !statesWait);
}

function underVerdict(noise: Noise, verdict: Verdict, refusal: FreshRefusal): Judgement {
  const { episode, last, isStated, admitted, now } = refusal;
  const { ceiling } = noise;
  // A rate that holds nothing back lapses before the verdict does.
  const pace = refusal.pace ?? searchAt(verdict.test.last.rate, admitted, now);
  const test = addRefusal(verdict.test, episode.sequence, pace, now);
  const { share, weight, slowestRate = pace.rate } = test;
  const ignored = test.last.refusals;
  const hasEnded = now >= verdict.until || sustainedRateOf(test) < verdict.toSustain;
  const afresh = (share: number) => ({
    noise: { suspicion: { ...beginSuspicion(last, pace, false), share } },
    ignored,
  });
  if (hasEnded && ignored >= VERDICT.refusals) return afresh(verdict.share);
  const goodput = goodputOf(test);
  const limit = goodput / (1 - share);
  const isUnlikely = isStated && !ceiling && limit > NEAR_STATED.share * pace.rate;
  if (!raisesAlarm(test, isUnlikely ? NEAR_STATED.caution : 1))
    return { noise: { ...noise, verdict: { ...verdict, test } } };
  if (refusal.favoursCheap) return { noise: { ceiling: goodput } };
  // A spell of overload is no limit. Were it taken for one, each spell would lower the rate further.
  if (hasChanged(test)) return { noise: verdict.hasMetLimit && !isStated ? { ceiling } : {} };
  // No limit takes fewer calls than it has been proved to. The refusals began late in the runs that gave their share.
  if (goodput < verdict.provenGoodput) return afresh(LARGEST_SHARE.afterAlarm);
  // The verdict stands only if calls were refused under the limit too.
  if (!isClearOf(limit, slowestRate, share)) return { noise: { ceiling: goodput } };
  const next = beginCusum(share, weight, { at: now, sequence: admitted, rate: goodput });
  const search = searchInNoise(searchAt(limit, admitted, now, pace.stopMs), share, isStated);
  return { noise: { ceiling: goodput, verdict: { ...verdict, test: next, toSustain: 0, hasMetLimit: true } }, search };
}

/** A first run at a stated rate is evidence too. */
function beginSuspicion(last: Episode, { rate }: RateSearch, isStated: boolean): Suspicion {
  const mostCalls = (BURST.aheadShare * rate * (last.runMs + BURST.aheadMs)) / 1000;
  const isBurst = last.refusals > BURST.refusals || acceptedIn(last) > mostCalls;
  const isEvidence = isStated && last.isFirst && !isBurst;
  const run = isEvidence ? { ...runOf(last), refusals: last.refusals } : { accepted: 0, ms: 0, refusals: 0 };
  return { ...run, endedAt: last.reopensAt, goodput: lowGoodputOf(run), rate };
}

function addRun(known: Suspicion, last: Episode, pace: RateSearch): Suspicion {
  const elapsedMs = last.reopensAt - known.endedAt;
  if (elapsedMs > BREAK.times * runOf(last).ms + BREAK.ms)
    return { ...known, accepted: 0, ms: 0, refusals: 0, endedAt: last.reopensAt };
  const [accepted, ms] = [known.accepted + acceptedIn(last), known.ms + elapsedMs];
  // Room that was saved up in a stop may have gone into these runs, and any limit has room for one call.
  const allowanceMs = Math.max(BURST_MS.run, pace.stopMs, 1000 / pace.rate);
  const goodput = Math.max(known.goodput, lowGoodputOf({ accepted, ms }, allowanceMs));
  return { ...known, accepted, ms, refusals: known.refusals + last.refusals, endedAt: last.reopensAt, goodput };
}

/** A new verdict undoes the cuts that led to it. */
function convict(
  suspicion: Suspicion,
  ceiling: number | undefined,
  pace: RateSearch,
  refusal: FreshRefusal,
): Judgement {
  const { accepted, refusals, goodput } = suspicion;
  const { episode, isStated, favoursCheap, admitted, now } = refusal;
  const calls = accepted + refusals + episode.sequence;
  const largestShare = Math.min(suspicion.share ?? LARGEST_SHARE.first, favoursCheap ? LARGEST_SHARE.ofCostly : 1);
  // Counting this refusal errs high, which is safe only while no limit is known.
  const share = Math.min((refusals + (ceiling ? 0 : 1)) / calls, largestShare);
  const rate = ceiling ? Math.max(ceiling / (1 - share), goodput) : suspicion.rate;
  const [isFirst, isShort] = [!ceiling && suspicion.share === undefined, suspicion.ms < SHORT_EVIDENCE_MS];
  const until = now + Math.max(VERDICT.ms, (VERDICT.calls * 1000) / rate);
  const test = beginCusum(share, calls, { at: now, sequence: admitted, rate });
  const search = searchAt(rate, admitted, now, pace.stopMs);
  const toSustain = isFirst && isShort && isStated ? pace.rate : 0;
  const provenGoodput = isFirst && !isShort ? goodput : 0;
  const verdict = { until, toSustain, share, provenGoodput, test, statesWait: episode.statesWait };
  return { noise: { ceiling, verdict }, search: ceiling ? searchInNoise(search, share, isStated) : search };
}

export function judgeRefusal(noise: Noise, refusal: FreshRefusal): Judgement {
  const { episode, last, pace, isStated } = refusal;
  if (noise.verdict && isOfRandomKind(noise, episode.statesWait)) return underVerdict(noise, noise.verdict, refusal);
  if (!pace) return { noise: {} };
  // Under many random refusals a hurried curve passes its plateau within a few calls, which is no probe of a limit.
  if (!noise.suspicion || (isAbovePlateau(pace) && episode.calls > FEW_CALLS))
    return { noise: { ...noise, suspicion: beginSuspicion(last, pace, isStated) } };
  const suspicion = addRun(noise.suspicion, last, pace);
  const isRandom = pace.rate * squeezeOf(episode.jitterMs) <= suspicion.goodput;
  return isRandom ? convict(suspicion, noise.ceiling, pace, refusal) : { noise: { ...noise, suspicion } };
}

/** The store's count has started again, and calls go on at this time and pace. */
export function afterRecount(noise: Noise, at: number): Noise {
  const { verdict } = noise;
  if (!verdict) return noise;
  const { share, weight, last } = verdict.test;
  return { ...noise, verdict: { ...verdict, test: beginCusum(share, weight, { at, sequence: 0, rate: last.rate }) } };
}
