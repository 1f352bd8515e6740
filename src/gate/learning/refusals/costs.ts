// Whether the upstream limits calls, or what they cost. A limit on cost refuses a call in proportion to its cost, so
// a CUSUM test adds up the log-likelihood ratios of the refused calls' costs.

import type { Amounts } from "../../../limits/limit.js";
import { RecentMap } from "../recent-map.js";

/** What a scope's calls cost in one unit. */
export interface UnitCosts {
  unit: string;
  /** The mean is as certain as a measurement of this many calls. */
  mean: number;
  calls: number;
  evidence: number;
}

/** Calls of one worker that the shared means do not yet include. */
export interface Tally {
  calls: number;
  sums: Record<string, number>;
}

/** Chance reaches these about once in twenty refusals, and once in a thousand. The cap lets a change be noticed. */
const EVIDENCE = { likely: 3, sure: 7, most: 10 };
const MOST_CALLS = 500;
const MOST_UNITS = 8;
const TALLY_MS = 300_000;

export function afterCalls(known: readonly UnitCosts[], { calls, sums }: Tally): UnitCosts[] {
  return Object.entries(sums)
    .slice(0, MOST_UNITS)
    .map(([unit, sum]) => {
      const last = known.find((one) => one.unit === unit) ?? { unit, mean: 0, calls: 0, evidence: 0 };
      const mean = (last.mean * last.calls + sum) / (last.calls + calls);
      return { ...last, mean, calls: Math.min(MOST_CALLS, last.calls + calls) };
    });
}

/** Takes only a refusal that follows accepted calls, since an upstream that is shut refuses any. */
export function afterRefusedCost(known: readonly UnitCosts[], cost: Amounts): UnitCosts[] {
  return known.map((one) => {
    const evidence = one.mean > 0 ? one.evidence + Math.log((cost[one.unit] ?? 0) / one.mean) : 0;
    return { ...one, evidence: Math.min(Math.max(0, evidence), EVIDENCE.most) };
  });
}

/** The unit that the upstream is taken to limit, if it is not taken to limit calls. */
export function limitedCosts(known: readonly UnitCosts[] = []): UnitCosts | undefined {
  const likely = known.filter(({ mean, evidence }) => mean > 0 && evidence >= EVIDENCE.likely);
  return likely.sort((a, b) => b.evidence - a.evidence)[0];
}

export const isSurelyCostLimited = (known: readonly UnitCosts[] | undefined) =>
  (limitedCosts(known)?.evidence ?? 0) > EVIDENCE.sure;

export class Tallies {
  private readonly byScope = new RecentMap<Tally>();

  count(scopeId: string, cost: Amounts, now: number): void {
    const tally = this.byScope.get(scopeId) ?? { calls: 0, sums: {} };
    tally.calls++;
    for (const unit in cost) tally.sums[unit] = (tally.sums[unit] ?? 0) + (cost[unit] as number);
    this.byScope.age(now, TALLY_MS);
    this.byScope.set(scopeId, tally);
  }

  take(scopeId: string): Tally | undefined {
    const tally = this.byScope.get(scopeId);
    if (tally) this.byScope.set(scopeId, { calls: 0, sums: {} });
    return tally?.calls ? tally : undefined;
  }
}
