import { monotonicNow } from "../../common/clock.js";
import { sleep } from "../../common/sleep.js";
import { describeHold, Events } from "../events.js";
import type { ResolvedCallOptions } from "../options/call-options.js";
import type { Route, Rules } from "../options/rules.js";
import type { Settings } from "../options/settings.js";
import { Call, type KnownHold } from "../queue/call.js";
import { closed } from "../refusals.js";
import { type CallHandler, Scheduler } from "../sync/scheduler.js";
import { Breaker } from "./breaker.js";
import type { Grant } from "./charges.js";
import { LastTries } from "./last-tries.js";
import { NestingDetector } from "./nesting.js";
import { GatePermit, type PermitHost } from "./permit.js";
import { PlainCalls } from "./plain-calls.js";
import { Retries } from "./retries.js";
import { RunningCalls } from "./running-calls.js";
import { asPromise, deliver, follow, type Work } from "./work.js";

/** Takes a call through its life: admission, work, retries and write-back. */
export class Runner implements CallHandler {
  readonly name: string;
  readonly events = new Events();
  readonly scheduler: Scheduler;
  readonly running = new RunningCalls(this.events);
  rules: Rules;
  /** Set once a call has shown that those with no options are plain under the present rules. */
  plainCalls: PlainCalls | undefined;
  private readonly breaker: Breaker | undefined;
  private readonly permitHost: PermitHost;
  private readonly nesting: NestingDetector;
  private readonly defaults: ResolvedCallOptions;
  /** Numbers the calls as they come. A retry keeps its call's number. */
  private lastOrder = 0;
  private isClosed = false;
  private readonly lastTries: LastTries;
  private readonly retries: Retries;

  constructor({ name, store, queue, rules, breaker, callDefaults }: Settings) {
    this.name = name;
    this.rules = rules;
    this.defaults = callDefaults;
    const scheduler = new Scheduler(name, store, queue, this.events, this);
    this.scheduler = scheduler;
    this.lastTries = new LastTries(scheduler.learner);
    this.retries = new Retries((options, work, order) => this.join(options, work, order, true), this.lastTries);
    this.breaker = breaker && new Breaker(name, breaker, (refusal) => scheduler.room.dismissAll(refusal));
    this.nesting = new NestingDetector(name, () => this.fullConcurrencyLimit());
    this.permitHost = {
      gate: name,
      events: this.events,
      running: this.running,
      outbox: scheduler.outbox,
      learner: scheduler.learner,
      breaker: this.breaker,
      sync: () => scheduler.sync(),
      endWork: (permit, hasThrown, outcome) => this.endWork(permit, hasThrown, outcome),
    };
  }

  /** Resolves with the result of `work`, or without any, with the permit. */
  enter(options: ResolvedCallOptions, work: Work | undefined): Promise<unknown> {
    return this.join(options, work, ++this.lastOrder, false);
  }

  setRules(rules: Rules): void {
    this.rules = rules;
    this.plainCalls = undefined;
  }

  start(call: Call, route: Route, grant: Grant, heldBy: KnownHold | undefined): void {
    call.runInAsyncScope(this.startQueued, this, call, route, grant, heldBy);
  }

  refuse(call: Call, error: unknown, heldBy: KnownHold | undefined): void {
    this.breaker?.ignore(call.order);
    if (this.events.emit.refused)
      call.runInAsyncScope(this.announceRefusal, this, call.options, error, waitedMs(call), heldBy);
    call.reject(error);
  }

  /** Refuses every call that waits or is yet to come. */
  close(): void {
    const error = closed(this.name);
    this.isClosed = true;
    this.plainCalls = undefined;
    this.retries.close(error);
    this.scheduler.room.dismissAll(error);
  }

  private join(
    options: ResolvedCallOptions,
    work: Work | undefined,
    order: number,
    isRetry: boolean,
  ): Promise<unknown> {
    let route: Route;
    try {
      if (this.isClosed) throw closed(this.name);
      route = this.rules.routeFor(options);
      if (options.signal?.aborted) throw options.signal.reason;
      this.breaker?.admit(order);
    } catch (error) {
      this.announceRefusal(options, error, 0);
      return Promise.reject(error);
    }
    if (route.hasSlots && !isRetry && this.running.count > 0) this.nesting.noteCall();
    // A retry goes by the queue, so that work that fails at once does not recurse.
    const grant = isRetry || this.scheduler.room.queue.size > 0 ? undefined : this.scheduler.grantNow(route, options);
    if (!grant) return this.enqueue(options, work, route, order, isRetry);
    if (options === this.defaults) this.plainCalls ??= this.preparePlainCalls(route);
    return asPromise(this.begin(new GatePermit(this.permitHost, route, options, work, grant, order, 0)));
  }

