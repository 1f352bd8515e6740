import {
  type Amounts,
  amountFor,
  arrivalDelayMs,
  type Demand,
  isLeased,
  type Limit,
  unitFor,
} from "../../limits/limit.js";
import { withReserve } from "../../limits/reserve.js";
import type { Observation } from "../../limits/usage.js";
import type { Learned, Moment, Scope } from "../../stores/contract.js";
import { limitsInForce, timeFor } from "../../stores/core/scope-record.js";
import type { Route } from "../options/rules.js";
import type { Holding, Outbox } from "../sync/outbox.js";

/** The store's permission for calls to start. */
export interface Grant extends Moment {
  /** What each scope had learned at the time. */
  learned: Map<string, Learned> | undefined;
  minTransitMs: number | undefined;
  /** Set for calls that were granted ahead of their turns: when the last of them starts, and when this one does. */
  startsByMs?: number | undefined;
  delayMs?: number;
}

/** A request that a running call makes through the same gate. */
export interface InnerRequest {
  scopes: readonly Scope[];
  cost: Amounts;
}

/** What one call was charged on one limit. */
interface Charge {
  scope: Scope;
  limit: Limit;
  amount: number;
  /** How much of the call's cost the requests that it made have taken over. */
  transferred: number;
  /** When it arrived, or arrives at the latest. */
  at: number;
  hasArrived: boolean;
  /** Until the call lets go of a leased limit. */
  holding: Holding | undefined;
}

/** Lateness of up to this share of a limit's transit time passes for jitter. */
const HARMLESS_LATENESS = 0.25;

/** What the store charged for one call, and the updates that change it. */
export class Charges {
  private readonly entries: Charge[] = [];
  private readonly estimate: Amounts;

  constructor(
    private readonly outbox: Outbox,
    private readonly route: Route,
    { cost, reserve }: Pick<Demand, "cost" | "reserve">,
    private readonly grant: Grant,
  ) {
    this.estimate = cost;
    const demand = { cost, minTransitMs: grant.minTransitMs };
    for (const scope of route.scopes) {
      for (const limit of withReserve(limitsInForce(scope.limits, grant.learned?.get(scope.id)), reserve)) {
        const amount = amountFor(limit, demand);
        if (amount === undefined) continue;
        const delayMs = arrivalDelayMs(limit, demand, grant.startsByMs);
        const at = timeFor(limit, grant) + delayMs;
        const holding = isLeased(limit) ? outbox.hold(scope, limit, at, amount) : undefined;
        this.entries.push({ scope, limit, amount, transferred: 0, at, hasArrived: delayMs === 0, holding });
      }
    }
  }

  get holdsSlot(): boolean {
    return this.entries.some(({ limit, holding }) => limit.kind === "concurrency" && holding !== undefined);
  }

  /** The call has reached the upstream. With `onlyProbes` it may not have, but no response will come. */
  arrive(onlyProbes = false, sinceGrantMs = 0): void {
    for (const charge of this.entries) {
      const { scope, limit, amount, at } = charge;
      const isProbe = limit.kind === "ramp" || limit.kind === "quota";
      if (charge.hasArrived || (onlyProbes && !isProbe)) continue;
      // The store has counted it as arrived by now, and an exchange to say so would hold up the next ask.
      // While limits are being probed, it is also how an idle worker hears of a refusal and adds its calls to the count.
      if (!isProbe && at <= timeFor(limit, this.grant) + sinceGrantMs) {
        charge.hasArrived = true;
        continue;
      }
      this.noteArrival(charge, this.outbox.send({ op: "arrive", scope, limit, amount, at }));
      if (isProbe) this.outbox.freed.add(scope.id);
    }
  }

  /**
   * The call has left this long after it started, so its windows must hold it for longer. Returns whether any must.
   * Other limits let room come back gradually, so the calls that it could crowd have already left.
   */
  postpone(lateMs: number): boolean {
    let isPostponed = false;
    for (const charge of this.entries) {
      const { scope, limit, amount } = charge;
      if (charge.hasArrived || (limit.kind !== "slidingWindow" && limit.kind !== "fixedWindow")) continue;
      const at = timeFor(limit, this.grant) + (this.grant.delayMs ?? 0) + lateMs + limit.transitMs;
      if (at - charge.at <= HARMLESS_LATENESS * limit.transitMs) continue;
      // The two go in one exchange, so they free nothing.
      this.outbox.next.updates.push(
        { op: "settle", scope, limit, from: amount, to: 0, at: charge.at, arrived: false },
        { op: "charge", scope, limit, amount, at },
      );
      charge.at = at;
      isPostponed = true;
    }
    return isPostponed;
  }

