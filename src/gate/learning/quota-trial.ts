// Tests the rate that a short window's headers imply. A true window runs low at that rate, again and again. One that
// does not is shorter than its rounded reset, or is a small bucket.

import { WAIT_ROUNDING_MS } from "./backoff.js";
import type { QuotaModel } from "./quota-model.js";
import { callsSince, placeAt, RESET_ROUNDING_MS, type Statement } from "./statement.js";

/** Calls at the busy share of a window's rate leave less than the low share of it. */
const BUSY = 0.8;
const LOW = 0.25;
/** For this long beyond a period, a quota may stay high by chance. One that has run low once is given longer. */
const TRIAL_MS = { first: 3000, later: 19_000 };

/** Returns the same model while the trial goes on. */
export function afterSpacedCall(model: QuotaModel, stated: Statement, now: number): QuotaModel {
  const { capacity, periodMs, longestReset, countedFrom, hasRunLow } = model;
  const { remaining, amount, grantedAt, latencyMs } = stated;
  const ms = grantedAt - countedFrom.grantedAt;
  const isLow = remaining < Math.max(amount, Math.floor(LOW * capacity));
  if (ms < periodMs + (isLow ? 0 : latencyMs + (hasRunLow ? TRIAL_MS.later : TRIAL_MS.first))) return model;
  const isBusy = (callsSince(countedFrom, stated) * amount) / ms >= (BUSY * capacity) / periodMs;
  if (isLow || !isBusy) return { ...model, countedFrom: placeAt(stated, grantedAt), hasRunLow: isLow };
  if (periodMs < longestReset.ms || periodMs < RESET_ROUNDING_MS) return { ...model, isDisproved: true };
  // A reset that is a time of day makes a window look a second longer than it is.
  return { ...model, periodMs: periodMs - WAIT_ROUNDING_MS, countedFrom: placeAt(stated, now), hasRunLow: false };
}
