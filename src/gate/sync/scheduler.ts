import { Alarm, FOREVER, monotonicNow } from "../../common/clock.js";
import type { HeadgateError } from "../../common/errors.js";
import type { Reply, Shortcut, Store, Update, UsageUpdate } from "../../stores/contract.js";
import type { Events } from "../events.js";
import { Learner } from "../learning/learner.js";
import type { ResolvedCallOptions } from "../options/call-options.js";
import { keyOf } from "../options/keys.js";
import type { Route } from "../options/rules.js";
import type { Call, KnownHold } from "../queue/call.js";
import { overdueFromOf } from "../queue/summary.js";
import { type RoomHost, WaitingRoom } from "../queue/waiting-room.js";
import { closed } from "../refusals.js";
import type { Grant } from "../run/charges.js";
import type { QueueOptions } from "../types.js";
import { Answers } from "./answers.js";
import { groupCalls } from "./asks.js";
import { Lateness } from "./lateness.js";
import { Outbox, type OutboxHost } from "./outbox.js";
import { PendingRequest } from "./pending-request.js";
import { StoreClient, type StoreClientHost } from "./store-client.js";
import { StoreClock } from "./store-clock.js";
import { WakeupThrottle } from "./wakeup-throttle.js";

const SMALLEST_BATCH = 16;
const LARGEST_BATCH = 1024;

export interface CallHandler {
  start(call: Call, route: Route, grant: Grant, heldBy: KnownHold | undefined): void;
  refuse(call: Call, error: unknown, heldBy: KnownHold | undefined): void;
}

/** Talks to the store, one exchange at a time: sends what has happened, asks for the next calls, and starts those granted. */
export class Scheduler implements StoreClientHost, OutboxHost, RoomHost {
  readonly room: WaitingRoom;
  readonly outbox: Outbox;
  readonly learner: Learner;
  readonly client: StoreClient;
  readonly shortcut: Shortcut | undefined;
  isClosed = false;
  readonly clock = new StoreClock();
  private readonly lateness = new Lateness();
  private readonly answers: Answers;
  private readonly isShared: boolean;
  private readonly alarm = new Alarm(() => this.onAlarm());
  private readonly wakeups = new WakeupThrottle((scopeId) => this.reopen(scopeId));
  private pending: PendingRequest | undefined;
  private isExchanging = false;
  private isSyncDue = false;
  private sequence = 0;
  private batchSize = SMALLEST_BATCH;

  constructor(
    private readonly gate: string,
    store: Store,
    queue: Required<QueueOptions>,
    private readonly events: Events,
    private readonly handler: CallHandler,
  ) {
    this.isShared = store.isShared;
    this.room = new WaitingRoom(gate, queue, this);
    this.client = new StoreClient(gate, store, this, events);
    this.shortcut = this.client.session.shortcut;
    this.outbox = new Outbox(this, store.isShared);
    this.learner = new Learner(this.outbox, this.clock, this.room.queue, events);
    this.answers = new Answers(gate, this.room, this.outbox, (call, route, grant) => {
      if (call.options.isRemote) this.learner.sent(route, call.options, grant, monotonicNow());
      if (grant.learned) this.learner.started(route, grant, call.options.cost);
      this.start(call, route, grant);
    });
  }

  /** Grants a call without an exchange, if the store is in this process and has heard all there is to hear. */
  grantNow(route: Route, options: ResolvedCallOptions, overdueFrom = FOREVER): Grant | undefined {
    const { cost, reserve, isRemote } = options;
    if (!this.shortcut || !this.outbox.isEmpty || !this.clock.isSet) return undefined;
    const time = monotonicNow();
    const minTransitMs = isRemote ? this.learner.transit.msFor(route, time, overdueFrom) : undefined;
    const now = this.shortcut.prepare(route.scopes, { cost, reserve, minTransitMs })?.admit(time);
    if (now === undefined) return undefined;
    const grant = { now, wall: now, learned: undefined, minTransitMs };
    if (isRemote) this.learner.sent(route, options, grant, time);
    return grant;
  }

  sendNow(update: UsageUpdate): number | undefined {
    // Updates keep their order, and during an exchange the outbox may not know of the latest grant.
    return this.pending || !this.outbox.isEmpty ? undefined : this.shortcut?.update(update, monotonicNow());
  }

