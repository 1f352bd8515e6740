// What a stated quota is taken to be.
//
// Counting a remainder down is exact, and sees other clients, but waits for a reply at each reset. Once replies prove
// too stale for that, the quota is followed as the rate that it implies, and the count goes on only while it is cheap.

import { likelyRoundingMs, measureWindow, refillMs, type WindowEstimate } from "./quota-period.js";
import { afterSpacedCall, beginTrial, TRIAL_MS, type Trial } from "./quota-trial.js";
import { checkReset, heededMs, type ResetCheck } from "./reset-check.js";
import { callsSince, NEARLY_FULL, RESET_ROUNDING_MS, SHORT_MS, type Statement, USUAL_RESET_MS } from "./statement.js";

export interface QuotaModel extends Pick<Statement, "name" | "unit" | "size">, WindowEstimate {
  /** Its size, or else the most that it has been seen to hold. */
  capacity: number;
  method: "count" | "rate" | "refill";
  /** When the model lapses, and when a count beside its rate does. */
  until: number;
  countUntil: number;
  /** How long it stands after a reply has left it out, unless another states it again. */
  graceMs: number;
  /** When the first call was granted whose reply left it out. */
  leftOutAt?: number;
  /** The first call that was seen in the present window. */
  opening: Pick<Statement, "round" | "sequence">;
  /** A rolling window resets more than once a period. A sliding counter opens each one with the calls of the last. */
  window: "fixed" | "rolling" | "sliding counter";
  trial: Trial;
  resetCheck: ResetCheck;
  /** The quota has proved to come back sooner than the gate can tell from its replies. */
  isDisproved: boolean;
  /** The bucket has refused a call: another client draws on it too, or calls take more of it than they state. */
  keepsHeadroom?: boolean;
}

/** A reply is fresh if it took less than this share of the window, and stale if it took more than that. */
const FRESH = 0.04;
const STALE = 0.2;
/** A count outlasts the last fresh reply by this many windows, so that one slow window does not end it. */
const COUNTED_WINDOWS = 2.5;
/** A sliding counter has given back this share of itself, at most, by the time of a window's first reply. */
const CARRY_ERROR = 0.15;
const MEMORY_MS = 600_000;
/** A quota that is stated again after it was left out comes only with some replies, and its grace must outlast a hold. */
const GRACE_MS = { first: 2000, later: 2 * USUAL_RESET_MS };
/** Each refusal at the end of a window takes back this much of what was taken for rounding. */
const ROUNDING_STEP_MS = 250;

const UNKNOWN = {
  method: "count",
  capacity: 0,
  periodMs: 0,
  isUnconfirmed: false,
  outlierUntil: 0,
  until: 0,
  countUntil: 0,
  graceMs: GRACE_MS.first,
  endsAt: 0,
  opening: { round: 0, sequence: 0 },
  window: "fixed",
  isDisproved: false,
  resetCheck: { standing: "believed" },
} as const;

function isOfLaterWindow({ endsAt }: QuotaModel, { reset, resetMs, grantedAt }: Statement): boolean {
  return reset === "window" && grantedAt + Math.max(0, resetMs - RESET_ROUNDING_MS) > endsAt;
}

const hasEnded = ({ endsAt }: QuotaModel, { grantedAt }: Statement) => endsAt - grantedAt <= RESET_ROUNDING_MS;
/** The share of the quota that the call found. */
const levelOf = ({ capacity }: QuotaModel, { remaining, amount }: Statement) => (remaining + amount) / capacity;

/** How long a bucket takes to give back what the call took. */
const shareMs = (periodMs: number, { size, amount }: Statement) => (periodMs * Math.min(amount, size)) / size;
const isRounded = ({ periodMs, trial }: QuotaModel) => periodMs > SHORT_MS && trial.roundedMs > 0;
/** Whether the model was in force for a whole window before the call. */
const hasStood = ({ since, periodMs }: QuotaModel, { grantedAt }: Statement) =>
  grantedAt >= since + periodMs - RESET_ROUNDING_MS;

/** Whether a window has just opened with about as much used as the gate used of the last one, and that is most of it. */
function carriesOver(model: QuotaModel, stated: Statement): boolean {
  const hasJustOpened = hasEnded(model, stated) && stated.resetMs >= model.periodMs - RESET_ROUNDING_MS;
  const ownShare = (callsSince(model.opening, stated) * stated.amount) / model.capacity;
  return (
    hasJustOpened &&
    levelOf(model, stated) < 0.5 &&
    Math.abs(1 - levelOf(model, stated) - Math.min(1, ownShare)) < CARRY_ERROR
  );
}

