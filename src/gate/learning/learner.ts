import { monotonicNow } from "../../common/clock.js";
import type { Amounts } from "../../limits/limit.js";
import { type Reply, type Scope, WHOLE_GATE } from "../../stores/contract.js";
import type { Events } from "../events.js";
import type { ResolvedCallOptions } from "../options/call-options.js";
import { LONGEST_PAUSE_MS } from "../options/feedback.js";
import { keyOf, scopeIdAcross } from "../options/keys.js";
import { type Route, upstreamScope } from "../options/rules.js";
import type { Grant } from "../run/charges.js";
import type { Outbox } from "../sync/outbox.js";
import type { StoreClock } from "../sync/store-clock.js";
import type { Feedback } from "../types.js";
import { AdaptiveConcurrency, followsRaise } from "./concurrency/adaptive-concurrency.js";
import { Majority } from "./keys/majority.js";
import { Widening } from "./keys/widening.js";
import { Proposals } from "./proposals.js";
import { followQuotas, type QuotaReading } from "./quotas/following.js";
import { isConfirmed, isRecent, stopMsOf } from "./refusals/backoff.js";
import { MeanCosts } from "./refusals/costs.js";
import { afterProgress } from "./refusals/cubic.js";
import { FirstRuns, isFirstRun } from "./refusals/first-runs.js";
import { ReachedLimits } from "./refusals/reached-limits.js";
import { Refunds } from "./refusals/refunds.js";
import { dropOutdatedSpacing, isSpacingOutdated, keepSpacing } from "./refusals/spacing.js";
import { limitsOfBusyKey } from "./refusals/stated-rate.js";
import { addFirstRun, stepRate, type Throttle, throttle } from "./refusals/throttling.js";
import type { ReportedCall } from "./reported-call.js";
import { awaitsProbe, placeOf, stateOf } from "./state.js";
import { TransitEstimator } from "./transit-estimator.js";

/** What a permit knows when its call reports, or ends without a report. */
export interface CallResult extends Omit<ReportedCall, "scope" | "isBusyKey" | "statedLimits" | "cost" | "latencyMs"> {
  options: ResolvedCallOptions;
  feedback: Required<Feedback> | undefined;
  /** False for a call's later reports. */
  isFirst: boolean;
}

const FEW_WAITING = 4;

const gateLimitsOf = (scopes: readonly Scope[]) => (scopes.at(-1) as Scope).limits;

/** The scope of the calls that differ from a route's only in `part`, or the next wider one: too wide beats a ban. */
function scopeAcross({ key, scopes }: Route, part: string): Scope | undefined {
  const id = scopeIdAcross(key, part);
  if (id === undefined) return undefined;
  return scopes.find((one) => one.id === id) ?? scopes.find((one) => !Object.hasOwn(Object(keyOf(one.id)), part));
}

/** Turns what a gate's calls report into pauses and limits for every worker. */
export class Learner {
  readonly proposals: Proposals;
  readonly refunds: Refunds;
  readonly transit = new TransitEstimator((scope) => this.proposals.lastKnown(scope));
  private readonly concurrency: AdaptiveConcurrency;
  private readonly widening: Widening;
  private readonly firstRuns = new FirstRuns();
  private readonly meanCosts = new MeanCosts();
  private readonly reached = new ReachedLimits();
  private readonly majority = new Majority();

  constructor(
    private readonly outbox: Outbox,
    private readonly clock: StoreClock,
    private readonly queue: { readonly size: number },
    events: Events,
  ) {
    this.proposals = new Proposals(outbox, clock, events);
    this.refunds = new Refunds(this.proposals);
    this.widening = new Widening(this.proposals);
    this.concurrency = new AdaptiveConcurrency(this.proposals);
  }

  /** Counts a call that crosses a network, whether or not anything is learned. */
  sent(route: Route, options: ResolvedCallOptions, grant: Grant, now: number): void {
    this.transit.sent(now);
    this.majority.add(upstreamScope(route, options).id);
    for (const scope of route.scopes)
      if (isFirstRun(grant.learned?.get(scope.id), grant.now)) this.firstRuns.count(scope, now);
  }

  /** What is learned moves on as calls start. Waiting for their replies would stall it behind slow ones. */
  started({ scopes }: Route, grant: Grant, cost: Amounts): void {
    const gateLimits = gateLimitsOf(scopes);
    this.widening.started(scopes, grant);
    for (const scope of scopes) {
      const known = this.proposals.known(scope, grant);
      if (!known) continue;
      const state = stateOf(known);
      const { search, episode, keepSpacingFrom = Number.POSITIVE_INFINITY } = state;
      if (episode) this.meanCosts.add(scope.id, cost, grant.now);
      if (search && afterProgress(search, episode, known.admitted, grant.now) !== search)
        this.proposals.add(scope, grant, stepRate);
      if (grant.now >= keepSpacingFrom) this.proposals.add(scope, grant, keepSpacing);
      if (isSpacingOutdated(scope, gateLimits, known.limits, state, grant.now))
        this.proposals.add(scope, grant, (draft) => dropOutdatedSpacing(draft, scope, gateLimits));
    }
  }

