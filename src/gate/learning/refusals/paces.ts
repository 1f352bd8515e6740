// The two learned limits that space calls evenly: one at a stated rate, and one at the rate that the search has found.

import type { Limit } from "../../../limits/limit.js";
import type { Draft } from "../draft.js";

export const SPACING = "learned spacing";
export const SEARCHED_RATE = "learned rate";

export const isSpacing = ({ name }: Limit) => name.startsWith(SPACING);
export const isSearchedRate = ({ name }: Limit) => name.startsWith(SEARCHED_RATE);

/** Stores keep usage by name, so a pace that moves to another unit takes another name. */
export function imposePace(draft: Draft, limit: Limit, usualUnit: string, forMs: number): void {
  const name = limit.unit === usualUnit ? limit.name : `${limit.name} in ${limit.unit}`;
  draft.lift((one) => one.name.startsWith(limit.name) && one.name !== name);
  draft.impose({ ...limit, name }, forMs);
}
