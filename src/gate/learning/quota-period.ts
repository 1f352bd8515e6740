// Estimates the length of a quota's window: it is the longest reset that no later reply has contradicted.

import { USUAL_WINDOW_MS, WAIT_ROUNDING_MS } from "./backoff.js";
import { RESET_ROUNDING_MS, type Statement, USUAL_RESET_MS } from "./statement.js";

export interface LongestReset {
  /** The estimate, and what it falls back to if the claim proves wrong. */
  ms: number;
  fallbackMs: number;
  /** The latest reset to outdo the estimate, and when its call was granted. */
  claimMs: number;
  claimedAt: number;
  /** Until then a full quota contradicts nothing, since a bucket states a short reset whenever it is full. */
  keptUntil: number;
}

const KEPT_MS = 3_600_000;
/** Most windows of more than a few seconds are a multiple of this. */
const ROUND_WINDOW_MS = 5000;

/** How long after the claimed window's end the statement's own window ends, at the latest. */
function endsLaterByMs({ claimMs, claimedAt }: LongestReset, { grantedAt, latencyMs, resetMs }: Statement): number {
  return grantedAt + latencyMs + resetMs - (claimedAt + claimMs);
}

/**
 * Whether a call that found the quota full shows a much shorter window. It may have come late in one that follows the
 * clock, so its reset counts only straight after the claimed window, or if it agrees with the estimate before.
 */
function opensShorterWindow(known: LongestReset, stated: Statement): boolean {
  const { fallbackMs, claimMs, claimedAt, keptUntil } = known;
  if (stated.grantedAt < Math.max(claimedAt + claimMs, keptUntil)) return false;
  const longestMs = stated.resetMs <= fallbackMs ? stated.resetMs : endsLaterByMs(known, stated);
  return longestMs < Math.min(claimMs / 2, claimMs - RESET_ROUNDING_MS);
}

/** Returns the same estimate if the statement brings nothing new. */
export function afterReset(known: LongestReset | undefined, stated: Statement, capacity: number): LongestReset {
  const { size, remaining, amount, resetMs, grantedAt, isRefused } = stated;
  // A reset that reads 0 has been rounded down, from a second at most.
  const claim = { claimMs: resetMs || 1000, claimedAt: grantedAt };
  if (!known) return { ...claim, ms: claim.claimMs, fallbackMs: 0, keptUntil: 0 };
  const { ms, fallbackMs, claimMs, claimedAt } = known;
  const withdrawnMs = Math.max(fallbackMs, claim.claimMs);
  if (grantedAt >= claimedAt && endsLaterByMs(known, stated) < -RESET_ROUNDING_MS)
    return { ...known, ...claim, ms: withdrawnMs };
  if (remaining + amount >= capacity && opensShorterWindow(known, stated))
    return { ...known, ...claim, ms: withdrawnMs, keptUntil: grantedAt + KEPT_MS };
  // A refusal may state the end of a ban, and only a reply from early in a window can show that it is very long.
  if (resetMs <= ms || isRefused || (resetMs > USUAL_RESET_MS && remaining < size / 2)) return known;
  if (grantedAt < claimedAt + claimMs + RESET_ROUNDING_MS) return { ...known, ...claim, ms: resetMs };
  // Once an estimate has outlasted its own window, it takes two replies to lengthen it by much.
  return { ...known, ...claim, ms: resetMs > ms + WAIT_ROUNDING_MS ? ms : resetMs, fallbackMs: ms };
}

/** A reset that is a time of day makes a window look up to a second longer, and few windows last 6, 11 or 31 s. */
export function likelyPeriodMs(statedMs: number): number {
  const overMs = statedMs % ROUND_WINDOW_MS;
  const isRounded = overMs <= WAIT_ROUNDING_MS && statedMs > ROUND_WINDOW_MS && statedMs < USUAL_WINDOW_MS;
  return isRounded ? statedMs - overMs : statedMs;
}
