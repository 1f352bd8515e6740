// Which of the rates that the user or the upstream has stated a refusal most likely comes of.

import { type Amounts, isLeased, type Limit, PER_CALL } from "../../../limits/limit.js";
import { evenSpacing } from "../../../limits/transit.js";
import type { Scope } from "../../../stores/contract.js";
import type { Draft } from "../draft.js";
import { limitedCosts } from "./costs.js";
import { isSearchedRate, isSpacing } from "./paces.js";

export interface StatedRate {
  limit: Limit;
  isSpaced: boolean;
  /** Undefined in a unit other than requests, until refusals show that the upstream limits it. */
  callsPerSecond: number | undefined;
}

/** A limit with a longer period is an allowance, which nobody wants spread evenly. */
const LONGEST_PERIOD_MS = 65_000;
/** Spacing keeps a margin under its rate. A quota's size is exact, but the estimate of its period can move much further. */
const SAME_RATE = { ofAnotherSize: 1.05, ofSameSize: 1.5 };
/** Refusals can show that cost is limited, but not that calls are, so another unit must be this much tighter than requests. */
const REQUESTS_FIRST = 2;

export function isRate(one: Limit): boolean {
  const isPace = isSpacing(one) || isSearchedRate(one);
  return !isPace && one.unit !== PER_CALL && !isLeased(one) && one.perMs > 0 && one.perMs <= LONGEST_PERIOD_MS;
}

export function isFaster(one: Limit, other: Limit): boolean {
  const most = one.size === other.size ? SAME_RATE.ofSameSize : SAME_RATE.ofAnotherSize;
  return one.unit === other.unit && one.size * other.perMs > most * other.size * one.perMs;
}

/** The shortest rate in each unit that calls can be spaced by. */
function candidatesOf(scope: Scope, { limits, state }: Draft): Limit[] {
  // A quota of the size of one of the gate's limits is that limit, whose period the user knows better than the replies show it.
  const isOwn = (one: Limit) => scope.limits.some((own) => isRate(own) && own.size === one.size && isFaster(one, own));
  const learned = limits.filter((one) => isRate(one) && !isOwn(one));
  // A bucket of points or tokens that replies state takes refunds, which even spacing has no room for.
  const takesRefunds = (unit: string) =>
    unit === state.refundedUnit ||
    (unit !== "requests" && limits.some((one) => one.unit === unit && one.kind === "bucket" && isRate(one)));
  const rates = [...scope.limits.filter(isRate), ...learned].sort((a, b) => a.perMs - b.perMs);
  return rates.filter((one) => one === rates.find(({ unit }) => unit === one.unit) && !takesRefunds(one.unit));
}

/** `cost` is the refused call's, which stands in for the mean until that is known. */
export function statedRate(scope: Scope, draft: Draft, cost: Amounts): StatedRate | undefined {
  const { costs } = draft.state;
  const limited = limitedCosts(costs);
  const tightness = ({ unit, size, perMs }: Limit) => {
    const amount = costs?.find((one) => one.unit === unit)?.mean ?? cost[unit] ?? 0;
    return ((amount * perMs) / size) * (unit === "requests" ? REQUESTS_FIRST : 1);
  };
  const [first] = candidatesOf(scope, draft)
    .filter(({ unit }) => !limited || unit === limited.unit)
    .sort((a, b) => tightness(b) - tightness(a));
  const spacing = draft.limits.find((one) => isSpacing(one) && one.unit === (first ?? limited ?? one).unit);
  // The quota that it was taken from may since have proved to have a longer period.
  const isTooFast = spacing && first?.size === spacing.size && isFaster(spacing, first);
  const limit = spacing && !isTooFast ? spacing : first;
  if (!limit) return undefined;
  const isSpaced = limit.kind === "bucket" && limit.burst <= evenSpacing(limit).burst;
  const perCall = limited?.mean ?? (limit.unit === "requests" ? 1 : undefined);
  return { limit, isSpaced, callsPerSecond: perCall && (limit.size * 1000) / limit.perMs / perCall };
}