/** A count would wait for the next reset, though a sliding counter has room long before that. */
function asSlidingCounter(model: QuotaModel, now: number): QuotaModel {
  return { ...model, window: "sliding counter", method: "rate", since: now, countUntil: now };
}

function afterReset(before: QuotaModel, stated: Statement, now: number): QuotaModel {
  const change = measureWindow(before, stated, before.capacity);
  const model = change ? { ...before, ...change } : before;
  const { periodMs } = model;
  const endsAt = now + Math.min(stated.resetMs, periodMs);
  if (periodMs !== before.periodMs) {
    const resized = {
      ...model,
      endsAt,
      since: now,
      trial: { ...model.trial, ms: TRIAL_MS.first, roundedMs: stated.isTrusted ? 0 : likelyRoundingMs(periodMs) },
    };
    // Whether replies are fresh, and for how long the count goes on, depend on the period.
    if (Math.abs(periodMs - before.periodMs) <= RESET_ROUNDING_MS) return resized;
    const window = model.window === "rolling" ? "rolling" : "fixed";
    return { ...resized, method: "count", window, isDisproved: false };
  }
  if (periodMs <= SHORT_MS || !isOfLaterWindow(model, stated)) return model;
  if (model.window !== "fixed") return { ...model, endsAt };
  if (endsAt - Math.min(now, model.endsAt) <= periodMs / 2)
    return { ...model, endsAt, window: "rolling", countUntil: model.since + periodMs };
  const next = { ...model, endsAt, opening: { round: stated.round, sequence: stated.sequence } };
  return carriesOver(model, stated) ? asSlidingCounter(next, now) : next;
}

/** A window that is kept to should not refuse. It is longer than it was taken to be, or it carries calls over. */
function afterOverdraft(model: QuotaModel, stated: Statement, now: number): QuotaModel {
  const { method, window, periodMs, trial } = model;
  if (!stated.isRefused || stated.remaining >= stated.amount || periodMs <= SHORT_MS || !hasStood(model, stated))
    return model;
  if (isRounded(model) && stated.resetMs <= RESET_ROUNDING_MS)
    return { ...model, since: now, trial: { ...trial, roundedMs: Math.max(0, trial.roundedMs - ROUNDING_STEP_MS) } };
  if (method !== "rate" || window !== "fixed") return model;
  // Any window is full again after the pause, so only a later one can show that this is wrong.
  return { ...asSlidingCounter(model, now), since: now + Math.min(stated.resetMs, periodMs) };
}

/** Light use of a short window loses nothing to a count, and keeps its bursts. */
function isCountCostly({ periodMs, capacity }: QuotaModel, { remaining, latencyMs, waitedMs }: Statement): boolean {
  if (periodMs > SHORT_MS) return latencyMs > periodMs * FRESH;
  return Math.max(latencyMs, waitedMs) > periodMs || remaining <= capacity / 2;
}

function afterWindow(model: QuotaModel, stated: Statement, now: number): QuotaModel {
  const { method, periodMs, countUntil } = model;
  // A capacity that is not stated is no rate to go by, unless a trial corrects it or a count would waste half of the quota.
  const isUnsized =
    stated.size === 0 && model.window !== "sliding counter" && (periodMs > SHORT_MS || stated.reset === "refill");
  // Only a count can settle a doubt, about the period or the resets.
  if (isUnsized || model.isUnconfirmed || model.resetCheck.standing === "doubted")
    return method === "count" ? model : { ...model, method: "count" };
  if (model.window === "sliding counter" && hasStood(model, stated) && levelOf(model, stated) >= NEARLY_FULL)
    return { ...model, window: "fixed", method: "count" };
  // A fixed window has one reset a period, and its quickest reply will do. Otherwise the count goes on only until the
  // rate, which knows nothing of what was used before it, has seen a whole window.
  const isWorthCounting = periodMs > SHORT_MS && model.window === "fixed" && stated.latencyMs < STALE * periodMs;
  const countTo = now + periodMs * (isWorthCounting ? COUNTED_WINDOWS : 1);
  if (method !== "rate") {
    if (!isCountCostly(model, stated)) return model;
    const trial = beginTrial(stated, now, model.trial.roundedMs);
    return { ...model, method: "rate", since: now, countUntil: countTo, trial };
  }
  if (periodMs <= SHORT_MS && !model.isDisproved) {
    const trial = afterSpacedCall(model.trial, model, stated, now);
    return trial === model.trial ? model : { ...model, trial: trial ?? model.trial, isDisproved: !trial };
  }
  // A refusal is quick however slow the other replies are.
  const isFresh = isWorthCounting && !stated.isRefused && !isCountCostly(model, stated);
  return isFresh && countTo - countUntil > periodMs / 2 ? { ...model, countUntil: countTo } : model;
}

