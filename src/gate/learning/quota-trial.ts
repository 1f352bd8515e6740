// Tests the rate that a short window's headers imply. A true window runs low at that rate, again and again. One that
// does not is shorter than its rounded reset, or is a small bucket.

import { callsSince, type Place, RESET_ROUNDING_MS, type Statement } from "./statement.js";

/** Runs from a call since which the quota has not run low. For `ms` beyond a period, that may be chance. */
export interface Trial extends Place {
  ms: number;
  /** How much of the period is taken to be rounding. */
  roundedMs: number;
}

/** Calls at the busy share of a window's rate leave less than the low share of it. */
const BUSY = 0.8;
const LOW = 0.25;
/** Replies that show it may be slow to come, so a window that has run low once is given longer. */
export const TRIAL_MS = { first: 3000, later: 19_000 };

export function beginTrial({ round, sequence }: Place, grantedAt: number, roundedMs = 0): Trial {
  return { grantedAt, round, sequence, ms: TRIAL_MS.first, roundedMs };
}

/** Returns the same trial while it goes on, and undefined once the quota has proved to be no such window. */
export function afterSpacedCall(
  trial: Trial,
  window: { capacity: number; periodMs: number },
  stated: Statement,
  now: number,
): Trial | undefined {
  const { remaining, amount, grantedAt, latencyMs } = stated;
  const { roundedMs } = trial;
  const [ms, periodMs] = [grantedAt - trial.grantedAt, window.periodMs - roundedMs];
  const isLow = remaining < Math.max(amount, Math.floor(LOW * window.capacity));
  if (ms < periodMs + (isLow ? 0 : trial.ms + latencyMs)) return trial;
  if (isLow) return { ...beginTrial(stated, grantedAt, roundedMs), ms: TRIAL_MS.later };
  if ((callsSince(trial, stated) * amount) / ms < (BUSY * window.capacity) / periodMs)
    return beginTrial(stated, grantedAt, roundedMs);
  // A reset that is a time of day makes a window look a second longer than it is.
  return roundedMs === 0 && periodMs >= RESET_ROUNDING_MS ? beginTrial(stated, now, 1000) : undefined;
}
