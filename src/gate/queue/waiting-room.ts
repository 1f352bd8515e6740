import { debuglog } from "node:util";
import { AbortWatch } from "../../common/aborts.js";
import { monotonicNow } from "../../common/clock.js";
import { type Hold, type Scope, WHOLE_GATE } from "../../stores/contract.js";
import { isSameCost } from "../options/cost.js";
import { LONGEST_PAUSE_MS } from "../options/feedback.js";
import { keyOf, showKey } from "../options/keys.js";
import type { Route } from "../options/rules.js";
import { describeHolder, outOfMemory, pauseTooLong, queueFull, waitTooLong } from "../refusals.js";
import type { QueueOptions } from "../types.js";
import { type Block, Blocks, isBehind } from "./blocks.js";
import type { Call, KnownHold, Lane } from "./call.js";
import { Deadlines } from "./deadlines.js";
import { Overflow } from "./overflow.js";
import { callsOf, goesFirst, Queue } from "./queue.js";
import { lastHoldOf, summarize, type WaitSummary } from "./summary.js";

const debug = debuglog("headgate");

// Sums of times carry floating-point dust, which must not make a wait of exactly maxWait too long.
const DUST_MS = 1e-3;
/** Two replies may differ by this much on when the same hold ends, since they take different times to arrive. */
const SAME_HOLD_MS = 50;

export interface RoomHost {
  /** Rejects a call that has left the room. */
  refuse(call: Call, error: unknown, heldBy: KnownHold | undefined): void;
  /** Says that there may be something new to ask the store, once the code that is running has finished. */
  syncSoon(): void;
}

/** The calls that wait, what is known to hold them, and every way that they leave without running. */
export class WaitingRoom {
  readonly queue: Queue;
  /** Scopes where this worker may have a place in line for a call that has left. */
  readonly abandoned = new Map<string, Scope>();
  /** Set while the store is out of reach: every call is then held. */
  outage: Error | undefined;
  private readonly blocks = new Blocks();
  private readonly deadlines = new Deadlines();
  private readonly aborts = new AbortWatch<Call>((call, reason) => this.dismiss(call, reason));
  private readonly overflow: Overflow;
  private memoryRefusal: Error | undefined;

  constructor(
    private readonly gate: string,
    private readonly options: Required<QueueOptions>,
    private readonly host: RoomHost,
  ) {
    this.queue = new Queue(options.order === "lifo", (lane) => this.holderOf(lane));
    this.overflow = new Overflow(this.queue, options, {
      isHeld: (lane) => this.blocks.holding(lane) !== undefined,
      isAllHeld: () => this.outage !== undefined || this.queue.first() === undefined,
      drop: (call) => this.drop(call),
      dropForMemory: (call) => this.dropForMemory(call),
    });
  }

  /** When a block ends or a call gives up next. */
  get nextAt(): number {
    return Math.min(this.blocks.nextAt, this.deadlines.nextAt);
  }

  summary(): WaitSummary {
    return summarize(this.queue.allLanes(), (lane) => this.blocks.holding(lane)?.hold);
  }

  /** The next calls to ask the store about, at most `count`, with the held ones that they go past. */
  upcoming(count: number): Call[] {
    if (this.blocks.isEmpty) return this.queue.upcoming(count);
    const calls = this.queue.upcoming(count);
    const passed = new Set(calls.flatMap((call) => this.blocks.passedBy(call)));
    return [...passed, ...calls].sort((a, b) => b.options.priority - a.options.priority);
  }

  isPassingHeldCall(call: Call): boolean {
    return !this.blocks.isEmpty && this.blocks.passedBy(call).length > 0;
  }

  add(call: Call, route: Route, isRetry: boolean, now: number): void {
    const { signal, maxWaitMs } = call.options;
    const lane = this.queue.add(call, route, isRetry && !call.options.losesPlace);
    if (lane.route !== route) this.reroute(lane, route);
    if (lane.head === call && (isRetry || lane.size > 1)) this.reconsider(lane);
    if (signal) this.aborts.add(signal, call);
    if (maxWaitMs < Number.POSITIVE_INFINITY) this.deadlines.add(call, route.scopes, now);
    const block = this.blocks.holding(lane);
    if (this.outage && maxWaitMs === 0) this.dismiss(call, this.outage);
    else if (block && call.deadline && call.deadline.at < block.hold.sureUntil - DUST_MS) this.giveUp(call, block, now);
    else this.overflow.add(call, isRetry);
    if (block && debug.enabled && call.lane)
      debug("%s: a call queues behind %s", this.gate, describeHolder(block.hold.limit));
  }

