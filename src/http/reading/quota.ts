import type { Feedback } from "../../gate/types.js";

export type StatedQuota = NonNullable<Feedback["quotas"]>[number];

/** A rolling window that is estimated from two counters takes up to two windows to empty. */
const LONGEST_RESET_IN_WINDOWS = 2;

/**
 * A list of one quota, without the figures that contradict the others, or of none if nothing useful is left.
 * `windowMs` is the length of the quota's window, if its policy states one.
 */
export function quotaOf(
  unit: string,
  limit: number | null,
  remaining: number | null,
  resetMs: number | null = null,
  windowMs: number | null = null,
): StatedQuota[] {
  // Servers write a limit of 0 for a window that they do not enforce.
  if (limit === 0 || (limit === null && remaining === null)) return [];
  const isOverfull = limit !== null && remaining !== null && remaining > limit;
  const outlastsWindow = windowMs && resetMs && resetMs > LONGEST_RESET_IN_WINDOWS * windowMs;
  return [{ unit, limit: isOverfull ? null : limit, remaining, resetMs: outlastsWindow ? windowMs : resetMs }];
}
