// The limits that follow from what a stated quota is taken to be.

import type { Limit } from "../../limits/limit.js";
import { affordableTransitMs, evenSpacing } from "../../limits/transit.js";
import type { QuotaModel } from "./quota-model.js";
import { PROBE_MS } from "./slow-start.js";
import { RESET_ROUNDING_MS, SHORT_MS } from "./statement.js";

/** A stated rate is confirmed once refusals show that the upstream accepts not much more. */
const CONFIRMING = 0.7;

/** The rate that the quota implies, for calls that each take `amount` of it. */
export function callsPerSecond({ capacity, periodMs }: QuotaModel, amount: number): number {
  return (1000 * capacity) / amount / periodMs;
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
  const { name, unit, capacity: size, periodMs: perMs, method, isDisproved } = model;
  if (isDisproved) return undefined;
  if (method === "count") return countOf(model);
  if (method === "rate" && model.window === "sliding counter") return evenSpacing({ name, unit, size, perMs }, true);
  const isCovered = (limit: Limit) =>
    limit.unit === unit &&
    limit.kind !== "budget" &&
    limit.size * (perMs - RESET_ROUNDING_MS) <= size * limit.perMs &&
    limit.perMs > 0;
  const isConfirmed = callsPerSecond(model, 1) > CONFIRMING * acceptedRate;
  if (method === "rate" && own.some(isCovered) && !isConfirmed) return undefined;
  if (method === "rate" && perMs <= SHORT_MS) return evenSpacing({ name, unit, size, perMs }, true);
  const shape =
    method === "refill" ? ({ kind: "bucket", burst: size } as const) : ({ kind: "slidingWindow", burst: 0 } as const);
  const limit = { ...shape, name, unit, size, perMs };
  return { ...limit, transitMs: affordableTransitMs(limit) };
}
