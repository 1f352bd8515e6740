// What a stated quota is taken to be, and the limits that follow from that.
//
// Counting a remainder down is exact, and sees other clients, but waits for a reply at each reset. Once replies prove
// too stale for that, the quota is followed as the rate that it implies, and the count goes on only while it is cheap.

import type { Limit } from "../../limits/limit.js";
import { affordableTransitMs, evenSpacing } from "../../limits/transit.js";
import { PROBE_MS } from "./slow-start.js";

/** When a call was granted, and its place in the store's count, which starts again with each round of backoff. */
interface Place {
  grantedAt: number;
  round: number;
  sequence: number;
}

export interface QuotaModel {
  name: string;
  unit: string;
  /** 0 if it is not stated. */
  size: number;
  method: "count" | "rate" | "refill";
  /** The length of its window, or the time that it takes to refill. */
  periodMs: number;
  /** When the method or the rate last changed, when the model lapses, and when a count beside its rate does. */
  since: number;
  until: number;
  countUntil: number;
  /** When the present window ends at the latest, and whether resets come more often than once a period. */
  endsAt: number;
  isRolling: boolean;
  /** For a short window: the call since which it has not run low, and for how many periods that may be chance. */
  trial: Place & { periods: number };
  /** The window has proved to come back faster than its reset says. */
  isDisproved: boolean;
}

/** What one reply said of a quota. */
export interface Statement extends Pick<QuotaModel, "name" | "unit" | "size">, Place {
  remaining: number;
  resetMs: number;
  /** Whether the reset is the time until a bucket is full, the end of a window, or only a time to look again. */
  reset: "refill" | "window" | "unstated";
  /** What the call took of the quota, and how long it waited in the gate. */
  amount: number;
  waitedMs: number;
  latencyMs: number;
}

/** A reset is rounded up to a second, and may be read against a date that is rounded down to one. */
const RESET_ROUNDING_MS = 2000;
/** Rounding is much of a window this short. */
const SHORT_MS = 3000;
/** Most windows are no longer than a minute. A later reset needs more evidence. */
export const USUAL_RESET_MS = 60_000 + RESET_ROUNDING_MS;
/** A reply is fresh if it took less than this share of the window. */
const FRESH = 0.04;
/** A count outlasts the last fresh reply by this many windows, so that one slow window does not end it. */
const COUNTED_WINDOWS = 2.5;
const MEMORY_MS = 600_000;
/** A stated rate is confirmed once refusals show that the upstream accepts not much more. */
const CONFIRMING = 0.7;
/** Calls at this share of a true window's rate use more than half of it, again and again. */
const BUSY = 0.7;
/** Replies that show it may be slow to come, so a window that has run low once is given longer. */
const TRIAL_PERIODS = { first: 4, later: 20 };

const UNKNOWN = {
  method: "count",
  periodMs: 0,
  until: 0,
  countUntil: 0,
  endsAt: 0,
  isRolling: false,
  trial: { grantedAt: 0, round: 0, sequence: 0, periods: 0 },
  isDisproved: false,
} as const;

/** How long a quota takes to refill from empty. Rounding leaves a range, and a belief within it stands. */
function refillMs({ size, remaining, resetMs }: Statement, believedMs: number): number {
  const deficit = size - remaining;
  // Some vendors round large remainders to thousands.
  const grain = size > 5000 && remaining % 1000 === 0 ? 1000 : 1;
  const longest = deficit > grain && resetMs > 0 ? (resetMs * size) / (deficit - grain) : Number.POSITIVE_INFINITY;
  const shortest = ((resetMs - RESET_ROUNDING_MS) * size) / (Math.max(0, deficit) + grain);
  if (believedMs < shortest) return Math.ceil(Math.min(longest, (resetMs * size) / Math.max(grain, deficit)));
  return longest < believedMs * 0.99 ? Math.ceil(longest) : believedMs;
}

/** A window is as long as its longest reset. Only a reply from early in one can show that it is very long, or not. */
function windowMs({ size, remaining, resetMs }: Statement, believedMs: number): number {
  if (Math.max(resetMs, believedMs) <= USUAL_RESET_MS) return Math.max(resetMs, believedMs);
  return remaining >= size / 2 && (resetMs > believedMs || resetMs < believedMs * FRESH) ? resetMs : believedMs;
}

function isOfLaterWindow({ endsAt }: QuotaModel, { reset, resetMs, grantedAt }: Statement): boolean {
  return reset === "window" && grantedAt + Math.max(0, resetMs - RESET_ROUNDING_MS) > endsAt;
}

function afterReset(model: QuotaModel, stated: Statement, now: number): QuotaModel {
  // A reset that reads 0 has been rounded down, from a second at most.
  const periodMs = windowMs(stated, model.periodMs || stated.resetMs || 1000);
  const endsAt = now + Math.min(stated.resetMs, periodMs);
  // Against a much longer period, replies may be fresh after all.
  const method = periodMs > model.periodMs + RESET_ROUNDING_MS ? "count" : model.method;
  if (periodMs !== model.periodMs) return { ...model, method, periodMs, endsAt, since: now, isDisproved: false };
  if (periodMs <= SHORT_MS || !isOfLaterWindow(model, stated)) return model;
  if (model.isRolling || endsAt - Math.min(now, model.endsAt) > periodMs / 2) return { ...model, endsAt };
  return { ...model, endsAt, isRolling: true, countUntil: model.since + periodMs };
}

