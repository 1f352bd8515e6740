// How a quota that resets is followed.
//
// Counting a remainder down is exact, and sees other clients, but waits for a reply at each reset. Once replies prove
// too stale for that, the quota is followed as the rate that it implies, and the count goes on only while it is cheap.

import type { QuotaModel } from "./model.js";
import { afterReset, likelyPeriodMs } from "./period.js";
import {
  earliestResetOf,
  isLongerOfTwo,
  isOverdraft,
  levelOf,
  NEARLY_FULL,
  ownPeriodMs,
  placeAt,
  RESET_ROUNDING_MS,
  roomInMs,
  SHORT_MS,
  type Statement,
  takenSince,
  USUAL_RESET_MS,
} from "./statement.js";
import { afterSpacedCall, checkResets, isDoubted, isUnsettled, watchEmpty } from "./trial.js";

/** A reply is fresh if it took less than this share of the window, and stale if it took more than that. */
const FRESH = 0.04;
const STALE = 0.2;
/** A count outlasts the last fresh reply by this many windows, so that one slow window does not end it. */
const COUNTED_WINDOWS = 2.5;
/** A sliding counter has given back this share of itself, at most, by the time of a window's first reply. */
const CARRY_ERROR = 0.15;
/** A count of a sliding counter can settle at exactly half, but so can a small bucket of a size that the user has not stated. */
const CARRIED = { ofOwnLimit: 0.49, ofAnother: 0.5 };
/** Calls that are spaced out first meet a window within this share of it. */
const OPENING = 0.1;
/** Each refusal at the end of a window takes back this much of what was taken for rounding. */
const ROUNDING_STEP_MS = 250;

const isOfLaterWindow = ({ endsAt }: QuotaModel, stated: Statement) =>
  stated.reset === "window" && earliestResetOf(stated) > endsAt;
const hasEnded = ({ endsAt }: QuotaModel, { grantedAt }: Statement) => endsAt - grantedAt <= RESET_ROUNDING_MS;
const isRounded = ({ periodMs, longestReset }: QuotaModel) => periodMs > SHORT_MS && periodMs < longestReset.ms;
/** Whether the model was in force for a whole window before the call. */
const hasStood = ({ since, longestReset }: QuotaModel, { grantedAt }: Statement) =>
  grantedAt >= since + longestReset.ms - RESET_ROUNDING_MS;

/** Whether the first statement of a window shows much of it used by the gate's calls of the last one. */
function carriesOver(model: QuotaModel, stated: Statement): boolean {
  const { countedFrom, capacity, longestReset, periodMs, leftOutAt } = model;
  const [usedShare, isOwn] = [1 - levelOf(stated, capacity), ownPeriodMs(stated) > 0];
  if (!hasEnded(model, stated) || usedShare <= CARRIED[isOwn ? "ofOwnLimit" : "ofAnother"]) return false;
  // A refusal starts the store's count again. But it is evidence itself, if the gate had kept to this limit.
  const wasRefused = isOwn && countedFrom.round !== stated.round;
  const unexplained = usedShare - Math.min(1, takenSince(countedFrom, stated) / capacity);
  // A quota that is stated only when it runs low is not seen to open, but it runs low too soon.
  if (leftOutAt !== undefined && isLongerOfTwo(stated)) return wasRefused || unexplained > CARRY_ERROR;
  const hasJustOpened = longestReset.ms - stated.resetMs <= Math.max(RESET_ROUNDING_MS, OPENING * periodMs);
  return hasJustOpened && (wasRefused || Math.abs(unexplained) <= CARRY_ERROR);
}

/** A count would wait for the next reset, though a sliding counter has room long before that. */
function asCounter(model: QuotaModel, stated: Statement, since: number): QuotaModel {
  const counter = { ...model, method: "counter", since, countUntil: 0 } as const;
  // Resets from late in a window make it look short.
  const ms = ownPeriodMs(stated);
  return ms > model.periodMs ? { ...counter, periodMs: ms, longestReset: { ...model.longestReset, ms } } : counter;
}

function measureWindow(before: QuotaModel, stated: Statement, now: number): QuotaModel {
  const longestReset = afterReset(before.longestReset, stated, before.capacity);
  const model = longestReset === before.longestReset ? before : { ...before, longestReset };
  const { periodMs } = model;
  if (isDoubted(before) && isDoubted(model)) return model;
  const endsAt = now + Math.min(stated.resetMs, longestReset.ms);
  if (longestReset.ms !== before.longestReset.ms) {
    const likelyMs = stated.isTrusted ? longestReset.ms : likelyPeriodMs(longestReset.ms);
    const resized = { ...model, periodMs: likelyMs, endsAt, since: now, hasRunLow: false };
    // Whether replies are fresh, and for how long the count goes on, depend on the period.
    const isAnother = Math.abs(longestReset.ms - before.longestReset.ms) > RESET_ROUNDING_MS;
    return isAnother ? { ...resized, method: "count" } : resized;
  }
  if (periodMs <= SHORT_MS || !isOfLaterWindow(model, stated)) return model;
  if (model.isRolling || model.method === "counter") return { ...model, endsAt };
  if (endsAt - Math.min(now, model.endsAt) <= longestReset.ms / 2)
    return { ...model, endsAt, isRolling: true, countUntil: model.since + periodMs };
  const next = { ...model, endsAt, countedFrom: placeAt(stated, now) };
  return carriesOver(model, stated) ? asCounter(next, stated, now) : next;
}

