// Checks resets that may be too long every time, as when a vendor states them in milliseconds or in another time zone.
// A quota that comes back long before its reset raises a doubt. Calls then wait only a second for it, which settles that.

import {
  callsSince,
  isOverdraft,
  NEARLY_FULL,
  type Place,
  placeAt,
  RESET_ROUNDING_MS,
  SHORT_MS,
  type Statement,
  USUAL_RESET_MS,
} from "./statement.js";

export interface ResetCheck {
  standing: "believed" | "doubted" | "wrong";
  /** The quota is low once calls from here have taken `spare`. If its reset is true, not even a bucket fills up before `until`. */
  baseline?: Place & { spare: number; until: number };
  /** The quota has once come back early. */
  wasEarly?: boolean;
  /** No doubt is raised before this, since the last was unfounded. */
  clearedUntil?: number;
}

/** A reset that is not believed is taken to be this long at most. */
export const DISBELIEVED_RESET_MS = 1000;
const CLEARED_MS = 300_000;

/** Under a mere doubt the count goes on, and only the wait for an empty quota is cut short. */
export function heededMs({ standing }: ResetCheck, resetMs: number, isEmpty: boolean): number {
  const isCut = standing === "wrong" || (standing === "doubted" && isEmpty);
  return isCut ? Math.min(resetMs, DISBELIEVED_RESET_MS) : resetMs;
}

const isNearlyFull = ({ size, remaining, amount, isRefused }: Statement) =>
  !isRefused && remaining + amount >= NEARLY_FULL * size;

/** Returns the same check if the statement brings nothing new. */
export function checkReset(check: ResetCheck, stated: Statement, now: number): ResetCheck {
  const { standing, baseline, wasEarly, clearedUntil = 0 } = check;
  const { size, remaining, amount, resetMs, grantedAt } = stated;
  if (stated.reset !== "window" || size === 0 || stated.isTrusted || now < clearedUntil) return check;
  if (standing !== "believed" && isOverdraft(stated) && stated.stopMs >= DISBELIEVED_RESET_MS)
    return { standing: "believed", clearedUntil: now + CLEARED_MS };
  if (standing === "wrong") return check;

  const shouldBeLow =
    baseline !== undefined &&
    grantedAt >= baseline.grantedAt &&
    callsSince(baseline, stated) * amount >= baseline.spare;
  const isEarly = shouldBeLow && grantedAt < baseline.until && isNearlyFull(stated);
  const isDoubted = standing === "doubted";
  if (isDoubted && isEarly) return { standing: "wrong" };
  // Resets that are short again leave nothing to doubt.
  if (isDoubted && resetMs <= SHORT_MS) return { standing: "believed", clearedUntil };
  const isDisputed = stated.isOwnPerSecond && clearedUntil === 0;
  // A vendor that always states its whole window is early all the time, and a usual window of that does little harm.
  const isLong = resetMs > (isDoubted || isDisputed ? SHORT_MS : USUAL_RESET_MS);
  if (!isDoubted && isLong && (isDisputed || wasEarly || isEarly))
    return checkReset({ standing: "doubted" }, stated, now);
  if (isEarly) return { standing, clearedUntil, wasEarly: true };
  // Some calls take nothing of a quota, so counting them may settle a doubt, but not raise one.
  const isTelling = isDoubted || remaining <= (1 - NEARLY_FULL) * size;
  if (!isLong || !isTelling || (baseline && now < baseline.until)) return check;
  const [spare, until] = [isDoubted ? remaining : 0, grantedAt + (resetMs - RESET_ROUNDING_MS) / 2];
  return { ...check, baseline: { ...placeAt(stated, now), spare, until } };
}
