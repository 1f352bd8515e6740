import type { WindowEstimate } from "./quota-period.js";
import type { Trial } from "./quota-trial.js";
import type { ResetCheck } from "./reset-check.js";
import type { Statement } from "./statement.js";

/** What a stated quota is taken to be. */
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
  /** How long a bucket says that it takes to refill. Its period is as much of that as is believed. */
  statedMs: number;
  /** The bucket has lately refused a call: another client draws on it too, or calls take more of it than they state. */
  headroomUntil: number;
}
