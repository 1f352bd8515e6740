// Checks resets that may be too long every time, as when a vendor states them in milliseconds or in another time zone.
// A quota that comes back long before its reset raises a doubt. Calls then wait only a second for it, which settles that.

import {
  callsSince,
  NEARLY_FULL,
  type Place,
  RESET_ROUNDING_MS,
  SHORT_MS,
  type Statement,
  USUAL_RESET_MS,
} from "./statement.js";

/** A statement to check later ones against. If it is true, at most half of what is `used` can come back before `until`. */
interface Baseline extends Place {
  used: number;
  isLow: boolean;
  statedAt: number;
  until: number;
}

export interface ResetCheck {
  standing: "believed" | "doubted" | "wrong";
  baseline?: Baseline;
  /** The quota has once come back early, so its next reset of more than a usual window is doubted. */
  wasEarly?: boolean;
  /** No doubt is raised before this, since the last was unfounded. */
  clearedUntil?: number;
}

/** A reset that is not believed is taken to be this long at most. */
export const DISBELIEVED_RESET_MS = 1000;
const CLEARED_MS = 300_000;

/** Under a mere doubt the count goes on, and only the wait for an empty quota is cut short. */
export function heededMs({ standing }: ResetCheck, resetMs: number, isEmpty: boolean): number {
  return standing === "wrong" || (standing === "doubted" && isEmpty)
    ? Math.min(resetMs, DISBELIEVED_RESET_MS)
    : resetMs;
}

/** A vendor that always states its whole window is early all the time, and a usual window of that does little harm. */
function raisesDoubt({ wasEarly, clearedUntil }: ResetCheck, { resetMs, isOwnPerSecond }: Statement): boolean {
  if (isOwnPerSecond && !clearedUntil) return resetMs > SHORT_MS;
  return wasEarly === true && resetMs > USUAL_RESET_MS;
}

/** Returns the same check if the statement brings nothing new. */
export function checkReset(check: ResetCheck, stated: Statement, capacity: number, now: number): ResetCheck {
  const { standing, baseline, clearedUntil = 0 } = check;
  const { remaining, amount, resetMs, grantedAt, round, sequence, isRefused } = stated;
  if (stated.reset !== "window" || stated.isTrusted || now < clearedUntil) return check;
  const [used, isEmpty, isDoubted] = [capacity - remaining, remaining < amount, standing === "doubted"];
  const cleared = { standing: "believed", clearedUntil: now + CLEARED_MS } as const;
  if (standing === "wrong") return isRefused && isEmpty && stated.stopMs >= DISBELIEVED_RESET_MS ? cleared : check;
  if (!isDoubted && raisesDoubt(check, stated)) return checkReset({ standing: "doubted" }, stated, capacity, now);

  if (baseline && grantedAt >= baseline.statedAt) {
    // The store also counts calls that the quota may not, so they can confirm a doubt but not raise one.
    const calls = (isDoubted ? callsSince(baseline, stated) : 1) - Number(isRefused);
    if (baseline.used + calls * amount - used >= NEARLY_FULL * capacity && grantedAt < baseline.until)
      return checkReset(
        isDoubted ? { standing: "wrong" } : { standing, clearedUntil, wasEarly: true },
        stated,
        capacity,
        now,
      );
    if (isDoubted && isRefused && isEmpty) return cleared;
  }
  const isLow = isEmpty || used >= NEARLY_FULL * capacity;
  if (isDoubted ? resetMs <= SHORT_MS : !isLow || resetMs <= USUAL_RESET_MS) return check;
  if (baseline && now < baseline.until && (baseline.isLow || !isLow)) return check;
  const until = grantedAt + (resetMs - RESET_ROUNDING_MS) / 2;
  return { ...check, baseline: { grantedAt, round, sequence, used, isLow, statedAt: now, until } };
}