/** A window that is kept to should not refuse. It is longer than it was taken to be, or it carries calls over. */
function afterOverdraft(model: QuotaModel, stated: Statement, now: number): QuotaModel {
  const { method, periodMs, longestReset } = model;
  if (!isOverdraft(stated) || periodMs <= SHORT_MS || !hasStood(model, stated)) return model;
  if (isRounded(model) && stated.resetMs <= RESET_ROUNDING_MS)
    return { ...model, since: now, periodMs: Math.min(longestReset.ms, periodMs + ROUNDING_STEP_MS) };
  // Any window is full again after the pause, so only a later one can show that this is wrong.
  return method === "rate" && !model.isRolling
    ? asCounter(model, stated, now + Math.min(stated.resetMs, periodMs))
    : model;
}

/** Light use of a short window loses nothing to a count, and keeps its bursts. */
function isCountCostly({ periodMs, capacity }: QuotaModel, { remaining, latencyMs, waitedMs }: Statement): boolean {
  if (periodMs > SHORT_MS) return latencyMs > periodMs * FRESH;
  return Math.max(latencyMs, waitedMs) > periodMs || remaining <= capacity / 2;
}

function chooseMethod(model: QuotaModel, stated: Statement, now: number): QuotaModel {
  const { method, periodMs, countUntil } = model;
  const isIdle = hasStood(model, stated) && levelOf(stated, model.capacity) >= NEARLY_FULL;
  if (method === "counter") return isIdle ? { ...model, method: "count" } : model;
  if (method === "rate" && periodMs <= SHORT_MS) return afterSpacedCall(model, stated, now);
  // Only a count can settle a doubt about the resets.
  if (method === "search" || isUnsettled(model)) return model;
  // A capacity that is not stated is no rate to go by, unless a trial corrects it or a count would waste half of the quota.
  const isUnsized = stated.size === 0 && (periodMs > SHORT_MS || stated.reset === "refill");
  if (isUnsized) return method === "count" ? model : { ...model, method: "count" };
  // A fixed window has one reset a period, and its quickest reply will do. Otherwise the count goes on only until the
  // rate, which knows nothing of what was used before it, has seen a whole window.
  const isWorthCounting = periodMs > SHORT_MS && !model.isRolling && stated.latencyMs < STALE * periodMs;
  const countTo = now + periodMs * (isWorthCounting ? COUNTED_WINDOWS : 1);
  if (method !== "rate") {
    if (!isCountCostly(model, stated)) return model;
    const countedFrom = periodMs <= SHORT_MS ? placeAt(stated, now) : model.countedFrom;
    const rate = { method: "rate", since: now, countUntil: countTo, isCovered: true } as const;
    return { ...model, ...rate, countedFrom, hasRunLow: false };
  }
  // A refusal is quick however slow the other replies are.
  const isFresh = isWorthCounting && !stated.isRefused && !isCountCostly(model, stated);
  return isFresh && countTo - countUntil > periodMs / 2 ? { ...model, countUntil: countTo } : model;
}

/** Returns the same model if the statement brings nothing new. */
export function afterWindow(model: QuotaModel, stated: Statement, now: number): QuotaModel {
  const steps = [watchEmpty, measureWindow, checkResets, afterOverdraft, chooseMethod];
  return steps.reduce((next, step) => step(next, stated, now), model);
}

/** No reset outlasts the window, once that is taken to be shorter than its resets. */
export function heededMs(model: QuotaModel, stated: Statement): number {
  const isCut = isDoubted(model)
    ? model.wasEarly || stated.remaining < stated.amount
    : isRounded(model) && hasStood(model, stated);
  return Math.min(roomInMs(stated), isCut ? model.periodMs : Number.POSITIVE_INFINITY);
}

/** Whether the statement's reset replaces an earlier one. Resets are rounded up, so a window may end before its own. */
export function putsOffReset(model: QuotaModel, stated: Statement): boolean {
  if (stated.reset === "unstated") return stated.size > 0 && stated.remaining >= stated.amount;
  if (model.periodMs <= SHORT_MS) return model.method === "rate";
  const isNextWindow = isOfLaterWindow(model, stated) && hasEnded(model, stated);
  return (model.isRolling || isNextWindow) && stated.resetMs <= USUAL_RESET_MS;
}
