import { invalid, show } from "../../common/check.js";
import { monotonicNow } from "../../common/clock.js";
import { HeadgateError } from "../../common/errors.js";
import { type Amounts, unitFor } from "../../limits/limit.js";
import { EXPECT_DEPARTURE } from "../departure.js";
import { type Events, warn } from "../events.js";
import type { Learner } from "../learning/learner.js";
import type { ResolvedCallOptions } from "../options/call-options.js";
import { addCost, readCost, subtractCost } from "../options/cost.js";
import { checkFeedback, LONGEST_PAUSE_MS } from "../options/feedback.js";
import type { Route } from "../options/rules.js";
import type { Outbox } from "../sync/outbox.js";
import type { Cost, Feedback } from "../types.js";
import { BasePermit } from "./base-permit.js";
import type { Breaker } from "./breaker.js";
import { Charges, type Grant, type InnerRequest } from "./charges.js";
import type { RunningCalls } from "./running-calls.js";
import { isPromiseLike, type Work } from "./work.js";

/** A client may take this long over any request. One that leaves later was waiting for a connection. */
const PROMPT_MS = 10;

/** What a permit needs of its gate. */
export interface PermitHost {
  readonly gate: string;
  readonly events: Events;
  readonly running: RunningCalls;
  readonly outbox: Outbox;
  readonly learner: Pick<Learner, "observe" | "isSharedPause" | "refunds" | "transit">;
  readonly breaker: Pick<Breaker, "record" | "ignore"> | undefined;
  /** Has the outbox sent. */
  sync(): void;
  /** Hears how the work of `run` has ended, and returns what its caller gets. */
  endWork(permit: GatePermit, hasThrown: boolean, outcome: unknown): unknown;
}

export class GatePermit extends BasePermit {
  /** What the call has reported, if anything. */
  feedback: Required<Feedback> | undefined = undefined;
  /** A settlement that is still being worked out. */
  settling: Promise<void> | undefined = undefined;
  /** Whether `run` must wait for the store before it resolves. */
  hasSettlement: boolean;
  cost: Amounts;
  isReleased = false;
  /** Made on demand: most calls never change what they were charged. */
  private charges: Charges | undefined = undefined;
  /** Set once the call has made a request through its own gate: the total cost of those requests. */
  private innerCost: Amounts | undefined = undefined;

  constructor(
    private readonly host: PermitHost,
    readonly route: Route,
    readonly options: ResolvedCallOptions,
    readonly work: Work | undefined,
    readonly grant: Grant,
    readonly order: number,
    readonly waitedMs: number,
    /** The name of the limit that last held the call. */
    private readonly heldBy?: string,
  ) {
    super();
    this.cost = options.cost;
    this.hasSettlement = route.hasBudget;
    if (route.isLeased || grant.learned || options.isRemote) this.ensureCharges();
  }

  get willRetry(): boolean {
    const { feedback, options } = this;
    if (!feedback?.retry || options.retries === 0) return false;
    return (feedback.waitMs ?? 0) <= Math.min(LONGEST_PAUSE_MS, this.waitLeftMs);
  }

  get isUnderSharedPause(): boolean {
    return this.host.learner.isSharedPause(this.route, this.grant);
  }

  get holdsSlot(): boolean {
    return this.charges?.holdsSlot ?? false;
  }

  get waitLeftMs(): number {
    return Math.max(0, this.options.maxWaitMs - this.waitedMs);
  }

  settle(cost: Cost | PromiseLike<Cost | undefined>): void {
    if (isPromiseLike(cost)) {
      this.settleLater(cost as PromiseLike<Cost | undefined>);
      return;
    }
    const settled = readCost(cost);
    const unknownUnit = Object.keys(settled).find((unit) => this.options.cost[unit] === undefined);
    if (unknownUnit !== undefined) {
      const message = `settle got the unit ${show(unknownUnit)}, but the call's cost has only ${show(Object.keys(this.options.cost))}`;
      throw invalid(message, this.host.gate);
    }
    this.cost = { ...this.cost, ...settled };
    this.hasSettlement = true;
    this.ensureCharges().settle(settled);
    this.host.learner.refunds.settled(this.route.scopes, this.grant, this.options.cost, settled);
    this.host.sync();
  }

