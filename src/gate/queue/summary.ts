import { monotonicNow } from "../../common/clock.js";
import type { Call, KnownHold, Lane } from "./call.js";

/** The calls of one process that a limit or a pause holds in one scope. */
export interface HeldCalls {
  scopeId: string;
  /** Undefined for a pause. */
  limit: string | undefined;
  waiting: number;
  /** How long the first of them is sure to be held. */
  remainingMs: number;
}

export interface WaitSummary {
  waiting: number;
  longestWaitMs: number;
  /** In no order. Calls that the store has yet to answer are in none. */
  holds: HeldCalls[];
}

/** A lane outlives its calls, so what last held it may have ended before this call came. */
export function lastHoldOf(call: Call, { heldBy }: Lane): KnownHold | undefined {
  return heldBy && call.queuedAt <= Math.round(heldBy.liftedAt) ? heldBy : undefined;
}

/** Since when others have been taking the room that the call waits for, or Infinity. */
export const overdueFromOf = (call: Call, lane: Lane) => Math.max(call.queuedAt, lane.overdueFrom);

/** Takes time in proportion to the number of keys that have waiting calls. */
export function summarize(lanes: readonly Lane[], holdOf: (lane: Lane) => KnownHold | undefined): WaitSummary {
  const now = monotonicNow();
  const holds = new Map<string, HeldCalls>();
  let [waiting, oldestAt] = [0, now];
  for (const lane of lanes) {
    const [head, tail] = [lane.head as Call, lane.tail as Call];
    waiting += lane.size;
    oldestAt = Math.min(oldestAt, head.queuedAt, tail.queuedAt);
    const hold = holdOf(lane) ?? lastHoldOf(head, lane);
    if (!hold) continue;
    const { scopeId, limit, sureUntil } = hold;
    const id = `${scopeId}\n${limit ?? ""}`;
    const held = holds.get(id) ?? { scopeId, limit, waiting: 0, remainingMs: Math.max(0, sureUntil - now) };
    held.waiting += lane.size;
    holds.set(id, held);
  }
  return { waiting, longestWaitMs: Math.round(now - oldestAt), holds: [...holds.values()] };
}
