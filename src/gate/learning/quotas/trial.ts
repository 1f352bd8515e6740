// Tests whether a quota comes back sooner than its resets say. They may be rounded up, or too long every time, as when a
// vendor states them in milliseconds. The model then has a shorter period, and no reset is taken to outlast that.

import { WAIT_ROUNDING_MS } from "../refusals/backoff.js";
import type { QuotaModel } from "./model.js";
import { likelyPeriodMs } from "./period.js";
import {
  earliestResetOf,
  isOverdraft,
  levelOf,
  NEARLY_FULL,
  placeAt,
  RESET_ROUNDING_MS,
  roomInMs,
  SHORT_MS,
  type Statement,
  takenSince,
  USUAL_RESET_MS,
} from "./statement.js";

/** Calls at the busy share of a window's rate leave less than the low share of it. */
export const BUSY = 0.8;
const LOW = 0.25;
/** For this long beyond a period, a quota may stay high by chance. One that has run low once is given longer. */
const TRIAL_MS = { first: 3000, later: 19_000 };
/** The period that is tried in place of a doubted one, and how long an unfounded doubt rules out another. */
const DOUBT = { periodMs: 1000, clearedMs: 300_000 };
/** A doubted quota is judged once it has been empty for this long, by when a wrong reset has moved. */
const EMPTY_MS = 10_000;

/** Whether the period is shorter than the resets by more than rounding explains. */
export const isDoubted = ({ periodMs, longestReset }: QuotaModel) => periodMs < longestReset.ms - RESET_ROUNDING_MS;

/** Whether the quota has yet to come back as early as the doubt would have it. */
export const isUnsettled = (model: QuotaModel) => isDoubted(model) && !model.wasEarly;

/** Whether a long window is known to have no room until its end. */
export const isShut = ({ emptyAt, reopensEarly, periodMs, endsAt }: QuotaModel, now: number) =>
  emptyAt !== undefined && !reopensEarly && periodMs > USUAL_RESET_MS && endsAt > now;

export function watchEmpty(model: QuotaModel, stated: Statement, now: number): QuotaModel {
  const { remaining, amount, resetMs, grantedAt, isRefused } = stated;
  const { emptyAt, emptyUntil = 0 } = model;
  const isEmpty = remaining < amount;
  const isWatched = isEmpty && (roomInMs(stated) > USUAL_RESET_MS || isUnsettled(model));
  if (emptyAt === undefined) return isWatched ? { ...model, emptyAt: now, emptyUntil: now + resetMs } : model;
  // Replies come out of order, so only that of a later call shows room.
  if (grantedAt < emptyAt || (isEmpty && isRefused)) return model;
  const reopensEarly = model.reopensEarly || grantedAt < model.endsAt - USUAL_RESET_MS;
  const isPutOff = earliestResetOf(stated) > emptyUntil;
  return { ...model, emptyAt: isEmpty ? emptyAt : undefined, emptyUntil: isPutOff ? 0 : emptyUntil, reopensEarly };
}

/** Watches for a quota that is nearly full long before its reset, though it should be low. */
function watchReset(model: QuotaModel, stated: Statement, now: number): QuotaModel {
  const { baseline } = model;
  const { size, remaining, resetMs, grantedAt, isRefused } = stated;
  if (baseline && grantedAt < baseline.until) {
    // Calls up to the spare can leave together and overtake each other, so only a later one tells.
    const shouldBeLow = grantedAt >= baseline.grantedAt && takenSince(baseline, stated) > baseline.spare;
    const isEarly = shouldBeLow && !isRefused && levelOf(stated, size) >= NEARLY_FULL;
    return isEarly ? { ...model, wasEarly: true, baseline: undefined } : model;
  }
  // Some calls take nothing of a quota, so counting them may settle a doubt, but not raise one.
  const isTelling = isDoubted(model) ? resetMs > SHORT_MS : resetMs > USUAL_RESET_MS && remaining <= LOW * size;
  const [spare, until] = [isDoubted(model) ? remaining : 0, grantedAt + (resetMs - RESET_ROUNDING_MS) / 2];
  return isTelling && !model.wasEarly ? { ...model, baseline: { ...placeAt(stated, now), spare, until } } : model;
}

/**
 * A busy quota of a second can stay empty too, and refuse a call if another client shares it. A true one refuses calls
 * long before they add up to its size, or its reset keeps to one moment.
 */
function clearsDoubt({ emptyAt, emptyUntil = 0, wasEarly }: QuotaModel, stated: Statement, now: number): boolean {
  const { grantedAt, latencyMs, resetMs, sequence, amount, size, stopMs, waitMs } = stated;
  const staysEmpty = !wasEarly && emptyAt !== undefined && grantedAt > emptyAt + EMPTY_MS + latencyMs;
  const refusesSoon = stated.isRefused && sequence * amount <= LOW * size;
  const keepsItsEnd = Math.abs(now + resetMs - emptyUntil) <= RESET_ROUNDING_MS + latencyMs;
  if (staysEmpty && (refusesSoon || keepsItsEnd)) return true;
  return isOverdraft(stated) && (stopMs >= DOUBT.periodMs || waitMs > SHORT_MS);
}

/** A doubt makes calls wait only a second for an empty quota, to see whether it comes back. */
export function checkResets(before: QuotaModel, stated: Statement, now: number): QuotaModel {
  const { size, resetMs, ownLimits } = stated;
  const isCleared = now < (before.clearedUntil ?? 0);
  if (size === 0 || stated.isTrusted || isCleared || before.longestReset.ms <= SHORT_MS) return before;
  const model = watchReset(before, stated, now);
  const afresh = { method: "count", since: now, wasEarly: false, baseline: undefined } as const;
  if (isDoubted(model)) {
    if (!clearsDoubt(model, stated, now)) return model;
    const periodMs = likelyPeriodMs(model.longestReset.ms);
    return { ...model, ...afresh, periodMs, clearedUntil: now + DOUBT.clearedMs };
  }
  const isDisputed = !model.clearedUntil && ownLimits.some((own) => own.size === size && own.perMs === DOUBT.periodMs);
  // A vendor that always states its whole window is early all the time, and a usual window of that does little harm.
  const isSuspect = isDisputed ? resetMs > SHORT_MS : model.wasEarly && resetMs > USUAL_RESET_MS;
  return isSuspect ? watchReset({ ...model, ...afresh, periodMs: DOUBT.periodMs }, stated, now) : model;
}

/** A true window runs low at its rate, again and again. One that does not is shorter, or is a small bucket. */
export function afterSpacedCall(model: QuotaModel, stated: Statement, now: number): QuotaModel {
  const { capacity, periodMs, longestReset, countedFrom, hasRunLow } = model;
  const { remaining, amount, grantedAt, latencyMs } = stated;
  const ms = grantedAt - countedFrom.grantedAt;
  const isLow = remaining < Math.max(amount, Math.floor(LOW * capacity));
  if (ms < periodMs + (isLow ? 0 : latencyMs + (hasRunLow ? TRIAL_MS.later : TRIAL_MS.first))) return model;
  const isBusy = takenSince(countedFrom, stated) / ms >= (BUSY * capacity) / periodMs;
  if (isLow || !isBusy) return { ...model, countedFrom: placeAt(stated, grantedAt), hasRunLow: isLow };
  if (periodMs < longestReset.ms || periodMs < RESET_ROUNDING_MS) return { ...model, method: "search", countUntil: 0 };
  // A reset that is a time of day makes a window look a second longer than it is.
  return { ...model, periodMs: periodMs - WAIT_ROUNDING_MS, countedFrom: placeAt(stated, now), hasRunLow: false };
}