/** With no reset there is no rate to go by, so the count ends once it has held a call while the quota filled up. */
function afterRemainder(model: QuotaModel, stated: Statement): QuotaModel {
  const isCostly = stated.wasHeld && stated.waitedMs >= stated.resetMs && levelOf(model, stated) >= NEARLY_FULL;
  return isCostly && !model.isDisproved && model.periodMs === 0 ? { ...model, isDisproved: true } : model;
}

/** Only the holds of a count are tested, so a bucket that would keep a call waiting for over a minute is counted down. */
function afterRefill(before: QuotaModel, stated: Statement): QuotaModel {
  const isEmptied = stated.isRefused && stated.remaining < 2 * stated.amount;
  const model = isEmptied && !before.keepsHeadroom ? { ...before, keepsHeadroom: true } : before;
  const periodMs = refillMs(stated, model.periodMs);
  const isSamePeriod = periodMs === model.periodMs;
  // Calls differ in cost, and a small one must not undo what a large one has shown.
  const wasSlow = isSamePeriod && model.method === "count" && periodMs > USUAL_RESET_MS;
  const isSlow = wasSlow || shareMs(periodMs, stated) > USUAL_RESET_MS;
  const method = isSlow && !stated.isTrusted ? "count" : "refill";
  return isSamePeriod && method === model.method ? model : { ...model, method, periodMs, isDisproved: false };
}

/** Returns the same model if the statement brings nothing new. */
export function afterStatement(before: QuotaModel | undefined, given: Statement, now: number): QuotaModel {
  const resetCheck = checkReset(before?.resetCheck ?? UNKNOWN.resetCheck, given, now);
  const stated = { ...given, resetMs: heededMs(resetCheck, given.resetMs, false) };
  // What was learned from resets that are now read in another way is learned again.
  const known = (before?.resetCheck.standing === "wrong") === (resetCheck.standing === "wrong") ? before : undefined;
  const { name, unit, size, resetMs, reset } = stated;
  const keepMs = Math.max(MEMORY_MS, 2 * resetMs);
  const last: QuotaModel = known ?? { ...UNKNOWN, name, unit, size, since: now, trial: beginTrial(stated, now) };
  // Once a window has run low at its rate, one wild remainder must not raise that.
  const seen = last.trial.ms === TRIAL_MS.later ? 0 : stated.remaining + stated.amount;
  const capacity = size || Math.max(last.capacity, seen, 1);
  // Replies come out of order, so only that of a later call shows that the quota has come back.
  const graceMs = stated.grantedAt > (last.leftOutAt ?? Number.POSITIVE_INFINITY) ? GRACE_MS.later : last.graceMs;
  const isSame = capacity === last.capacity && resetCheck === last.resetCheck && graceMs === last.graceMs;
  const model =
    isSame && last.until >= now + keepMs / 2 ? last : { ...last, capacity, resetCheck, graceMs, until: now + keepMs };
  if (reset === "unstated") return afterRemainder(model, stated);
  if (reset === "refill" && size > 0) return afterRefill(model, stated);
  return afterWindow(afterOverdraft(afterReset(model, stated, now), stated, now), stated, now);
}

/** How long to count the statement's remainder down before one call reads it again. */
export function countedMs(model: QuotaModel, stated: Statement): number {
  const { periodMs, trial, resetCheck } = model;
  if (stated.reset === "refill" && stated.size > 0) return Math.max(USUAL_RESET_MS, shareMs(periodMs, stated));
  const resetMs = heededMs(resetCheck, stated.resetMs, stated.remaining < stated.amount);
  return isRounded(model) && hasStood(model, stated) ? Math.min(resetMs, periodMs - trial.roundedMs) : resetMs;
}

/** Whether the statement's reset replaces an earlier one. Resets are rounded up, so a window may end before its own. */
export function putsOffReset(model: QuotaModel, stated: Statement): boolean {
  if (model.periodMs <= SHORT_MS) return model.method === "rate";
  const isNextWindow = isOfLaterWindow(model, stated) && hasEnded(model, stated);
  return (model.window !== "fixed" || isNextWindow) && stated.resetMs <= USUAL_RESET_MS;
}