  report(given: Feedback): void {
    const feedback = checkFeedback(given);
    const isFirst = this.feedback === undefined;
    this.feedback = feedback;
    if (feedback.throttled && !feedback.failed) this.refundBudgets();
    this.conclude(feedback, feedback.failed, isFirst);
    if (feedback.throttled) {
      const { key, cost, priority } = this.options;
      this.host.events.emit.throttled?.({ key, cost, priority, waitMs: feedback.waitMs, willRetry: this.willRetry });
    }
    this.host.sync();
  }

  [EXPECT_DEPARTURE](): () => void {
    const startedAt = monotonicNow();
    return () => {
      const lateMs = this.host.learner.transit.departed(monotonicNow() - startedAt);
      if (lateMs <= PROMPT_MS || this.isReleased) return;
      if (this.ensureCharges().postpone(lateMs)) this.host.sync();
    };
  }

  /** Hands the call's slots, and its charge as far as the request repeats it, to a request that its work makes. */
  yieldTo(request: InnerRequest | undefined): void {
    if (this.isReleased) return;
    const charges = this.ensureCharges();
    if (request) charges.transfer(request);
    charges.release("concurrency");
    this.innerCost = addCost(this.innerCost ?? {}, request?.cost ?? {});
    this.host.breaker?.ignore(this.order);
    this.host.sync();
  }

  /** Undoes the charge of a call that will not start after all. */
  giveBack(): void {
    this.ensureCharges().undo();
  }

  release(): void {
    this.end(false, undefined);
    this.host.sync();
  }

  returned(value: unknown): unknown {
    return this.host.endWork(this, false, value);
  }

  threw(error: unknown): unknown {
    return this.host.endWork(this, true, error);
  }

  /** Returns whether the store has anything to hear of it. */
  end(hasThrown: boolean, error: unknown): boolean {
    if (this.isReleased) return false;
    this.isReleased = true;
    const { host, charges, options } = this;
    const isAbortOrRefusal = hasThrown && (options.signal?.aborted === true || HeadgateError.find(error) !== undefined);
    // Inner requests have told the gate how the upstream took them.
    if (!this.feedback && (isAbortOrRefusal || this.innerCost)) {
      charges?.arrive(true);
      host.breaker?.ignore(this.order);
    } else if (!this.feedback && (charges || host.breaker)) {
      this.conclude(undefined, hasThrown, true);
    }
    charges?.release("concurrency");
    if (!this.settling) this.finish(hasThrown);
    else this.finishAfter(this.settling, hasThrown);
    return charges !== undefined;
  }

  private finishAfter(settling: Promise<void>, hasThrown: boolean): void {
    this.settling = settling.then(() => {
      this.finish(hasThrown);
      this.host.sync();
    });
  }

  private ensureCharges(): Charges {
    this.charges ??= new Charges(this.host.outbox, this.route, this.options, this.grant);
    return this.charges;
  }

  /** Acts on how the upstream took the call. */
  private conclude(feedback: Required<Feedback> | undefined, hasFailed: boolean, isFirst: boolean): void {
    const { host, route, options, grant } = this;
    host.learner.observe({
      route,
      options,
      grant,
      charges: this.ensureCharges(),
      feedback,
      hasFailed,
      isFirst,
      waitedMs: this.waitedMs,
      heldBy: this.heldBy,
    });
    if (isFirst) host.breaker?.record(this.order, hasFailed);
  }

  private refundBudgets(): void {
    this.ensureCharges().refundBudgets();
    for (const { limit } of this.route.applied)
      if (limit.kind === "budget") this.cost = { ...this.cost, [unitFor(limit, this.cost)]: 0 };
  }

  private settleLater(pending: PromiseLike<Cost | undefined>): void {
    // Whatever goes wrong, the estimate stands.
    const settled = Promise.resolve(pending)
      .then(
        (cost) => cost === undefined || this.settle(cost),
        () => {},
      )
      .catch((error) => warn("A call keeps its estimate, since its settlement is not valid", error));
    this.settling = Promise.all([this.settling, settled]).then(() => {});
    this.hasSettlement = true;
    this.host.running.track(this.settling);
  }

  private finish(hasThrown: boolean): void {
    this.charges?.release("budget");
    const failed = hasThrown || this.feedback?.failed === true;
    const throttled = this.feedback?.throttled === true;
    const cost = this.innerCost ? subtractCost(this.cost, this.innerCost) : this.cost;
    this.host.running.finished(this.options, cost, failed, throttled);
  }
}
