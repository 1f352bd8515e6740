// Whether the upstream limits calls, or what they cost. A limit on cost refuses a call in proportion to its cost, so
// a CUSUM test adds up how much costlier the refused calls were than the calls around them.

import type { Amounts } from "../../../limits/limit.js";
import { RecentMap } from "../recent-map.js";

/** The cap lets a change be noticed. */
const EVIDENCE = { enough: 4, most: 7 };
/** No one refusal decides, and costs that differ by less than the allowance do not matter. */
const STEP = { most: 1.5, allowance: 0.15 };
const SMOOTHING = 0.05;
const MOST_UNITS = 16;
const MEANS_MS = 300_000;

/** The evidence for each unit. Takes only a refusal that follows accepted calls, since an upstream that is shut refuses any. */
export function afterRefusedCost(evidence: Amounts, relativeCost: Amounts): Amounts {
  const sums = Object.entries(relativeCost).map(([unit, ratio]) => {
    const step = Math.min(Math.max(Math.log(ratio), -STEP.most), STEP.most) - STEP.allowance;
    return [unit, Math.min((evidence[unit] ?? 0) + step, EVIDENCE.most)] as const;
  });
  return Object.fromEntries(sums.filter(([, sum]) => sum > 0));
}

/** The units that the upstream is taken to limit. Several may rise and fall together, as tokens and dollars do. */
export const limitedUnits = (evidence: Amounts = {}) =>
  Object.keys(evidence).filter((unit) => (evidence[unit] as number) >= EVIDENCE.enough);

export const favoursCheap = (evidence: Amounts | undefined) => limitedUnits(evidence).length > 0;

/** What this worker's latest calls in each scope have cost. */
export class MeanCosts {
  private readonly byScope = new RecentMap<Record<string, number>>();

  add(scopeId: string, cost: Amounts, now: number): void {
    const means = this.byScope.get(scopeId) ?? { ...cost };
    for (const unit of Object.keys({ ...means, ...cost }).slice(0, MOST_UNITS))
      means[unit] = (means[unit] ?? 0) * (1 - SMOOTHING) + (cost[unit] ?? 0) * SMOOTHING;
    this.byScope.age(now, MEANS_MS);
    this.byScope.set(scopeId, means);
  }

  /** A cost as a multiple of the mean, in each unit. */
  relative(scopeId: string, cost: Amounts): Amounts {
    const means = Object.entries(this.byScope.get(scopeId) ?? {}).filter(([, mean]) => mean > 0);
    return Object.fromEntries(means.map(([unit, mean]) => [unit, (cost[unit] ?? 0) / mean]));
  }
}
