import { monotonicNow } from "../../common/clock.js";
import { earliestFirst, type Timed } from "../../common/heap.js";
import { SteadyMap } from "../../common/steady-map.js";
import { counts, isCommonUnit, PER_CALL } from "../../limits/limit.js";
import type { Scope } from "../../stores/contract.js";
import type { Call, KnownHold, Lane } from "./call.js";
import { goesFirst } from "./queue.js";

/** A held call, which holds the calls behind it that cost something of `unit`. `at` is when to ask again. */
export interface Block extends Timed {
  call: Call;
  unit: string;
  hold: KnownHold;
  /** When it was added. */
  since: number;
}

const SHORT_WAIT_MS = 3000;
const NONE: readonly Block[] = [];

/** A call of higher priority than the held one is not behind it, and nor is one that costs nothing of its unit. */
export function isBehind({ options }: Call, block: Block): boolean {
  return options.priority <= block.call.options.priority && counts(options.cost, block.unit);
}

/**
 * Whether the held call got in front of the lane while something else held that. The store must then hear of the lane
 * again, or calls that cost other units would take its room in one scope each time that it waited in another.
 */
function hasOvertaken({ call, unit, hold, since }: Block, lane: Lane): boolean {
  const [held, { heldBy }] = [call.lane, lane];
  if (!held || !heldBy || heldBy === hold || heldBy.liftedAt <= since || !goesFirst(lane, held)) return false;
  return held.units !== lane.units || (!isCommonUnit(unit) && held.route.id !== lane.route.id);
}

/** Short waits for a rate limit, one after another, show that others are taking its room. Any other hold may stop every worker. */
function overdueAfter({ unit, hold, since }: Block, overdueFrom: number): number {
  const waitMs = hold.sureUntil - since;
  const isShortWait = unit !== PER_CALL && waitMs > 0 && waitMs < SHORT_WAIT_MS;
  return isShortWait ? Math.min(overdueFrom, hold.sureUntil) : Number.POSITIVE_INFINITY;
}

/** What is known to hold calls in each scope, and so what is not worth asking the store about for now. */
export class Blocks {
  private readonly byScope = new SteadyMap<Block[]>();
  private readonly byTime = earliestFirst<Block>();

  get isEmpty(): boolean {
    return this.byScope.size === 0;
  }

  get nextAt(): number {
    return this.byTime.peek()?.at ?? Number.POSITIVE_INFINITY;
  }

  in(scopeId: string): readonly Block[] {
    return this.byScope.get(scopeId) ?? NONE;
  }

  all(): Block[] {
    return this.byScope.values().flat();
  }

  /** Replaces any earlier block of the same call, and the blocks that it makes needless. */
  add(block: Block): void {
    const { call, unit } = block;
    const { scopeId } = block.hold;
    const isReplaced = (other: Block) =>
      other.call === call ||
      (isBehind(other.call, block) && (other.unit === unit || other.call.options.priority < call.options.priority));
    const known = this.in(scopeId);
    const first = known.findIndex(isReplaced);
    for (const other of known) if (isReplaced(other)) this.lift(other);
    const kept = known.filter((other) => !isReplaced(other));
    kept.splice(first < 0 ? kept.length : first, 0, block);
    block.since = monotonicNow();
    this.byScope.set(scopeId, kept);
    this.byTime.push(block);
  }

  delete(scopeId: string): void {
    for (const block of this.in(scopeId)) this.lift(block);
    this.byScope.delete(scopeId);
  }

  firstDue(now: number): Block | undefined {
    return this.nextAt <= now ? this.byTime.peek() : undefined;
  }

  /** The narrowest block that the lane is behind. The lane takes note of its hold. */
  holding(lane: Lane): Block | undefined {
    if (this.isEmpty) return undefined;
    for (const { id } of lane.route.scopes) {
      for (const block of this.in(id)) {
        if (!isBehind(lane.head as Call, block) || hasOvertaken(block, lane)) continue;
        lane.overdueFrom = overdueAfter(block, lane.overdueFrom);
        lane.heldBy = block.hold;
        return block;
      }
    }
    return undefined;
  }

  /** For a lane that no block holds, the scopes of those that have overtaken it. */
  overtaking(lane: Lane): readonly Scope[] {
    return lane.route.scopes.filter(({ id }) => this.in(id).some((block) => isBehind(lane.head as Call, block)));
  }

  /** The call's scopes, of those narrower than this one, in which it is behind a block. */
  narrowerHolding(call: Call, scopeId: string): readonly Scope[] {
    const scopes = call.lane?.route.scopes ?? [];
    const narrower = scopes.slice(
      0,
      Math.max(
        0,
        scopes.findIndex(({ id }) => id === scopeId),
      ),
    );
    return narrower.filter(({ id }) => this.in(id).some((block) => isBehind(call, block)));
  }

  /** The held calls that one which is behind no block goes past, for the store to keep them room. */
  passedBy({ lane, options }: Call): Call[] {
    if (this.isEmpty) return [];
    const held = (lane as Lane).route.scopes.flatMap(({ id }) => this.in(id).map(({ call }) => call));
    return held.filter((call) => call.options.priority >= options.priority);
  }

  private lift(block: Block): void {
    this.byTime.remove(block);
    block.hold.liftedAt = monotonicNow();
  }
}