  submit(call: Call, route: Route, isRetry: boolean, now: number): void {
    this.reopenFreed();
    this.room.add(call, route, isRetry, now);
    if (this.outbox.isEmpty && !this.room.queue.first()) this.setAlarm();
    else this.sync();
  }

  /** Sends what is new: at once in memory, and to a shared store when the calls of this tick have gathered. */
  sync(): void {
    if (this.isShared) this.syncSoon();
    else if (!this.isIdle) this.runExchanges();
  }

  syncSoon(): void {
    if (this.isSyncDue) return;
    this.isSyncDue = true;
    // A tick queued from a promise job runs once all promise jobs have, so callers that were just served can rejoin.
    void Promise.resolve().then(this.isShared ? this.syncNextTick : this.syncDue);
  }

  /** Resolves once all that has been written so far is stored. */
  async stored(): Promise<void> {
    if (this.isClosed) return;
    const reply = (this.outbox.isEmpty ? this.pending?.batch : this.outbox.next)?.reply();
    if (reply) this.client.restartWatchdog();
    this.sync();
    await reply;
  }

  /** Resolves once freed slots are stored, so that a process may exit. In an outage they are left to their leases. */
  released(): Promise<void> | undefined {
    if (!this.isShared || this.isClosed || this.room.outage) return undefined;
    const batch = this.outbox.isEmpty ? this.pending?.batch : this.outbox.next;
    this.sync();
    return batch?.sentOrStuck();
  }

  /** Sends what is left, such as the undoing of a grant that was in flight, and lets go of the store. */
  async drain(): Promise<void> {
    while (!this.room.outage && (this.pending || !this.outbox.isEmpty || this.room.abandoned.size > 0)) {
      const reply = this.pending ? this.pending.batch.reply() : this.outbox.next.reply();
      this.sync();
      const [{ status }] = await Promise.allSettled([reply]);
      if (status === "rejected") break;
    }
    this.isClosed = true;
    this.failWaiters(closed(this.gate));
    this.alarm.clear();
    await this.client.close();
  }

  refuse(call: Call, error: unknown, heldBy: KnownHold | undefined): void {
    this.handler.refuse(call, error, heldBy);
  }

  wake(scopeId?: string): void {
    this.wakeups.hear(scopeId);
  }

  /** Asks again about the calls held in a scope, or in any. */
  reopen(scopeId?: string): void {
    this.pending?.woken.push(scopeId);
    this.room.reopen(scopeId);
    this.syncSoon();
  }

  answered(reply: Reply, repeatedAt: number | undefined): void {
    this.apply(reply, repeatedAt);
    this.syncSoon();
  }

  down(error: HeadgateError): void {
    this.room.beginOutage(error);
    this.pending?.batch.markStuck();
    if (!this.outbox.isEmpty) this.outbox.next.markStuck();
  }

  up(): void {
    this.room.outage = undefined;
  }

  giveUp(error: HeadgateError, isDropped: boolean): void {
    this.failWaiters(error);
    this.room.dismissAll(error);
    if (!isDropped) return;
    this.pending = undefined;
    this.learner.proposals.forget();
    this.room.abandoned.clear();
  }

  private failWaiters(error: HeadgateError): void {
    if (!this.outbox.isEmpty) this.outbox.next.fail(error);
    this.pending?.fail(error);
  }

  private get isIdle(): boolean {
    const { outbox, room } = this;
    return outbox.isEmpty && room.queue.size + room.abandoned.size + outbox.freed.size === 0 && !this.alarm.isSet;
  }

  private readonly syncNextTick = () => process.nextTick(this.syncDue);

  private readonly syncDue = () => {
    this.isSyncDue = false;
    this.runExchanges();
  };

  private runExchanges(): void {
    if (this.isExchanging || this.isClosed) return;
    this.isExchanging = true;
    try {
      if (this.pending) {
        if (this.room.queue.size > 0 || (!this.outbox.isEmpty && this.outbox.next.waiters.length > 0))
          this.client.restartWatchdog();
      } else {
        while (this.step());
        this.room.trim();
      }
    } finally {
      this.isExchanging = false;
    }
    if (!this.pending) this.client.stopWatchdog();
    this.setAlarm();
  }