/** Light use of a short window loses nothing to a count, and keeps its bursts. */
function isCountCostly({ periodMs }: QuotaModel, { size, remaining, latencyMs, waitedMs }: Statement): boolean {
  if (periodMs > SHORT_MS) return latencyMs > periodMs * FRESH;
  return Math.max(latencyMs, waitedMs) > periodMs || remaining <= size / 2;
}

/** The reset of a small bucket is rounded up to a second, so it looks like a window. But it stays full at that rate. */
function afterSpacedCall(model: QuotaModel, stated: Statement): QuotaModel {
  const { size, remaining, amount, grantedAt, round, sequence, latencyMs } = stated;
  const { periodMs, trial, isDisproved } = model;
  const [isLow, ms] = [remaining < size / 2, grantedAt - trial.grantedAt];
  if (isDisproved || ms < (isLow ? periodMs : trial.periods * periodMs + latencyMs)) return model;
  const calls = sequence - (round === trial.round ? trial.sequence : 0);
  const isBusy = (calls * amount) / ms >= (BUSY * size) / periodMs;
  if (isBusy && !isLow) return { ...model, isDisproved: true };
  return { ...model, trial: { grantedAt, round, sequence, periods: TRIAL_PERIODS[isLow ? "later" : "first"] } };
}

function afterWindow(model: QuotaModel, stated: Statement, now: number): QuotaModel {
  const { method, periodMs, isRolling, countUntil } = model;
  if (stated.size === 0 || stated.reset !== "window") return method === "count" ? model : { ...model, method: "count" };
  // A fixed window has one reset a period, and its quickest reply will do. Any other is counted only until the rate,
  // which knows nothing of what was used before it, has seen a whole window.
  const isFixed = periodMs > SHORT_MS && !isRolling;
  const countTo = now + periodMs * (isFixed ? COUNTED_WINDOWS : 1);
  if (method !== "rate") {
    if (!isCountCostly(model, stated)) return model;
    const trial = { grantedAt: now, round: stated.round, sequence: stated.sequence, periods: TRIAL_PERIODS.first };
    return { ...model, method: "rate", since: now, countUntil: countTo, trial };
  }
  if (periodMs <= SHORT_MS) return afterSpacedCall(model, stated);
  const isRenewed = isFixed && !isCountCostly(model, stated) && countTo - countUntil > periodMs / 2;
  return isRenewed ? { ...model, countUntil: countTo } : model;
}

/** Returns the same model if the statement brings nothing new. */
export function afterStatement(known: QuotaModel | undefined, stated: Statement, now: number): QuotaModel {
  const { name, unit, size, resetMs, reset } = stated;
  const keepMs = Math.max(MEMORY_MS, 2 * resetMs);
  const last = known ?? { ...UNKNOWN, name, unit, size, since: now };
  const model = last.until < now + keepMs / 2 ? { ...last, until: now + keepMs } : last;
  if (reset !== "refill" || size === 0) return afterWindow(afterReset(model, stated, now), stated, now);
  const periodMs = refillMs(stated, model.periodMs || 60_000);
  return model.method === "refill" && periodMs === model.periodMs ? model : { ...model, method: "refill", periodMs };
}

/** Whether the statement's reset replaces an earlier one. Resets are rounded up, so a window may end before its own. */
export function putsOffReset(model: QuotaModel, stated: Statement): boolean {
  if (model.periodMs <= SHORT_MS) return model.method === "rate";
  const isNextWindow = isOfLaterWindow(model, stated) && model.endsAt - stated.grantedAt <= RESET_ROUNDING_MS;
  return (model.isRolling || isNextWindow) && stated.resetMs <= USUAL_RESET_MS;
}

export function countOf({ name, unit, size }: QuotaModel): Limit {
  return { kind: "quota", name, unit, size, burst: 0, perMs: 0, transitMs: PROBE_MS };
}

/**
 * The limit that enforces a model. There is none if it is disproved, or if one of the gate's own may be the same limit.
 * `acceptedRate` is what refusals have shown the upstream to accept, in calls a second.
 */
export function limitOf(
  model: QuotaModel,
  own: readonly Limit[],
  acceptedRate = Number.POSITIVE_INFINITY,
): Limit | undefined {
  const { name, unit, size, method, periodMs: perMs, isDisproved } = model;
  if (method === "count") return countOf(model);
  const isCovered = (limit: Limit) =>
    limit.unit === unit &&
    limit.kind !== "budget" &&
    limit.size * (perMs - RESET_ROUNDING_MS) <= size * limit.perMs &&
    limit.perMs > 0;
  const isConfirmed = (size * 1000) / perMs > CONFIRMING * acceptedRate;
  if (method === "rate" && (isDisproved || (own.some(isCovered) && !isConfirmed))) return undefined;
  if (method === "rate" && perMs <= SHORT_MS) return evenSpacing({ name, unit, size, perMs }, true);
  const shape =
    method === "refill" ? ({ kind: "bucket", burst: size } as const) : ({ kind: "slidingWindow", burst: 0 } as const);
  const limit = { ...shape, name, unit, size, perMs };
  return { ...limit, transitMs: affordableTransitMs(limit) };
}
