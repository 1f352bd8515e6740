// Estimates a quota's period from the resets that replies state.

import { RESET_ROUNDING_MS, type Statement, USUAL_RESET_MS } from "./statement.js";

interface Window {
  capacity: number;
  periodMs: number;
  endsAt: number;
}

/** How long a quota takes to refill from empty. Rounding leaves a range, and a belief within it stands. */
export function refillMs({ size, remaining, amount, resetMs, isRefused }: Statement, believedMs: number): number {
  const deficit = size - remaining;
  // Some vendors round large remainders to thousands.
  const grain = size > 5000 && remaining % 1000 === 0 ? 1000 : 1;
  // However the remainder is rounded, the call itself is missing from it.
  const leastDeficit = deficit === 1 ? 1 : deficit - grain;
  const longest = leastDeficit > 0 && resetMs > 0 ? (resetMs * size) / leastDeficit : Number.POSITIVE_INFINITY;
  // A belief that let a call find the bucket empty gets no benefit of the doubt.
  const roundingMs = isRefused && remaining < amount ? 0 : RESET_ROUNDING_MS;
  const shortest = ((resetMs - roundingMs) * size) / Math.min(size, Math.max(0, deficit) + grain);
  if (believedMs < shortest) return Math.ceil(Math.min(longest, (resetMs * size) / Math.max(grain, deficit)));
  return longest < believedMs * 0.99 ? Math.ceil(longest) : believedMs;
}

/** Whether the call found the quota unused, in another window than the one that is expected. */
function opensWindow({ capacity, endsAt }: Window, stated: Statement): boolean {
  const { remaining, amount, grantedAt, resetMs, latencyMs } = stated;
  const endsEarly = grantedAt + latencyMs + resetMs < endsAt - 2 * RESET_ROUNDING_MS;
  return remaining + amount >= capacity && (grantedAt >= endsAt || endsEarly);
}

/** A window is as long as its longest reset. So that a wrong one does not stand for good, a call that opens a window measures it anew. */
export function windowMs(window: Window, stated: Statement): number {
  const { size, remaining, resetMs } = stated;
  const { periodMs } = window;
  // Only a reply from early in a window can show that it is very long.
  const isLonger = resetMs > periodMs && (resetMs <= USUAL_RESET_MS || remaining >= size / 2);
  const isShorter = resetMs < periodMs - RESET_ROUNDING_MS && opensWindow(window, stated);
  // A reset that reads 0 has been rounded down, from a second at most.
  return periodMs === 0 || isLonger || isShorter ? resetMs || 1000 : periodMs;
}
