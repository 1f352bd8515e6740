// Jitter squeezes calls together, so that a stated limit refuses some at any rate that is not well under it.
// Slow replies hide how long calls take to arrive, but refusals take no work, so their round trips show it.

import { REFUSAL_MS } from "./slow-start.js";

/** One refusal in this many calls is too rare to slow down for. */
export const CALLS_IF_RARE = 300;
/** Round trips that differ by no more than `usualMs` fit in the margin that even spacing keeps. */
const JITTER = { usualMs: 50, mostMs: 250 };
/** Few upstreams count over a shorter time. */
const SHORTEST_WINDOW_MS = 1000;

/** How late a call may arrive, given two refusals' round trips. If both are slow, they most likely took work after all. */
export function jitterShownBy(oneMs: number, otherMs: number): number {
  const isShown = Math.min(oneMs, otherMs) < REFUSAL_MS.far && Math.abs(oneMs - otherMs) > JITTER.usualMs;
  return isShown ? Math.min(Math.max(oneMs, otherMs), JITTER.mostMs) : 0;
}

/** The rate that keeps within a stated one, which has this period, however its calls are squeezed. */
export function safeRateUnder(rate: number, perMs: number, jitterMs: number): number {
  return rate / (1 + jitterMs / Math.max(perMs, SHORTEST_WINDOW_MS));
}
