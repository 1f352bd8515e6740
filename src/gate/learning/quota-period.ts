// Estimates a quota's period from the resets that replies state.

import { USUAL_WINDOW_MS, WAIT_ROUNDING_MS } from "./backoff.js";
import { RESET_ROUNDING_MS, SHORT_MS, type Statement, USUAL_RESET_MS } from "./statement.js";

export interface WindowEstimate {
  /** The length of the window, or the time that the quota takes to refill. */
  periodMs: number;
  /** When the period, or the way in which it is followed, last changed. */
  since: number;
  /** When the present window ends at the latest. */
  endsAt: number;
  /** A call has found the quota unused with a short reset, and no reset since has confirmed the period. */
  isUnconfirmed: boolean;
  /** One reply has stated a much longer reset, which lasts until this time. */
  outlierUntil: number;
  /** It is not shortened again before this, since a bucket states a short reset whenever it is full. */
  keptUntil: number;
}

/** A reset under this share of the period does not confirm it. */
const CONFIRMING = 0.75;
const KEPT_MS = 3_600_000;
/** Most windows of more than a few seconds are a multiple of this. */
const ROUND_WINDOW_MS = 5000;

/** How long a quota takes to refill from empty. Rounding leaves a range, and a belief within it stands. */
export function refillMs(stated: Statement, knownMs: number): number {
  const { size, remaining, amount, resetMs, latencyMs, isRefused } = stated;
  const believedMs = knownMs || USUAL_WINDOW_MS;
  const deficit = size - remaining;
  // Some vendors round large remainders to thousands. Whatever the rounding, the call itself is missing.
  const grain = size > 5000 && remaining % 1000 === 0 ? 1000 : 1;
  const leastDeficit = deficit === 1 ? 1 : deficit - grain;
  const longestFor = (ms: number) =>
    leastDeficit > 0 && resetMs > 0 ? (ms * size) / leastDeficit : Number.POSITIVE_INFINITY;
  // A time of day has come nearer while the reply was on its way, which must not take a belief below the usual period.
  const mayBeUsual = Math.min(believedMs, longestFor(resetMs + latencyMs + WAIT_ROUNDING_MS)) >= USUAL_WINDOW_MS;
  const longest = Math.max(longestFor(resetMs), mayBeUsual ? USUAL_WINDOW_MS : 0);
  // A belief that let a call find the bucket empty gets no benefit of the doubt.
  const roundingMs = isRefused && remaining < amount ? 0 : RESET_ROUNDING_MS;
  const shortest = ((resetMs - roundingMs) * size) / Math.min(size, Math.max(0, deficit) + grain);
  if (believedMs < shortest) return Math.ceil(Math.min(longest, (resetMs * size) / Math.max(grain, deficit)));
  return longest < believedMs * 0.99 ? Math.ceil(longest) : believedMs;
}

/**
 * A window is as long as its longest reset, but a wrong one must not stand for good. A call that finds the quota unused
 * may have come late in a window that follows the clock, so its short reset counts only if the last window ended about then too.
 * Returns what changes, if anything does.
 */
export function measureWindow(
  known: WindowEstimate,
  stated: Statement,
  capacity: number,
): Partial<WindowEstimate> | undefined {
  const { periodMs, since, endsAt, isUnconfirmed, outlierUntil, keptUntil } = known;
  const { size, remaining, amount, grantedAt, latencyMs, isRefused } = stated;
  // A reset that reads 0 has been rounded down, from a second at most.
  const resetMs = stated.resetMs || 1000;
  const measured = { periodMs: resetMs, isUnconfirmed: false };
  if (periodMs === 0) return measured;
  // Only a reply from early in a window can show that it is very long, and a refusal may state the end of a ban.
  if (stated.resetMs > periodMs && !isRefused && (resetMs <= USUAL_RESET_MS || remaining >= size / 2)) {
    // Once a period has outlasted its own window, it takes two replies to lengthen it by much.
    const isSettled = grantedAt > since + periodMs + RESET_ROUNDING_MS;
    const isOutlier = isSettled && resetMs > periodMs + WAIT_ROUNDING_MS && grantedAt >= outlierUntil;
    return isOutlier ? { outlierUntil: grantedAt + resetMs } : measured;
  }
  if (resetMs >= Math.min(CONFIRMING * periodMs, periodMs - RESET_ROUNDING_MS))
    return isUnconfirmed ? { isUnconfirmed: false } : undefined;
  const endsLaterByMs = grantedAt + latencyMs + resetMs - endsAt;
  const isAnotherWindow = grantedAt >= endsAt || endsLaterByMs < -2 * RESET_ROUNDING_MS;
  if (remaining + amount < capacity || !isAnotherWindow || grantedAt < Math.max(since, keptUntil)) return undefined;
  if (endsLaterByMs < periodMs / 2) return { ...measured, keptUntil: grantedAt + KEPT_MS };
  // A doubt gives up the rate, and a batch behind slow replies can then overdraw, so it takes a very short reset.
  return isUnconfirmed || resetMs > SHORT_MS ? undefined : { isUnconfirmed: true };
}

/** A reset that is a time of day makes a window look up to a second longer, and few windows last 6, 11 or 31 s. */
export function likelyRoundingMs(periodMs: number): number {
  const overMs = periodMs % ROUND_WINDOW_MS;
  return overMs <= WAIT_ROUNDING_MS && periodMs > ROUND_WINDOW_MS && periodMs < USUAL_WINDOW_MS ? overMs : 0;
}
