// Refusals under a stated limit most likely mean that its burst was too large, so calls are spaced evenly at its rate.

import { isLeased, type Limit, PER_CALL } from "../../../limits/limit.js";
import { evenSpacing } from "../../../limits/transit.js";
import { type Scope, WHOLE_GATE } from "../../../stores/contract.js";
import type { Draft } from "../draft.js";
import type { LearnerState } from "../state.js";
import type { Episode } from "./backoff.js";
import { limitedUnits } from "./costs.js";
import { FAR_UNDER } from "./measuring.js";

export interface StatedRate {
  limit: Limit;
  isSpaced: boolean;
  /** Undefined in a unit other than requests. */
  callsPerSecond: number | undefined;
}

const SPACING = "learned spacing";
const KEEP_MS = 3 * 3_600_000;
/** A lone refusal may be a stray, so spacing lasts this long until it is confirmed. */
const TRIAL_MS = 60_000;
/** A key that works in batches has this long to come back. */
const RETURN_MS = 600_000;
/** A limit with a longer period is an allowance, which nobody wants spread evenly. */
const LONGEST_PERIOD_MS = 65_000;
/** Spacing keeps a margin under its rate. A quota's size is exact, but the estimate of its period can move much further. */
const SAME_RATE = { ofAnotherSize: 1.05, ofSameSize: 1.5 };

export const isSpacing = ({ name }: Limit) => name.startsWith(SPACING);
const isRate = (one: Limit) =>
  !isSpacing(one) && one.unit !== PER_CALL && !isLeased(one) && one.perMs > 0 && one.perMs <= LONGEST_PERIOD_MS;
const isEven = (limit: Limit) => limit.kind === "bucket" && limit.burst <= evenSpacing(limit).burst;

export const perSecond = ({ size, perMs }: Pick<Limit, "size" | "perMs">) => (size * 1000) / perMs;

const isCapOver = (one: Limit, quota: Limit) =>
  isRate(quota) &&
  quota.unit === one.unit &&
  quota.perMs > one.perMs &&
  perSecond(quota) < FAR_UNDER.share * perSecond(one);

function isFaster(one: Limit, other: Limit): boolean {
  const most = one.size === other.size ? SAME_RATE.ofSameSize : SAME_RATE.ofAnotherSize;
  return one.unit === other.unit && one.size * other.perMs > most * other.size * one.perMs;
}

/** The stated rate whose burst is most likely to have been too large: in a unit that refusals point to, or else in requests, and the shortest. */
export function statedRate(scope: Scope, statedLimits: readonly Limit[], draft: Draft): StatedRate | undefined {
  const limited = limitedUnits(draft.state.costEvidence);
  const tier = ({ unit }: Limit) => (limited.includes(unit) ? 0 : unit === "requests" ? 1 : 2);
  // A bucket of points or tokens that replies state takes refunds, which even spacing has no room for.
  const takesRefunds = ({ kind, unit }: Limit) => kind === "bucket" && unit !== "requests";
  // A quota of the size of one of the gate's limits is that limit, whose period the user knows better than the replies show it.
  const isOwn = (one: Limit) => statedLimits.some((own) => isRate(own) && own.size === one.size && isFaster(one, own));
  const learned = draft.limits.filter((one) => !takesRefunds(one) && !isOwn(one));
  const { disprovedRate = Number.POSITIVE_INFINITY, refundedUnit } = draft.state;
  const isDisproved = (one: Limit) => one.unit === "requests" && perSecond(one) >= disprovedRate;
  // A limit that a key takes from the whole gate gives way to a quota of the key's own.
  const givesWay = (one: Limit) => !scope.limits.includes(one) && learned.some((quota) => isCapOver(one, quota));
  const rates = [...statedLimits.filter((one) => !givesWay(one)), ...learned].filter(
    (one) => isRate(one) && one.unit !== refundedUnit && !isDisproved(one),
  );
  const [first] = rates.sort((a, b) => tier(a) - tier(b) || a.perMs - b.perMs);
  // Spacing at a rate that is no longer stated says nothing of what the upstream takes in this scope.
  const sizes = [...rates, ...(draft.state.quotas ?? [])].map(({ size }) => size);
  const spacing = draft.limits.find((one) => isSpacing(one) && sizes.includes(one.size));
  // The quota that it was taken from may since have proved to have a longer period.
  const isTooFast = spacing && first?.size === spacing.size && isFaster(spacing, first);
  const isInOtherUnit = first && first.unit !== spacing?.unit;
  const limit = spacing && !isTooFast && !isInOtherUnit ? spacing : first;
  if (!limit) return undefined;
  const callsPerSecond = limit.unit === "requests" ? perSecond(limit) : undefined;
  return { limit, isSpaced: isEven(limit), callsPerSecond };
}

