import type { LongestReset } from "./quota-period.js";
import type { ResetCheck } from "./reset-check.js";
import type { Place, Statement } from "./statement.js";

/** What a stated quota is taken to be. */
export interface QuotaModel extends Pick<Statement, "name" | "unit" | "size"> {
  /** Its size, or else the most that it has been seen to hold. */
  capacity: number;
  method: "count" | "rate" | "refill";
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
  /** How long it stands after a reply has left it out, unless another states it again. */
  graceMs: number;
  /** When the first call was granted whose reply left it out. */
  leftOutAt?: number;
  /** A rolling window resets more than once a period. A sliding counter opens each one with the calls of the last. */
  window: "fixed" | "rolling" | "sliding counter";
  /** When the present window ends at the latest. */
  endsAt: number;
  /** Where the gate's own calls are counted from: the first in a long window, or the start of a short one's trial. */
  countedFrom: Place;
  hasRunLow: boolean;
  resetCheck: ResetCheck;
  /** The quota has proved to come back sooner than the gate can tell from its replies. */
  isDisproved: boolean;
  /** The bucket has lately refused a call: another client draws on it too, or calls take more of it than they state. */
  headroomUntil: number;
}
