import { hasNoBurst } from "../../limits/bucket.js";
import type { Limit } from "../../limits/limit.js";
import { MARGIN } from "../../limits/transit.js";
import type { Learned, Scope } from "../../stores/contract.js";
import type { Route } from "../options/rules.js";

const LONG_BOUND_MS = 1000;
/** Node closes a connection that has been idle for this long. So workers that wait longer for their turns are all late. */
const IDLE_MS = 4000;
/** The least lateness among this many of a worker's calls is taken to be common to all calls. */
const DEPARTURES = 8;
/** Where each call must arrive before the next may leave, a whole fleet waits for one new connection, so it gives up sooner. */
const NO_BURST_MS = 500;
/** Opening connections again may cost this share of the time for which they were idle. */
const REOPENING = 0.05;
/** Waiting for a quick reply is exact, and worth a little more than the bound. */
const WORTH_WAITING = 1.5;
/** An upstream that can answer this soon is near, so its slower replies most likely stalled on the way. */
const NEAR_MS = 20;
const NEAR_MEMORY_MS = 30_000;
/** Such replies are waited for while that costs a window no more than this share of itself. */
const STALL_SHARE = 0.25;
const LONGEST_STALL_MS = 250;
const RECENT_MS = 2000;
const SMOOTHING = 0.2;

/**
 * Follows this worker's remote calls. It decides when one may count as on its way for longer than its limits can afford
 * as a rule: while connections are cold, which is when calls really are late, and while replies are quick.
 */
export class TransitEstimator {
  private sentAt = Number.NEGATIVE_INFINITY;
  private answeredAt = Number.NEGATIVE_INFINITY;
  private coldUntil = 0;
  private nearUntil = Number.NEGATIVE_INFINITY;
  /** How long calls would count as on their way if all were given the longer bound. */
  private meanMs: number | undefined;
  /** How long the latest calls waited for a connection. One that followed another closely counts as 0, since the next may be prompt. */
  private connectMs: number[] = [];
  /** The calls that this worker has sent since it was last idle. */
  spellCalls = 0;

  constructor(private readonly lastLearned: (scope: Scope) => Learned | undefined) {}

  /** The call has waited for its turn since `overdueFrom`. `reportMs` is how long a reply may take to become known to the store. */
  msFor(route: Route, now: number, overdueFrom: number, reportMs = 0): number {
    const turnMs = now - Math.max(overdueFrom, this.sentAt, this.answeredAt);
    const isAsLateAsOthers =
      (turnMs > IDLE_MS && this.meanMs !== undefined) ||
      (turnMs > NO_BURST_MS && route.applied.some(({ limit }) => hasNoBurst(limit)));
    const coldMs = isAsLateAsOthers ? 0 : Math.max(this.coldMs(now), this.coldUntil - now);
    const meanMs = (this.meanMs ?? LONG_BOUND_MS) + reportMs;
    const isStalled = now < this.nearUntil && meanMs <= LONGEST_STALL_MS;
    const canAfford = ({ kind, transitMs, perMs }: Limit) => {
      // Learned spacing never makes up a turn that another limit holds back, so the way to the store must fit in its margin.
      if (kind === "bucket" && transitMs === 0) return reportMs <= perMs * MARGIN;
      if (kind === "ramp" || transitMs === 0 || meanMs <= transitMs * WORTH_WAITING) return true;
      return isStalled && kind !== "bucket" && meanMs <= perMs * STALL_SHARE;
    };
    const isAffordable = route.scopes.every(
      (scope) => scope.limits.every(canAfford) && (this.lastLearned(scope)?.limits.every(canAfford) ?? true),
    );
    return isAffordable && (isStalled || now - this.answeredAt <= RECENT_MS) ? LONG_BOUND_MS : coldMs;
  }

  sent(now: number): void {
    const coldMs = this.coldMs(now);
    if (coldMs > 0) this.coldUntil = now + coldMs;
    if (coldMs > 0) this.spellCalls = 0;
    this.spellCalls++;
    this.sentAt = now;
  }

  /**
   * Notes how long a call waited for its connection, and returns how much later that may make it than the calls after it.
   * A store dates no charge in the past, so a call that is held for this counts from its departure at the earliest.
   */
  departed(waitedMs: number): number {
    this.connectMs = [...this.connectMs, this.spellCalls === 1 ? waitedMs : 0].slice(-DEPARTURES);
    return this.connectMs.length > 1 ? waitedMs - Math.min(...this.connectMs) : waitedMs;
  }

  answered(sentAt: number, now: number, isRefused: boolean): void {
    if (!isRefused && now - sentAt <= NEAR_MS) this.nearUntil = now + NEAR_MEMORY_MS;
    const ms = Math.min(now - sentAt, LONG_BOUND_MS);
    this.meanMs = this.meanMs === undefined ? ms : this.meanMs + (ms - this.meanMs) * SMOOTHING;
    this.answeredAt = now;
    this.coldUntil = 0;
  }

  private coldMs(now: number): number {
    const idleMs = now - Math.max(this.sentAt, this.answeredAt);
    return idleMs > IDLE_MS ? Math.min(idleMs * REOPENING, LONG_BOUND_MS) : 0;
  }
}