  /** Notes the call's arrival on a learned limit, with what its response said of that limit. */
  observe(scope: Scope, limit: Limit, stated: Omit<Observation, "grantedAt" | "amount" | "at">): void {
    const charge = this.entries.find(
      (one) => one.scope === scope && one.limit.name === limit.name && one.limit.kind === limit.kind && !one.hasArrived,
    );
    const { amount = 0, at = 0 } = charge ?? {};
    this.outbox.next.updates.push({
      op: "observe",
      scope,
      limit,
      ...stated,
      grantedAt: this.grant.now,
      amount,
      at,
    });
    this.outbox.freed.add(scope.id);
    if (charge) this.noteArrival(charge);
  }

  /** Takes the call off the quotas that its response did not state. If the upstream counted it, the next one shows that. */
  refundUnstatedQuotas(): void {
    for (const charge of this.entries) if (charge.limit.kind === "quota" && !charge.hasArrived) this.change(charge, 0);
  }

  /** Slots keep their size until the call ends, and a stated quota is the upstream's to correct. */
  settle(cost: Amounts): void {
    for (const charge of this.entries) {
      const { kind } = charge.limit;
      const amount = cost[unitFor(charge.limit, this.estimate)];
      if (amount === undefined || kind === "concurrency" || kind === "quota") continue;
      this.change(charge, Math.max(0, amount - charge.transferred));
    }
  }

  /** Gives back as much as a request that the call makes is about to be charged on the same limits. */
  transfer({ scopes, cost }: InnerRequest): void {
    for (const charge of this.entries) {
      if (charge.limit.kind === "concurrency" || !scopes.some(({ id }) => id === charge.scope.id)) continue;
      const amount = amountFor(charge.limit, { cost, minTransitMs: 0 }) ?? 0;
      if (amount === 0) continue;
      charge.transferred += amount;
      this.change(charge, Math.max(0, charge.amount - amount));
      if (charge.amount === 0) charge.hasArrived = true;
    }
  }

  refundBudgets(): void {
    for (const charge of this.entries) if (charge.limit.kind === "budget") this.change(charge, 0);
  }

  /** Gives back all of a grant that was never used. */
  undo(): void {
    for (const charge of this.entries) if (charge.limit.kind !== "concurrency") this.change(charge, 0);
    this.release("concurrency");
    // The upstream never saw it, so it must not pass for an accepted call, or for the probe after a pause.
    for (const scope of this.route.scopes) {
      const ifVersion = this.grant.learned?.get(scope.id)?.version;
      if (ifVersion !== undefined) this.outbox.next.updates.push({ op: "undo", scope, ifVersion });
    }
  }

  /** Frees the call's slots, or turns what it still has reserved into spend. */
  release(kind: "concurrency" | "budget"): void {
    for (const charge of this.entries) if (charge.limit.kind === kind) this.letGo(charge);
  }

  private letGo(charge: Charge): void {
    if (charge.holding) this.outbox.release(charge.holding, charge.amount);
    charge.holding = undefined;
  }

  private change(charge: Charge, to: number): void {
    const { scope, limit, amount: from, hasArrived: arrived } = charge;
    this.letGo(charge);
    if (to === from) return;
    this.outbox.next.updates.push(() => ({ op: "settle", scope, limit, from, to, at: charge.at, arrived }));
    if (to < from) this.outbox.freed.add(scope.id);
    // Extra cost is charged apart, so no more than the estimate is ever on its way.
    if (!arrived && to > from) this.arrive();
    charge.amount = to;
  }

  /** With no `time`, the store's next reply tells it. */
  private noteArrival(charge: Charge, time?: number): void {
    charge.hasArrived = true;
    if (time !== undefined) charge.at = Math.min(charge.at, time);
    else this.outbox.next.onReply.push((reply) => this.noteArrival(charge, timeFor(charge.limit, reply)));
  }
}
