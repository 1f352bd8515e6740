import { type Algorithm, excess } from "./algorithm.js";
import type { Limit } from "./limit.js";

/** The upstream's own count of a window, as its replies state it. */
export interface Quota {
  /** The lowest remainder stated in this window. Before any is, what the last window left over. */
  left: number;
  /** What has landed in this window with no reply to account for it. */
  unseen: number;
  /** The part of `unseen` that landed soon enough to have been sent in the last window. It is no probe of this one. */
  late: number;
  /** The earliest reset stated, or 0 until a reply from this window has stated one. */
  resetAt: number;
  /** When this window began. Replies to older calls say nothing about it. */
  since: number;
  /** The longest reset stated: the best guess at a window's length. */
  spanMs: number;
  /** What the replies in this window have accounted for, if any has come. */
  answered?: number;
}

/** What a reply said of a quota, and what its call had been charged there. */
export interface Statement {
  remaining: number;
  resetMs: number;
  amount: number;
}

const PROBE_GROWTH = 3;

/** Takes in a reply's remainder. Replies come out of order, so within a window it only goes down. */
export function observeQuota(state: Quota, { size }: Limit, now: number, stated: Statement, inFlight: number): void {
  const { remaining, resetMs, amount } = stated;
  const isFirst = state.resetAt === 0;
  if (isFirst) {
    // Late calls were sent before this one, so its remainder allows for them.
    state.unseen = excess(state.unseen, state.late);
    state.late = 0;
  }
  // The call that made the quota known was charged nothing.
  state.answered = isFirst ? amount || size - remaining : (state.answered ?? 0) + amount;
  // A reset is rounded up, so the upstream's next window can begin before it. Only then can more be sent than one holds.
  const hasTurned = size > 0 && excess(state.answered + inFlight, size) > 0;
  const isNewWindow = isFirst || (hasTurned && remaining <= state.left);
  state.left = isNewWindow ? remaining : Math.min(state.left, remaining);
  state.resetAt = isNewWindow ? now + resetMs : Math.min(state.resetAt, now + resetMs);
  state.spanMs = Math.max(state.spanMs, resetMs);
}

export const quota: Algorithm<Quota> = {
  create: () => ({ left: 0, unseen: 0, late: 0, resetAt: 0, since: 0, spanMs: 0 }),

  advance(state, _limit, now) {
    if (state.resetAt === 0 || now < state.resetAt) return;
    state.left = Math.max(0, state.left - state.unseen);
    state.unseen = state.late = 0;
    state.since = state.resetAt;
    state.resetAt = 0;
  },

  waitMs({ left, unseen, late, resetAt, since, spanMs }, { size }, now, amount, ahead) {
    if (resetAt > 0) return excess(unseen + ahead + amount, left) === 0 ? 0 : resetAt - now;
    const probed = excess(unseen, late);
    const isSpent = size > 0 && probed > 0 && excess(probed + amount, size) > 0;
    if (isSpent && now < since + spanMs) return since + spanMs - now;
    // Callers that we cannot see may have used the new window already, so probe before trusting it.
    const allowed = Math.max(left - unseen, amount + PROBE_GROWTH * probed);
    const isOver = excess(ahead + amount, allowed) > 0;
    const mayOverdraw = size > 0 && ahead > 0 && now < since + spanMs && excess(unseen + ahead + amount, size) > 0;
    return isOver || mayOverdraw ? Number.POSITIVE_INFINITY : 0;
  },

  charge(state, { travelMs }, now, amount) {
    state.unseen += amount;
    if (state.resetAt === 0 && state.since > 0 && now < state.since + travelMs) state.late += amount;
  },

  refund(state, _limit, _now, amount, chargedAt) {
    if (chargedAt >= state.since) state.unseen = excess(state.unseen, amount);
  },

  used: ({ left, unseen, resetAt }, { size }) => (resetAt > 0 ? size - left + unseen : unseen),

  idleAt: ({ resetAt }, _limit, now) => (resetAt > 0 ? resetAt : now),
};
