import { monotonicNow } from "../common/clock.js";
import type { Breaker } from "./breaker.js";
import { Call } from "./call.js";
import { Events } from "./events.js";
import { GatePermit } from "./permit.js";
import { PlainCalls } from "./plain-calls.js";
import type { Grant } from "./receipt.js";
import { closed } from "./refusals.js";
import { Retries } from "./retries.js";
import type { Route, Rules } from "./rules.js";
import { type CallHandler, Scheduler } from "./scheduler.js";
import type { Settings } from "./settings.js";
import type { Terms } from "./terms.js";
import { asPromise, deliver, follow, type Work } from "./work.js";

/** Takes a call through its life: admission, work, retries and write-back. */
export class Runner implements CallHandler {
  readonly name: string;
  readonly events = new Events();
  readonly scheduler: Scheduler;
  readonly breaker: Breaker | undefined;
  rules: Rules;
  /** Set once a call has shown that those with no options are plain under the present rules. */
  plainCalls: PlainCalls | undefined;
  /** Permits that are out, and how many of those are in the hands of `run`. */
  running = 0;
  working = 0;
  /** Set while closing, to hear of each call that ends. */
  onEnd: (() => void) | undefined;
  /** Settlements that are still being worked out. */
  readonly settlements = new Set<Promise<void>>();
  private readonly defaults: Terms;
  private orders = 0;
  private isClosed = false;
  private readonly retries = new Retries((terms, work, order) => this.join(terms, work, order, true));

  constructor({ name, store, queue, rules, breaker, terms }: Settings) {
    this.name = name;
    this.rules = rules;
    this.breaker = breaker;
    this.scheduler = new Scheduler(name, store, queue, this.events, this);
    this.defaults = terms;
  }

  /** Resolves with the result of `work`, or without any, with the permit. */
  enter(terms: Terms, work: Work | undefined): Promise<unknown> {
    return this.join(terms, work, ++this.orders, false);
  }

  setRules(rules: Rules): void {
    this.rules = rules;
    this.plainCalls = undefined;
  }

  start(call: Call, route: Route, grant: Grant): void {
    call.runInAsyncScope(this.startQueued, this, call, route, grant);
  }

  refuse(call: Call, error: unknown): void {
    this.breaker?.ignore(call.order);
    if (this.events.emit.refused) call.runInAsyncScope(this.announceRefusal, this, call.terms, error, waitedMs(call));
    call.reject(error);
  }

  track(settlement: Promise<void>): void {
    this.settlements.add(settlement);
    void settlement.then(() => this.settlements.delete(settlement));
  }

  /** Refuses every call that waits or is yet to come. */
  close(): void {
    const error = closed(this.name);
    this.isClosed = true;
    this.plainCalls = undefined;
    this.retries.close(error);
    this.scheduler.room.dismissAll(error);
  }

  private join(terms: Terms, work: Work | undefined, order: number, isRetry: boolean): Promise<unknown> {
    let route: Route;
    try {
      if (this.isClosed) throw closed(this.name);
      route = this.rules.routeFor(terms);
      if (terms.signal?.aborted) throw terms.signal.reason;
      this.breaker?.admit(order);
    } catch (error) {
      this.announceRefusal(terms, error, 0);
      return Promise.reject(error);
    }
    // A retry goes by the queue, so that work that fails at once does not recurse.
    const grant = isRetry || this.scheduler.room.queue.size > 0 ? undefined : this.scheduler.grantNow(route, terms);
    if (!grant) return this.enqueue(terms, work, route, order, isRetry);
    if (terms === this.defaults) this.plainCalls ??= PlainCalls.prepare(this, route, terms);
    return asPromise(this.begin(new GatePermit(this, route, terms, work, grant, order, 0)));
  }

  private enqueue(
    terms: Terms,
    work: Work | undefined,
    route: Route,
    order: number,
    isRetry: boolean,
  ): Promise<unknown> {
    return new Promise((resolve, reject) => {
      const now = monotonicNow();
      const call = new Call(terms, work, resolve, reject, order, Math.round(now));
      this.scheduler.submit(call, route, isRetry, now);
      if (call.lane) this.events.emit.queued?.({ key: terms.key, cost: terms.cost, priority: terms.priority });
    });
  }

  private startQueued(call: Call, route: Route, grant: Grant): void {
    const waited = this.events.emit.started || call.terms.retries > 0 ? waitedMs(call) : 0;
    call.resolve(this.begin(new GatePermit(this, route, call.terms, call.work, grant, call.order, waited)));
  }

  private begin(permit: GatePermit): unknown {
    const { work } = permit;
    this.noteStart(permit.terms, work !== undefined, permit.waitedMs);
    return work ? follow(work, permit, permit) : permit;
  }

  noteStart(terms: Terms, hasWork: boolean, waitedMs: number): void {
    this.running++;
    if (hasWork) this.working++;
    this.events.emit.started?.({ key: terms.key, cost: terms.cost, priority: terms.priority, waitedMs });
  }

  end(permit: GatePermit, hasThrown: boolean, outcome: unknown): unknown {
    const hasNews = permit.end(hasThrown, outcome);
    const result = permit.willRetry ? this.retry(permit, hasThrown, outcome) : undefined;
    // After the retry has its place back, so that the freed slot does not go to a call behind it.
    if (hasNews) this.scheduler.kick();
    this.working--;
    this.onEnd?.();
    return result ?? this.conclude(permit, hasThrown, outcome);
  }

  private retry(permit: GatePermit, hasThrown: boolean, outcome: unknown): Promise<unknown> {
    return this.retries.after(permit, () => this.conclude(permit, hasThrown, outcome));
  }

  private conclude(permit: GatePermit, hasThrown: boolean, outcome: unknown): unknown {
    return permit.hasSettlement ? this.deliverOnceStored(permit, hasThrown, outcome) : deliver(hasThrown, outcome);
  }

  /** The work is done, so its outcome is delivered even if the store has failed. */
  private deliverOnceStored(permit: GatePermit, hasThrown: boolean, outcome: unknown): Promise<unknown> {
    const finish = () => deliver(hasThrown, outcome);
    return (permit.settling?.then(() => this.scheduler.stored()) ?? this.scheduler.stored()).then(finish, finish);
  }

  private announceRefusal({ key, cost, priority }: Terms, error: unknown, waitedMs: number): void {
    this.events.emit.refused?.({ key, cost, priority, error, waitedMs });
  }
}

function waitedMs(call: Call): number {
  return Math.round(monotonicNow()) - call.queuedAt;
}