  /** Takes out a call that is about to start. Returns what last held it. */
  admit(call: Call): KnownHold | undefined {
    const lane = call.lane as Lane;
    this.remove(call, true);
    if (!this.blocks.isEmpty) this.reopenBlockedBy(call, lane);
    return lastHoldOf(call, lane);
  }

  /** Takes out a call and rejects it. `heldBy` is for a call that is turned away before its lane has been held. */
  dismiss(call: Call, error: unknown, heldBy?: KnownHold): void {
    const { lane } = call;
    if (!lane) return;
    this.evict(call, lane);
    this.host.refuse(call, error, heldBy ?? lastHoldOf(call, lane));
  }

  /** All leave before any is told, since a listener that uses the gate could start those that are left. */
  dismissAll(error: unknown): void {
    const calls = this.queue.allLanes().flatMap(callsOf);
    const lanes = calls.map(({ lane }) => lane as Lane);
    for (const call of calls) this.evict(call, call.lane as Lane);
    for (const [index, call] of calls.entries()) this.host.refuse(call, error, lastHoldOf(call, lanes[index] as Lane));
  }

  /** A signal's other listeners may run first, and make room for a call that it has aborted. */
  dismissIfAborted(call: Call): boolean {
    const { signal } = call.options;
    if (!signal?.aborted) return false;
    this.dismiss(call, signal.reason);
    return true;
  }

  /** Rejects those of the calls that would give up within a wait that is certain. */
  dismissIfWaitTooLong(calls: Call[], { scopeId, limit }: Hold, waitMs: number, now: number): void {
    const heldBy = { scopeId, limit, sureUntil: now + waitMs, liftedAt: now };
    // No refusal pauses for longer, so a longer pause is an operator's, who means calls to wait.
    const pauseMs = limit === undefined && waitMs <= LONGEST_PAUSE_MS ? waitMs : 0;
    for (const call of calls) {
      const { maxWaitMs, maxPauseMs } = call.options;
      if (pauseMs > maxPauseMs) this.dismiss(call, pauseTooLong(this.gate, maxPauseMs, pauseMs), heldBy);
      else if (call.deadline && call.deadline.at < now + waitMs - DUST_MS)
        this.dismiss(call, waitTooLong(this.gate, maxWaitMs, { limit, waitMs }), heldBy);
    }
  }

  /** Records the store's answer that `calls`, which are alike and first in their lane, must wait. */
  hold(calls: Call[], route: Route, hold: Hold, now: number): void {
    const { scopeId, limit, waitMs } = hold;
    this.dismissIfWaitTooLong(calls, hold, waitMs, now);
    const call = calls.find(({ lane }) => lane);
    const ticketScopes = route.scopes.findIndex(({ id }) => id === scopeId) + 1;
    if (!call?.lane) {
      if (calls[0]?.options.maxWaitMs !== 0) this.abandon(route, ticketScopes);
      return;
    }
    call.lane.ticketScopes = ticketScopes;
    const sureUntil = now + hold.scopeWaitMs;
    const known = { scopeId, limit, sureUntil, liftedAt: Number.POSITIVE_INFINITY };
    const block = { call, unit: hold.unit, hold: known, since: now, at: now + hold.askAgainMs, heapIndex: 0 };
    const isRepeat = this.blocks
      .in(scopeId)
      .some((old) => old.call === call && old.hold.sureUntil > sureUntil - SAME_HOLD_MS);
    this.blocks.add(block);
    if (debug.enabled) {
      const where = scopeId === WHOLE_GATE ? "" : ` of the key ${showKey(keyOf(scopeId))}`;
      debug(
        "%s: %s%s holds a call for %s",
        this.gate,
        describeHolder(limit),
        where,
        waitMs > 0 ? `${Math.ceil(waitMs)} ms` : "now",
      );
    }
    if (this.blocks.holding(call.lane) === block) this.reconsider(call.lane);
    if (isRepeat || !this.blocks.in(scopeId).includes(block)) return;
    for (const late of this.deadlines.before(scopeId, sureUntil - DUST_MS)) {
      if (isBehind(late, block)) this.giveUp(late, block, now);
    }
  }

