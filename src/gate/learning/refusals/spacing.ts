// Refusals under a stated limit most likely mean that its burst was too large, so calls are spaced evenly at its rate.

import type { Limit } from "../../../limits/limit.js";
import { evenSpacing } from "../../../limits/transit.js";
import { type Scope, WHOLE_GATE } from "../../../stores/contract.js";
import type { Draft } from "../draft.js";
import type { LearnerState } from "../state.js";
import type { Episode } from "./backoff.js";
import { isFaster, isRate, isSpacing, SPACING } from "./stated-rate.js";

const KEEP_MS = 3 * 3_600_000;
/** A lone refusal may be a stray, so spacing lasts this long until it is confirmed. */
const TRIAL_MS = 60_000;
/** A key that works in batches has this long to come back. */
const RETURN_MS = 600_000;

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
  const ofGate = gateLimits.filter(isOfUnit);
  const rates = [...scope.limits, ...learned, ...ofGate.filter(({ size }) => size === spacing.size)].filter(isOfUnit);
  if (rates.length > 0) return rates.every(isRaised);
  const sources = quotas.filter(({ size }) => size === spacing.size);
  const hasLapsed = sources.some(({ leftOutAt, until }) => leftOutAt && until + TRIAL_MS < now);
  return ofGate.every(isRaised) && (sources.length > 0 ? hasLapsed : ofGate.length > 0);
}

export function dropOutdatedSpacing(draft: Draft, scope: Scope, gateLimits: readonly Limit[]): void {
  if (!isSpacingOutdated(scope, gateLimits, draft.limits, draft.state, draft.now)) return;
  draft.lift(isSpacing);
  draft.keepFor(0);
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
