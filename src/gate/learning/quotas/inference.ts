// Works out what a stated quota is: a window, a bucket that refills, or a bare remainder.

import { type QuotaModel, rateOf } from "./model.js";
import { UNMEASURED } from "./period.js";
import { afterRefill } from "./refill.js";
import {
  isLongerOfTwo,
  isOverdraft,
  levelOf,
  placeAt,
  RESET_ROUNDING_MS,
  type Statement,
  USUAL_RESET_MS,
} from "./statement.js";
import { afterWindow, heededMs } from "./window.js";

const MEMORY_MS = 600_000;
/** A quota that is stated again after it was left out comes only with some replies, and its grace must outlast a hold. */
const GRACE_MS = { first: 2000, later: 2 * USUAL_RESET_MS };
/** Behind slow replies a count keeps a sliding counter only about half full. */
const AMPLE = 1 / 3;
/** A stated rate is confirmed once refusals show that the upstream accepts not much more. */
const CONFIRMING = 0.7;

const UNKNOWN = {
  method: "count",
  capacity: 0,
  longestReset: UNMEASURED,
  refillMs: 0,
  periodMs: 0,
  until: 0,
  countUntil: 0,
  graceMs: GRACE_MS.first,
  endsAt: 0,
  hasRunLow: false,
  isCovered: true,
  headroomUntil: 0,
} as const;

/**
 * With no reset there is no rate to go by, so the count ends once it has held a call in vain: while the quota had ample room,
 * or while even spacing kept within it.
 */
function afterRemainder(model: QuotaModel, stated: Statement): QuotaModel {
  const hadRoom = stated.waitedMs >= stated.resetMs && levelOf(stated, model.capacity) >= AMPLE;
  const isCostly = stated.wasHeld && (hadRoom || (stated.isSpaced && !stated.isRefused));
  return isCostly && model.method === "count" && model.periodMs === 0 ? { ...model, method: "search" } : model;
}

/** A rate is left to a limit of the gate's own that may be the same, until the quota refuses calls at about that rate. */
function checkCover(model: QuotaModel, stated: Statement, acceptedRate = Number.POSITIVE_INFINITY): QuotaModel {
  if (!model.isCovered || model.method !== "rate") return model;
  const leastMs = model.periodMs - RESET_ROUNDING_MS;
  const mayBeOwn = stated.ownLimits.some(({ size, perMs }) => size * leastMs <= model.capacity * perMs);
  const isConfirmed = isOverdraft(stated) && rateOf(model) > CONFIRMING * acceptedRate;
  return mayBeOwn && !isConfirmed ? model : { ...model, isCovered: false };
}

/** Returns the same model if nothing is new. `acceptedRate` is what refusals have shown the upstream to take a second. */
export function afterStatement(
  known: QuotaModel | undefined,
  stated: Statement,
  now: number,
  acceptedRate?: number,
): QuotaModel {
  const { name, unit, size, resetMs, reset } = stated;
  const keepMs = Math.max(MEMORY_MS, 2 * (known ? heededMs(known, stated) : resetMs));
  const last: QuotaModel = known ?? { ...UNKNOWN, name, unit, size, since: now, countedFrom: placeAt(stated, now) };
  // Once a window has run low at its rate, one wild remainder must not raise that.
  const capacity = size || Math.max(last.capacity, last.hasRunLow ? 0 : stated.remaining + stated.amount, 1);
  // Replies come out of order, so only that of a later call shows that the quota has come back.
  const isBack = stated.grantedAt > (last.leftOutAt ?? Number.POSITIVE_INFINITY);
  const graceMs = isBack || isLongerOfTwo(stated) ? GRACE_MS.later : last.graceMs;
  const isSame = capacity === last.capacity && graceMs === last.graceMs && last.until >= now + keepMs / 2;
  const model = isSame ? last : { ...last, capacity, graceMs, until: now + keepMs };
  if (reset === "unstated") return afterRemainder(model, stated);
  if (reset === "refill" && size > 0) return afterRefill(model, stated, now);
  return checkCover(afterWindow(model, stated, now), stated, acceptedRate);
}