  observe(result: CallResult): void {
    const { route, options, grant, charges, feedback, hasFailed, waitedMs, heldBy } = result;
    const now = monotonicNow();
    const sinceGrantMs = Math.max(0, this.clock.now(now) - grant.now);
    const latencyMs = Math.max(0, sinceGrantMs - (grant.delayMs ?? 0));
    // Most calls teach nothing: nothing is being learned, and the upstream names no limit.
    if (route.isAdaptive || grant.learned || feedback?.throttled || feedback?.quotas.length) {
      const scope = upstreamScope(route, options);
      const isBusyKey = scope.id !== WHOLE_GATE && this.majority.is(scope.id);
      const statedLimits = isBusyKey ? limitsOfBusyKey(scope.limits, gateLimitsOf(route.scopes)) : scope.limits;
      const { cost } = options;
      const call = {
        route,
        scope,
        isBusyKey,
        statedLimits,
        cost,
        grant,
        charges,
        hasFailed,
        waitedMs,
        heldBy,
        latencyMs,
      };
      const reading = feedback && followQuotas(call, feedback, this.proposals, this.outbox);
      if (reading && feedback.throttled) this.refused(call, feedback, reading, options.upstreamPerKey === undefined);
      else this.concurrency.count(call, false);
    }
    // A request that failed on its way may still arrive.
    const isAnswered = feedback !== undefined || !hasFailed;
    charges.arrive(!isAnswered, sinceGrantMs);
    if (result.isFirst && options.isRemote && isAnswered)
      this.transit.answered(now - sinceGrantMs, now, feedback?.throttled === true);
  }

  /** Whether a scope that the call's key shares with others is paused, or has sent only a probe since. */
  isSharedPause({ scopes }: Route, grant: Grant): boolean {
    return scopes.slice(1).some((scope) => awaitsProbe(this.proposals.known(scope, grant)));
  }

  /** How long ago a stop of the route began, if probes have confirmed it and none is known to have ended it. */
  stoppedForMs({ scopes }: Route): number | undefined {
    const { episode } = stateOf(scopes.map((scope) => this.proposals.lastKnown(scope)).find(awaitsProbe));
    return episode && isConfirmed(episode) ? this.clock.now() - episode.reopensAt + stopMsOf(episode) : undefined;
  }

  review(reply: Reply): void {
    this.concurrency.review(reply);
    this.proposals.review(reply);
    this.reached.review(reply);
    for (const [scopeId, learned] of reply.learned ?? []) {
      const run = isRecent(stateOf(learned).episode, reply.now) && this.firstRuns.take(scopeId, monotonicNow());
      if (run) this.proposals.add(run.scope, reply, (draft) => addFirstRun(draft, run));
    }
  }

  private refused(call: ReportedCall, feedback: Required<Feedback>, reading: QuotaReading, mayWiden: boolean): void {
    const { route, scope, grant } = call;
    // Where waiting cannot help, as when credit has run out, a pause would only delay the bad news for other calls.
    if ((!feedback.retry && feedback.waitMs === null) || (feedback.waitMs ?? 0) > LONGEST_PAUSE_MS) return;
    const { waitMs, isSpent: isExplained } = reading;
    const across = feedback.across === null ? undefined : scopeAcross(route, feedback.across);
    // A stated wait holds even if its refusal belongs to an episode that is already known.
    for (const one of route.scopes) if (waitMs && (one === scope || one === across)) this.pause(one, waitMs);
    // Keys that are paused together need not share a rate, so that takes the usual evidence.
    const wider = route.scopes.slice(route.scopes.indexOf(scope) + 1).filter((one) => mayWiden || one === across);
    const isShared = this.widening.refused(call, wider, waitMs, (one) => this.throttleIn(one, call, feedback));
    const own = { waitMs, isExplained: isExplained || followsRaise(call), searches: !isShared };
    const refusal = { ...this.throttleIn(scope, call, feedback), ...own };
    this.proposals.add(scope, grant, (draft) => throttle(draft, scope, refusal));
    if (!isExplained) this.concurrency.count(call, true);
  }

  private throttleIn(scope: Scope, call: ReportedCall, { waitMs }: Required<Feedback>): Throttle {
    const { grant, latencyMs, cost } = call;
    const isOwn = scope === call.scope;
    const hasMostCalls = scope.id === WHOLE_GATE || (isOwn && call.isBusyKey);
    const statedLimits = isOwn ? call.statedLimits : scope.limits;
    return {
      ...placeOf(grant.learned?.get(scope.id)),
      waitMs: null,
      statesWait: waitMs !== null,
      isAmongOthers: hasMostCalls && this.transit.spellCalls > 2,
      isAcrossKeys: !isOwn,
      hasBacklog: isOwn && hasMostCalls && this.queue.size > FEW_WAITING,
      isKey: isOwn && scope.id !== WHOLE_GATE,
      statedLimits,
      reachedLimits: statedLimits.filter((limit) => this.reached.has(scope.id, limit, grant.now)),
      latencyMs,
      relativeCost: this.meanCosts.relative(scope.id, cost),
      isExplained: false,
      searches: true,
    };
  }

  private pause(scope: Scope, ms: number): void {
    this.outbox.next.updates.push({ op: "pause", scope, ms });
    this.outbox.freed.add(scope.id);
  }
}
