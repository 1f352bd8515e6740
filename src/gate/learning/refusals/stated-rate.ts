// Which of a scope's limits, the user's or those that replies state, a refusal is put down to.

import { isLeased, type Limit, PER_CALL } from "../../../limits/limit.js";
import { evenSpacing } from "../../../limits/transit.js";
import type { Scope } from "../../../stores/contract.js";
import type { Draft } from "../draft.js";
import { limitedUnits } from "./costs.js";
import { FAR_UNDER } from "./measuring.js";

export interface StatedLimits {
  statedLimits: readonly Limit[];
  /** Those of them that have lately held calls. */
  reachedLimits: readonly Limit[];
}

export interface StatedRate {
  limit: Limit;
  isSpaced: boolean;
  /** Undefined in a unit other than requests. */
  callsPerSecond: number | undefined;
}

export const SPACING = "learned spacing";
/** A limit with a longer period is an allowance, which nobody wants spread evenly. */
export const LONGEST_PERIOD_MS = 65_000;
/** A search has come down to one of the user's limits once it is under this many times its rate. */
const NEAR = 2;
/** Spacing keeps a margin under its rate. A quota's size is exact, but the estimate of its period can move much further. */
const SAME_RATE = { ofAnotherSize: 1.05, ofSameSize: 1.5 };

export const isSpacing = ({ name }: Limit) => name.startsWith(SPACING);
export const isRate = (one: Limit) =>
  !isSpacing(one) && one.unit !== PER_CALL && !isLeased(one) && one.perMs > 0 && one.perMs <= LONGEST_PERIOD_MS;
const isEven = (limit: Limit) => limit.kind === "bucket" && limit.burst <= evenSpacing(limit).burst;

export const perSecond = ({ size, perMs }: Pick<Limit, "size" | "perMs">) => (size * 1000) / perMs;

const isCapOver = (one: Limit, quota: Limit) =>
  isRate(quota) &&
  quota.unit === one.unit &&
  quota.perMs > one.perMs &&
  perSecond(quota) < FAR_UNDER.share * perSecond(one);

export function isFaster(one: Limit, other: Limit): boolean {
  const most = one.size === other.size ? SAME_RATE.ofSameSize : SAME_RATE.ofAnotherSize;
  return one.unit === other.unit && one.size * other.perMs > most * other.size * one.perMs;
}

/** A busy key's own limits, and the whole gate's in each unit that it has no rate in. */
export function limitsOfBusyKey(own: readonly Limit[], ofGate: readonly Limit[]): Limit[] {
  return [...own, ...ofGate.filter(({ unit }) => !own.some((one) => isRate(one) && one.unit === unit))];
}

/** The rates that the upstream may be enforcing. */
function likelyRates(scope: Scope, statedLimits: readonly Limit[], draft: Draft): Limit[] {
  const { disprovedRate = Number.POSITIVE_INFINITY, refundedUnit } = draft.state;
  // A bucket of points or tokens that replies state takes refunds, which even spacing has no room for.
  const takesRefunds = ({ kind, unit }: Limit) => kind === "bucket" && unit !== "requests";
  // A quota of the size of one of the gate's limits is that limit, whose period the user knows better than the replies show it.
  const isOwn = (one: Limit) => statedLimits.some((own) => isRate(own) && own.size === one.size && isFaster(one, own));
  const learned = draft.limits.filter((one) => !takesRefunds(one) && !isOwn(one));
  // A limit that a key takes from the whole gate gives way to a quota of the key's own.
  const givesWay = (one: Limit) => !scope.limits.includes(one) && learned.some((quota) => isCapOver(one, quota));
  const isDisproved = (one: Limit) => one.unit === "requests" && perSecond(one) >= disprovedRate;
  return [...statedLimits.filter((one) => !givesWay(one)), ...learned].filter(
    (one) => isRate(one) && one.unit !== refundedUnit && !isDisproved(one),
  );
}

/**
 * The rate whose burst is most likely to have been too large. It is in a unit that refusals point to, or else in requests.
 * There it is the one with the shortest period, until the search has come down to a slower one that the gate uses up.
 */
export function statedRate(scope: Scope, given: StatedLimits, draft: Draft): StatedRate | undefined {
  const { costEvidence, search, quotas = [] } = draft.state;
  const spacing = draft.limits.find(isSpacing);
  const isSlowedTo = (one: Limit) =>
    search !== undefined && one.unit === "requests" && search.plateau < NEAR * perSecond(one);
  const isBinding = (one: Limit) =>
    spacing !== undefined && (one.size === spacing.size || (given.reachedLimits.includes(one) && isSlowedTo(one)));
  const rates = likelyRates(scope, given.statedLimits, draft);
  const limited = limitedUnits(costEvidence);
  const tier = ({ unit }: Limit) => (limited.includes(unit) ? 0 : unit === "requests" ? 1 : 2);
  const bindingRate = (one: Limit) => (isBinding(one) ? perSecond(one) : Number.MAX_VALUE);
  const [first] = rates.sort((a, b) => tier(a) - tier(b) || bindingRate(a) - bindingRate(b) || a.perMs - b.perMs);
  // Spacing at a rate that is no longer stated says nothing of what the upstream takes in this scope.
  const isStillStated = [...rates, ...quotas].some(({ size }) => size === spacing?.size);
  const replacesSpacing = first && (first.unit !== spacing?.unit || (isBinding(first) && isFaster(spacing, first)));
  const limit = isStillStated && !replacesSpacing ? spacing : first;
  if (!limit) return undefined;
  const callsPerSecond = limit.unit === "requests" ? perSecond(limit) : undefined;
  return { limit, isSpaced: isEven(limit), callsPerSecond };
}
