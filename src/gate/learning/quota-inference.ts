// Works out what a stated quota is: a window, a bucket that refills, or a bare remainder.

import type { QuotaModel } from "./quota-model.js";
import { UNMEASURED } from "./quota-period.js";
import { afterRefill } from "./quota-refill.js";
import { afterWindow, levelOf, longestResetMs } from "./quota-window.js";
import { checkReset, heededMs } from "./reset-check.js";
import { placeAt, type Statement, USUAL_RESET_MS } from "./statement.js";

const MEMORY_MS = 600_000;
/** A quota that is stated again after it was left out comes only with some replies, and its grace must outlast a hold. */
const GRACE_MS = { first: 2000, later: 2 * USUAL_RESET_MS };

/** Behind slow replies a count keeps a sliding counter only about half full. */
const AMPLE = 1 / 3;

const UNKNOWN = {
  method: "count",
  capacity: 0,
  periodMs: 0,
  longestReset: UNMEASURED,
  refillMs: 0,
  until: 0,
  countUntil: 0,
  headroomUntil: 0,
  graceMs: GRACE_MS.first,
  endsAt: 0,
  hasRunLow: false,
  window: "fixed",
  isDisproved: false,
  resetCheck: { standing: "believed" },
} as const;

/**
 * With no reset there is no rate to go by, so the count ends once it has held a call in vain: while the quota had ample room,
 * or while even spacing kept within it.
 */
function afterRemainder(model: QuotaModel, stated: Statement): QuotaModel {
  const hadRoom = stated.waitedMs >= stated.resetMs && levelOf(model, stated) >= AMPLE;
  const isCostly = stated.wasHeld && (hadRoom || (stated.isSpaced && !stated.isRefused));
  return isCostly && !model.isDisproved && model.periodMs === 0 ? { ...model, isDisproved: true } : model;
}

/** Returns the same model if the statement brings nothing new. */
export function afterStatement(before: QuotaModel | undefined, given: Statement, now: number): QuotaModel {
  const resetCheck = checkReset(before?.resetCheck ?? UNKNOWN.resetCheck, given, now);
  const stated = { ...given, resetMs: heededMs(resetCheck, given.resetMs, false) };
  // What was learned from resets that are now read in another way is learned again.
  const known = (before?.resetCheck.standing === "wrong") === (resetCheck.standing === "wrong") ? before : undefined;
  const { name, unit, size, resetMs, reset } = stated;
  const keepMs = Math.max(MEMORY_MS, 2 * resetMs);
  const last: QuotaModel = known ?? { ...UNKNOWN, name, unit, size, since: now, countedFrom: placeAt(stated, now) };
  // Once a window has run low at its rate, one wild remainder must not raise that.
  const seen = last.hasRunLow ? 0 : stated.remaining + stated.amount;
  const capacity = size || Math.max(last.capacity, seen, 1);
  // Replies come out of order, so only that of a later call shows that the quota has come back.
  const graceMs = stated.grantedAt > (last.leftOutAt ?? Number.POSITIVE_INFINITY) ? GRACE_MS.later : last.graceMs;
  const isSame = capacity === last.capacity && resetCheck === last.resetCheck && graceMs === last.graceMs;
  const model =
    isSame && last.until >= now + keepMs / 2 ? last : { ...last, capacity, resetCheck, graceMs, until: now + keepMs };
  if (reset === "unstated") return afterRemainder(model, stated);
  if (reset === "refill" && size > 0) return afterRefill(model, stated, now);
  return afterWindow(model, stated, now);
}

/** How long to count the statement's remainder down before one call reads it again. */
export function countedMs(model: QuotaModel, stated: Statement): number {
  const { resetMs, remaining, amount } = stated;
  return Math.min(heededMs(model.resetCheck, resetMs, remaining < amount), longestResetMs(model, stated));
}
