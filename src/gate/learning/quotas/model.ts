// What a stated quota is taken to be, and the limits that follow from that.

import type { Limit } from "../../../limits/limit.js";
import { affordableTransitMs, evenSpacing } from "../../../limits/transit.js";
import { PROBE_MS, REFUSAL_MS } from "../slow-start.js";
import type { LongestReset } from "./period.js";
import { type Place, RESET_ROUNDING_MS, SHORT_MS, type Statement, USUAL_RESET_MS } from "./statement.js";

export interface QuotaModel extends Pick<Statement, "name" | "unit" | "size"> {
  /** Its size, or else the most that it has been seen to hold. */
  capacity: number;
  /** A count to each reset, a window's rate, even spacing for a sliding counter, a bucket, or else the rate search. */
  method: "count" | "rate" | "counter" | "bucket" | "search";
  /** What replies state of a window's length, and of the time that a bucket takes to refill. */
  longestReset: LongestReset;
  refillMs: number;
  /** As much of either as is believed. */
  periodMs: number;
  /** When the period, or the method, last changed. */
  since: number;
  /** When the model lapses, and when a count beside its rate does. */
  until: number;
  countUntil: number;
  /** How long it stands after a reply has left it out, and when the first call was granted whose reply did. */
  graceMs: number;
  leftOutAt?: number;
  /** The call whose reply began the present grace. */
  graceFrom?: Place;
  /** When the present window ends at the latest, and whether it resets more than once a period. */
  endsAt: number;
  isRolling?: boolean;
  /** Since when a doubted window, or one that outlasts the first test of a hold, has had no room, and whether such a test has ever found some. */
  emptyAt?: number | undefined;
  reopensEarly?: boolean;
  /** The moment of the reset that was stated at `emptyAt`, or 0 once a reply has put it off. */
  emptyUntil?: number;
  /** Where the gate's own calls are counted from: the first in a window, or in a trial. */
  countedFrom: Place;
  hasRunLow: boolean;
  /** The quota is low once calls from here have taken `spare`. If its reset is true, not even a bucket fills up before `until`. */
  baseline?: (Place & { spare: number; until: number }) | undefined;
  /** It has come back early. That raises a doubt about the resets, or settles one. */
  wasEarly?: boolean;
  /** No doubt is cast on the resets before this, since the last was unfounded. */
  clearedUntil?: number;
  /** The rate is left to a limit of the gate's own. */
  isCovered: boolean;
  /** The bucket has lately refused a call: another client draws on it too, or calls take more of it than they state. */
  headroomUntil: number;
}

/** The rate that the quota implies, in its units a second. */
export const rateOf = ({ capacity, periodMs }: QuotaModel) => (1000 * capacity) / periodMs;

export function countEndOf({ method, until, countUntil }: QuotaModel): number {
  return method === "count" ? until : Math.min(until, countUntil);
}

/** The limit that counts the remainder down, if the model has one. */
export function countOf(model: QuotaModel, ownLimits: Statement["ownLimits"], now: number): Limit | undefined {
  const { name, unit, size, periodMs } = model;
  if (countEndOf(model) <= now) return undefined;
  // Calls wait for a reply to state the remainder after a reset. If a limit of the gate's own keeps within the quota, they wait only for a refusal.
  const leastMs = periodMs - RESET_ROUNDING_MS;
  const isKeptTo = periodMs <= USUAL_RESET_MS && ownLimits.some((own) => own.size <= size && own.perMs >= leastMs);
  return { kind: "quota", name, unit, size, burst: 0, perMs: 0, transitMs: isKeptTo ? REFUSAL_MS.near : PROBE_MS };
}

/** The limit that keeps to the quota's rate, if the model has one. */
export function limitOf(model: QuotaModel): Limit | undefined {
  const { name, unit, capacity: size, periodMs: perMs, method } = model;
  const rate = { name, unit, size, perMs };
  if (method === "bucket") return withTransit({ ...rate, kind: "bucket", burst: size });
  if (method === "counter") return evenSpacing(rate, true);
  if (method !== "rate" || model.isCovered) return undefined;
  return perMs <= SHORT_MS ? evenSpacing(rate, true) : withTransit({ ...rate, kind: "slidingWindow", burst: 0 });
}

const withTransit = (limit: Omit<Limit, "transitMs">): Limit => ({ ...limit, transitMs: affordableTransitMs(limit) });