/** Whether the rate that calls are spaced at has been raised, or was that of a quota which replies have not stated for a while. */
export function isSpacingOutdated(
  scope: Scope,
  gateLimits: readonly Limit[],
  learned: readonly Limit[],
  { quotas = [] }: LearnerState,
  now: number,
): boolean {
  const spacing = learned.find(isSpacing);
  if (!spacing) return false;
  const isOfUnit = (one: Limit) => one.unit === spacing.unit && isRate(one);
  const isRaised = (one: Limit) => isFaster(one, spacing);
  const rates = [...scope.limits, ...learned].filter(isOfUnit);
  if (rates.length > 0) return rates.every(isRaised);
  const ofGate = gateLimits.filter(isOfUnit);
  const sources = quotas.filter(({ size }) => size === spacing.size);
  const hasLapsed = sources.some(({ leftOutAt, until }) => leftOutAt && until + TRIAL_MS < now);
  return ofGate.every(isRaised) && (sources.length > 0 ? hasLapsed : ofGate.length > 0);
}

export function dropOutdatedSpacing(draft: Draft, scope: Scope, gateLimits: readonly Limit[]): void {
  if (!isSpacingOutdated(scope, gateLimits, draft.limits, draft.state, draft.now)) return;
  draft.lift(isSpacing);
  draft.keepFor(0);
}

/** A busy key's own limits, and the whole gate's in each unit that it has no rate in. */
export function limitsOfBusyKey(own: readonly Limit[], ofGate: readonly Limit[]): Limit[] {
  return [...own, ...ofGate.filter(({ unit }) => !own.some((one) => isRate(one) && one.unit === unit))];
}

export function spaceEvenly(draft: Draft, limit: Limit): void {
  const trialMs = (draft.pauseMs ?? 0) + TRIAL_MS;
  // Stores keep usage by name, so spacing in another unit takes another name.
  const name = limit.unit === "requests" ? SPACING : `${SPACING} in ${limit.unit}`;
  draft.lift((one) => isSpacing(one) && one.name !== name);
  draft.impose(evenSpacing({ ...limit, name }, true), trialMs);
  // A refusal straight after its end must not pass for another stray.
  draft.keepFor(trialMs + TRIAL_MS / 10);
}

/** Many keys never come back, so a key's spacing is kept only if the key still calls a while later. */
export function confirmSpacing(draft: Draft, scope: Scope, { refusals, statesWait }: Episode): void {
  const spacing = draft.limits.find(isSpacing);
  if (scope.id === WHOLE_GATE) keepSpacing(draft);
  else if (spacing) {
    const { state, now, pauseMs = 0 } = draft;
    state.keepSpacingFrom ??= now + pauseMs + TRIAL_MS / 2;
    if (refusals > 1 || statesWait) draft.impose(spacing, pauseMs + RETURN_MS);
  }
}

export function keepSpacing(draft: Draft): void {
  if (draft.state.keepSpacingFrom !== undefined) draft.keepFor(0);
  draft.state.keepSpacingFrom = undefined;
  const spacing = draft.limits.find(isSpacing);
  if (spacing) draft.impose(spacing, KEEP_MS);
}
