// Estimates a quota's period from the resets that replies state.

import { RESET_ROUNDING_MS, type Statement, USUAL_RESET_MS } from "./statement.js";

export interface WindowEstimate {
  /** The length of the window, or the time that the quota takes to refill. */
  periodMs: number;
  /** When the present window ends at the latest. */
  endsAt: number;
  /** The reset of the last call that found the quota unused, if that and all resets since were well under the period. */
  shortResetMs?: number | undefined;
}

/** A reset under this share of the period does not confirm it. */
const CONFIRMING = 0.75;

/** How long a quota takes to refill from empty. Rounding leaves a range, and a belief within it stands. */
export function refillMs({ size, remaining, amount, resetMs, isRefused }: Statement, believedMs: number): number {
  const deficit = size - remaining;
  // Some vendors round large remainders to thousands.
  const grain = size > 5000 && remaining % 1000 === 0 ? 1000 : 1;
  // Whatever the rounding, the call itself is missing. That one reset is exact enough only to mend a gross error.
  const leastDeficit = deficit === 1 && resetMs * size < believedMs / 2 ? 1 : deficit - grain;
  const longest = leastDeficit > 0 && resetMs > 0 ? (resetMs * size) / leastDeficit : Number.POSITIVE_INFINITY;
  // A belief that let a call find the bucket empty gets no benefit of the doubt.
  const roundingMs = isRefused && remaining < amount ? 0 : RESET_ROUNDING_MS;
  const shortest = ((resetMs - roundingMs) * size) / Math.min(size, Math.max(0, deficit) + grain);
  if (believedMs < shortest) return Math.ceil(Math.min(longest, (resetMs * size) / Math.max(grain, deficit)));
  return longest < believedMs * 0.99 ? Math.ceil(longest) : believedMs;
}

/**
 * A window is as long as its longest reset, but a wrong one must not stand for good. A call that finds the quota unused
 * may have come late in a window that follows the clock. So its short reset counts only if the last window ended about
 * then too, or if the same happens twice in a row.
 */
export function measureWindow(
  { periodMs, endsAt, shortResetMs }: WindowEstimate,
  stated: Statement,
  capacity: number,
): Omit<WindowEstimate, "endsAt"> {
  const { size, remaining, amount, grantedAt, latencyMs } = stated;
  // A reset that reads 0 has been rounded down, from a second at most.
  const resetMs = stated.resetMs || 1000;
  // Only a reply from early in a window can show that it is very long.
  const isLonger = stated.resetMs > periodMs && (resetMs <= USUAL_RESET_MS || remaining >= size / 2);
  if (periodMs === 0 || isLonger) return { periodMs: resetMs, shortResetMs: undefined };
  if (resetMs >= Math.min(CONFIRMING * periodMs, periodMs - RESET_ROUNDING_MS))
    return { periodMs, shortResetMs: undefined };
  const endsLaterByMs = grantedAt + latencyMs + resetMs - endsAt;
  const isAnotherWindow = grantedAt >= endsAt || endsLaterByMs < -2 * RESET_ROUNDING_MS;
  if (remaining + amount < capacity || !isAnotherWindow) return { periodMs, shortResetMs };
  if (shortResetMs === undefined && endsLaterByMs >= periodMs / 2) return { periodMs, shortResetMs: resetMs };
  return { periodMs: Math.max(resetMs, shortResetMs ?? 0), shortResetMs: undefined };
}