  /** Returns whether there may be more to do at once. */
  private step(): boolean {
    this.reopenFreed();
    if (!this.isShared && this.startFirst()) return true;
    const { queue, abandoned } = this.room;
    if (this.outbox.isEmpty && abandoned.size === 0 && !queue.first()) return false;
    // Calls that still wait there keep their places only if this request asks about them.
    for (const scopeId of abandoned.keys()) this.room.reopen(scopeId);
    const sentAt = monotonicNow();
    // In memory each call is granted just as it starts, so slow work before it cannot make its grant stale.
    const groups =
      queue.size > 0
        ? groupCalls(
            this.room.upcoming(this.isShared ? this.batchSize : 1),
            this.learner.transit,
            this.lateness,
            sentAt,
          )
        : [];
    const { batch, updates } = this.outbox.take();
    this.learner.proposals.send(updates);
    this.leaveAbandoned(updates);
    this.pending = new PendingRequest(++this.sequence, updates, groups, batch, sentAt);
    const { request } = this.pending;
    if (this.isShared) this.client.send(request, sentAt);
    else this.apply(this.client.session.exchange(request) as Reply);
    return !this.isShared;
  }

  private startFirst(): boolean {
    const lane = this.room.queue.first();
    if (!lane?.head || this.room.isPassingHeldCall(lane.head)) return false;
    if (this.room.dismissIfAborted(lane.head)) return true;
    const grant = this.grantNow(lane.route, lane.head.options, overdueFromOf(lane.head, lane));
    if (grant) this.start(lane.head, lane.route, grant);
    return grant !== undefined;
  }

  private start(call: Call, route: Route, grant: Grant): void {
    this.handler.start(call, route, grant, this.room.admit(call));
  }

  private reopenFreed(): void {
    const { freed } = this.outbox;
    if (freed.size === 0 || this.pending) return;
    for (const scopeId of freed) this.room.reopen(scopeId);
    freed.clear();
  }

  private leaveAbandoned(updates: Update[]): void {
    const { abandoned } = this.room;
    if (abandoned.size === 0) return;
    for (const scope of abandoned.values()) updates.push({ op: "leave", scope });
    abandoned.clear();
  }

  private apply(reply: Reply, repeatedAt?: number): void {
    const { groups, batch, sentAt, woken } = this.pending as PendingRequest;
    const receivedAt = monotonicNow();
    const freshUntil = this.clock.observe(reply.now, sentAt, receivedAt, repeatedAt);
    if (this.isShared) {
      // Time that was lost to repeats counts too, since turns pass in it all the same.
      this.lateness.noteRoundTrip(receivedAt - sentAt);
      for (const { hold } of reply.answers) if (hold) hold.askAgainMs = this.lateness.askInMs(hold.askAgainMs);
    }
    this.wakeups.review(reply, receivedAt);
    batch.deliver(reply);
    this.learner.review(reply);
    const decided = this.answers.apply(groups, reply, receivedAt, this.isShared ? freshUntil : FOREVER);
    this.batchSize = Math.min(Math.max(2 * decided, SMALLEST_BATCH), LARGEST_BATCH);
    this.pending = undefined;
    for (const scopeId of woken) this.room.reopen(scopeId);
    if (this.isShared) this.room.trim();
    for (const { scopeId, limit, spent } of reply.low) {
      const { name, unit, size } = limit;
      this.events.emit.budgetLow?.({ key: keyOf(scopeId), name, unit, limit: size, spent });
    }
  }

  private onAlarm(): void {
    this.lateness.noteTimer(monotonicNow() - this.room.nextAt);
    // Asking comes first, so that in memory a wait of exactly maxWait ends in admission.
    this.room.reopenDue(monotonicNow());
    this.sync();
    this.room.dismissDue(monotonicNow());
    this.setAlarm();
  }

  /** While calls wait there is always a timer, which keeps the process alive. */
  private setAlarm(): void {
    const at = this.room.nextAt;
    const isCoveredByClient = this.pending !== undefined && at === Number.POSITIVE_INFINITY;
    if (this.room.queue.size === 0 || isCoveredByClient) this.alarm.clear();
    else this.alarm.set(at);
  }
}