  /** Makes the calls held in a scope, or in any, worth asking about again. */
  reopen(scopeId?: string): void {
    for (const id of scopeId === undefined ? this.blocks.all().map(({ hold }) => hold.scopeId) : [scopeId]) {
      const lifted = this.blocks.in(id);
      this.blocks.delete(id);
      this.queue.unpark(id);
      // A call that was held here has its place in the narrower scopes, before any that they have held since.
      for (const { call } of lifted) for (const scope of this.blocks.narrowerHolding(call, id)) this.reopen(scope.id);
    }
  }

  reopenDue(now: number): void {
    for (let block = this.blocks.firstDue(now + DUST_MS); block; block = this.blocks.firstDue(now + DUST_MS))
      this.reopen(block.hold.scopeId);
  }

  dismissDue(now: number): void {
    for (let call = this.deadlines.firstDue(now + DUST_MS); call; call = this.deadlines.firstDue(now + DUST_MS)) {
      this.giveUp(call, this.blocks.holding(call.lane as Lane), now);
    }
  }

  /** Enforces the queue's limit on the calls past it that have turned out to wait. */
  trim(): void {
    this.overflow.review();
  }

  /** The store cannot answer, so calls that will not wait cannot stay for it. */
  beginOutage(error: Error): void {
    this.outage = error;
    for (const call of this.deadlines.before(WHOLE_GATE, -Number.MAX_VALUE)) this.dismiss(call, error);
    this.trim();
  }

  /** Gives a lane the sizes that now apply to its key. */
  reroute(lane: Lane, route: Route): void {
    const before = lane.route.applied;
    const isSame =
      route.scopes.length === lane.route.scopes.length &&
      route.applied.length === before.length &&
      route.applied.every(({ limit, definition }, index) => {
        const old = before[index];
        return old?.definition === definition && old.limit.size === limit.size && old.limit.burst === limit.burst;
      });
    if (isSame) return;
    lane.route = route;
    for (const { id } of route.scopes) if (id !== WHOLE_GATE) this.reopen(id);
  }

  private holderOf(lane: Lane): string | undefined {
    if (this.blocks.isEmpty) return undefined;
    const block = this.blocks.holding(lane);
    if (!block) for (const { id } of this.blocks.overtaking(lane)) this.reopen(id);
    return block?.hold.scopeId;
  }

  private evict(call: Call, lane: Lane): void {
    const wasFirst = lane.head === call;
    this.remove(call, false);
    if (this.reopenBlockedBy(call, lane) || wasFirst) this.abandon(lane.route, lane.ticketScopes);
    this.host.syncSoon();
  }

  /** Returns whether the call, which has left, was at the front of any block. */
  private reopenBlockedBy(call: Call, { route }: Lane): boolean {
    const blocked = route.scopes.filter(({ id }) => this.blocks.in(id).some((block) => block.call === call));
    for (const { id } of blocked) this.reopen(id);
    return blocked.length > 0;
  }

  private remove(call: Call, isServed: boolean): void {
    const { signal } = call.options;
    this.queue.remove(call, isServed);
    if (signal) this.aborts.delete(signal, call);
    this.deadlines.remove(call);
    this.overflow.remove(call);
  }

  /** A call that has gone in front of a held one may fit where that one did not. */
  private reconsider(lane: Lane): void {
    const block = this.blocks.holding(lane);
    const held = block?.call.lane;
    if (!held || (held !== lane && !goesFirst(lane, held))) return;
    if (!isSameCost(block.call.options.cost, (lane.head as Call).options.cost)) this.reopen(block.hold.scopeId);
  }

  private abandon({ scopes }: Route, count: number): void {
    for (const scope of scopes.slice(0, count)) this.abandoned.set(scope.id, scope);
  }

  private giveUp(call: Call, block: Block | undefined, now: number): void {
    this.dismiss(
      call,
      waitTooLong(
        this.gate,
        call.options.maxWaitMs,
        block && { limit: block.hold.limit, waitMs: block.hold.sureUntil - now },
      ),
      block?.hold,
    );
  }

  /** With one error for all, since callers who keep theirs would fill what memory is left with stack traces. */
  private dropForMemory(call: Call): void {
    this.memoryRefusal ??= outOfMemory(this.gate);
    this.dismiss(call, this.memoryRefusal);
  }

  private drop(call: Call): void {
    const block = call.lane && this.blocks.holding(call.lane);
    const heldBy = block && { limit: block.hold.limit, waitMs: block.hold.sureUntil - monotonicNow() };
    this.dismiss(call, queueFull(this.gate, this.options.limit, heldBy), block?.hold);
  }
}