  private enqueue(
    options: ResolvedCallOptions,
    work: Work | undefined,
    route: Route,
    order: number,
    isRetry: boolean,
  ): Promise<unknown> {
    return new Promise((resolve, reject) => {
      const now = monotonicNow();
      const call = new Call(options, work, resolve, reject, order, Math.round(now));
      this.scheduler.submit(call, route, isRetry, now);
      if (call.lane) this.events.emit.queued?.({ key: options.key, cost: options.cost, priority: options.priority });
    });
  }

  private startQueued(call: Call, route: Route, grant: Grant, heldBy: KnownHold | undefined): void {
    const waited = heldBy || this.events.emit.started || call.options.retries > 0 ? waitedMs(call) : 0;
    const permit = new GatePermit(
      this.permitHost,
      route,
      call.options,
      call.work,
      grant,
      call.order,
      waited,
      heldBy?.limit,
    );
    call.resolve(grant.delayMs ? this.beginAfter(grant.delayMs, permit, heldBy) : this.begin(permit, heldBy));
  }

  /** Undefined if calls with no options need more than counting when they end. */
  private preparePlainCalls(route: Route): PlainCalls | undefined {
    if (route.isLeased || this.breaker) return undefined;
    const { shortcut, room } = this.scheduler;
    const ask = shortcut?.prepare(route.scopes, this.defaults);
    return ask && new PlainCalls(this.permitHost, route, this.defaults, room.queue, ask);
  }

  private begin(permit: GatePermit, heldBy?: KnownHold): unknown {
    const { work, route } = permit;
    this.running.started(permit.options, work !== undefined, permit.waitedMs, heldBy);
    return work ? follow(route.hasSlots ? this.nesting.watch(work) : work, permit, permit) : permit;
  }

  /** The call counts as running from its grant, since it holds what it was charged. */
  private beginAfter(delayMs: number, permit: GatePermit, heldBy: KnownHold | undefined): unknown {
    const { work, route, options } = permit;
    this.running.started(options, work !== undefined, permit.waitedMs + Math.round(delayMs), heldBy);
    const turn = sleep(delayMs, options.signal).catch((reason) => {
      permit.giveBack();
      if (!work) permit.release();
      throw reason;
    });
    if (!work) return turn.then(() => permit);
    const watched = route.hasSlots ? this.nesting.watch(work) : work;
    return follow(() => turn.then(() => watched(permit)), permit, permit);
  }

  private endWork(permit: GatePermit, hasThrown: boolean, outcome: unknown): unknown {
    const hasUpdates = permit.end(hasThrown, outcome);
    const { route, grant, feedback } = permit;
    if (grant.learned && !hasThrown && !feedback?.throttled && !feedback?.failed) this.lastTries.served(route, grant);
    const result = permit.willRetry ? this.retry(permit, hasThrown, outcome) : undefined;
    // After the retry has its place back, so that the freed slot does not go to a call behind it.
    if (hasUpdates) this.scheduler.sync();
    this.running.workEnded();
    return result ?? this.conclude(permit, hasThrown, outcome);
  }

  private retry(permit: GatePermit, hasThrown: boolean, outcome: unknown): Promise<unknown> {
    return this.retries.after(permit, () => this.conclude(permit, hasThrown, outcome));
  }

  private conclude(permit: GatePermit, hasThrown: boolean, outcome: unknown): unknown {
    if (permit.hasSettlement) return this.deliverOnceStored(permit, hasThrown, outcome);
    const released = permit.route.hasSlots ? this.scheduler.released() : undefined;
    return released ? released.then(() => deliver(hasThrown, outcome)) : deliver(hasThrown, outcome);
  }

  /** The work is done, so its outcome is delivered even if the store has failed. */
  private deliverOnceStored(permit: GatePermit, hasThrown: boolean, outcome: unknown): Promise<unknown> {
    const finish = () => deliver(hasThrown, outcome);
    return (permit.settling?.then(() => this.scheduler.stored()) ?? this.scheduler.stored()).then(finish, finish);
  }

  private fullConcurrencyLimit(): string | undefined {
    const holding = new Set(this.scheduler.room.summary().holds.map(({ limit }) => limit));
    return this.rules.definitions.find(({ kind, name }) => kind === "concurrency" && holding.has(name))?.name;
  }

  private announceRefusal(
    { key, cost, priority }: ResolvedCallOptions,
    error: unknown,
    waitedMs: number,
    heldBy?: KnownHold,
  ): void {
    this.events.emit.refused?.({ key, cost, priority, error, waitedMs, ...describeHold(heldBy) });
  }
}

function waitedMs(call: Call): number {
  return Math.round(monotonicNow()) - call.queuedAt;
}
