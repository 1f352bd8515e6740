import { monotonicNow } from "../../common/clock.js";
import { expectDeparture } from "../../gate/departure.js";
import { holdMemory, releaseMemory } from "../../gate/queue/memory.js";
import { whenReleased } from "../../gate/released.js";
import { prepaymentsOf } from "../../gate/run/prepayments.js";
import type { CallOptions, Gate, Permit } from "../../gate/types.js";
import { unitFor } from "../../limits/limit.js";
import type { Rewrite } from "../preset.js";
import { feedbackFrom } from "../reading/feedback.js";
import { isIdempotent } from "../reading/idempotence.js";
import { Attempt } from "./attempt.js";
import { type CallPlan, explainRefusal } from "./call-plan.js";
import { keepsConnections, noteConnection } from "./closing-origins.js";
import type { ThrottleSettings } from "./options.js";
import { isUnsafeToResend, readWithPreset, retryAfterFor, stopHeaderFor } from "./resending.js";
import { hideAddedEvents, isRewriteRejected } from "./rewriting.js";
import { realCost, unansweredCost } from "./settlement.js";
import type { IncomingResponse, OutgoingRequest } from "./transport.js";
import { wasNeverSent } from "./unsent.js";

/** The try whose response the caller gets. Not that response itself, which a running call would keep from collection. */
export interface FinalAttempt<R extends IncomingResponse> {
  attempt: Attempt<R>;
  /** Headers to set on the response, if any. */
  addedHeaders: Record<string, string> | undefined;
}

/** About what a waiting request holds besides its body. */
const REQUEST_BYTES = 1500;

/** One call, through all of its tries. */
export class ThrottledCall<R extends IncomingResponse> {
  /** The last refusal, kept in case there is no time for another try. */
  private refused: Attempt<R> | undefined;
  /** The preset's rewrite, once the upstream has rejected it. The call then starts again without it. */
  private rejectedRewrite: Rewrite | undefined;
  private heldBytes: number;

  constructor(
    private readonly settings: ThrottleSettings,
    readonly outgoing: OutgoingRequest<R>,
    private readonly resolve: (last: FinalAttempt<R>) => void,
    private readonly reject: (error: unknown) => void,
  ) {
    this.heldBytes = REQUEST_BYTES + (outgoing.body?.bytes ?? 0);
    holdMemory(this.heldBytes);
  }

  private get retries(): number {
    return this.outgoing.body?.canResend === false ? 0 : this.settings.retries;
  }

  /** Resolves once the gate is done with the call, which may be long after the caller has its response. */
  run(gate: Gate, plan: CallPlan): Promise<void> {
    const { signal, throttle } = this.outgoing;
    const { upstreamPerKey } = this.settings;
    const call: CallOptions = {
      cost: plan.cost,
      key: plan.key,
      signal,
      priority: throttle?.priority,
      maxWait: throttle?.maxWait,
      maxPause: this.settings.preset?.maxPause,
      retries: this.retries,
      countFrom: "arrival",
      upstreamPerKey: typeof upstreamPerKey === "function" ? upstreamPerKey(plan.key) : upstreamPerKey,
    };
    const running = gate.run((permit) => this.send(gate, permit, plan), prepaymentsOf(gate)?.claim(call) ?? call);
    return running.then(
      () => {
        if (plan.rewrite && this.rejectedRewrite) return this.run(gate, { ...plan, rewrite: undefined });
        return this.refused && this.deliver(this.refused, true);
      },
      async (error) => {
        const explained =
          plan.isBudgetEstimated && explainRefusal(error, this.settings, this.outgoing).catch(() => error);
        this.fail(explained ? await explained : error);
      },
    );
  }

  /** Sends a request that an outer client has had admitted. That one reads the response, retries and settles. */
  async passThrough(gate: Gate | undefined): Promise<void> {
    const attempt = new Attempt<R>(this.outgoing, Number.POSITIVE_INFINITY);
    try {
      attempt.receive(await attempt.send({ gate }));
      this.deliver(attempt, false);
    } catch (error) {
      attempt.fail(error);
      this.fail(error);
    }
  }

  fail(error: unknown): void {
    this.refused?.discard();
    this.outgoing.body?.cancel?.(error);
    this.releaseMemory();
    this.reject(error);
  }

  private async send(gate: Gate, permit: Permit, plan: CallPlan): Promise<void> {
    const { outgoing, settings } = this;
    const { rewrite } = plan;
    this.refused?.discard();
    this.refused = undefined;
    outgoing.signal?.throwIfAborted();
    const onDeparture = keepsConnections(outgoing.origin) ? expectDeparture(permit) : undefined;
    const attempt = new Attempt<R>(outgoing, settings.timeoutMs, onDeparture);
    const sentAt = settings.preset || settings.settlers.length > 0 ? monotonicNow() : 0;
    try {
      attempt.receive(await attempt.send(plan));
    } catch (error) {
      attempt.fail(error);
      if (outgoing.wasNeverSent?.(error) || wasNeverSent(outgoing, error)) refundBudgets(gate, permit);
      else if (settings.preset?.settleUnanswered) {
        const context = { cost: permit.cost, elapsedMs: monotonicNow() - sentAt };
        permit.settle(unansweredCost(settings.preset, outgoing, context));
      }
      // The upstream may have counted it, so the next try passes the gate too.
      if (outgoing.metStaleConnection?.() && isIdempotent(outgoing)) permit.report({ retry: true, waitMs: 0 });
      throw error;
    }
    const { response } = attempt;
    const reading = settings.preset ? await readWithPreset(attempt, outgoing, settings.preset) : feedbackFrom(response);
    noteConnection(outgoing.origin, response);
    const isRefusal = reading.throttled || reading.retry;
    const isUnsafe = isRefusal && isUnsafeToResend(outgoing, response, reading);
    permit.report(isUnsafe ? { ...reading, retry: false, failed: true } : reading);
    if (permit.willRetry) {
      attempt.free();
      this.refused = attempt;
      return;
    }
    if (rewrite && !isRefusal && (await isRewriteRejected(attempt, rewrite))) {
      this.rejectedRewrite = rewrite;
      attempt.discard();
      return refundBudgets(gate, permit);
    }
    if (response.status < 400) this.rejectedRewrite?.onUnsupported();
    if (!isRefusal && settings.settlers.length > 0) {
      const context = { cost: permit.cost, elapsedMs: monotonicNow() - sentAt };
      permit.settle(attempt.whileSettling(realCost(settings.settlers, outgoing, response, attempt.tap(), context)));
    }
    attempt.throwIfAborted();
    if (rewrite) hideAddedEvents(attempt, rewrite);
    const freed = permit.holdsSlot || attempt.body ? holdUntilFree(gate, permit, attempt) : undefined;
    if (attempt.releasing) await attempt.releasing;
    this.deliver(attempt, isRefusal && !isUnsafe && this.retries > 0, retryAfterFor(response, reading));
    if (freed) await freed;
  }

  private deliver(attempt: Attempt<R>, hasGivenUp: boolean, headers?: Record<string, string>): void {
    this.releaseMemory();
    const stopHeader = hasGivenUp ? stopHeaderFor(this.outgoing) : undefined;
    this.resolve({ attempt, addedHeaders: stopHeader ? { ...headers, [stopHeader]: "false" } : headers });
  }

  private releaseMemory(): void {
    releaseMemory(this.heldBytes);
    this.heldBytes = 0;
  }
}

/** For a try that the vendor cannot have billed. Otherwise an outage would use up a budget with no call made. */
function refundBudgets({ budgetUnits }: Gate, permit: Permit): void {
  const units = budgetUnits.map((unit) => unitFor({ kind: "budget", unit }, permit.cost));
  if (units.length > 0) permit.settle(Object.fromEntries(units.map((unit) => [unit, 0])));
}

/** Releases at once, so that a caller who has read a body to its end finds the slot free. */
function holdUntilFree<R extends IncomingResponse>(gate: Gate, permit: Permit, attempt: Attempt<R>): Promise<void> {
  return new Promise((resolve) =>
    attempt.hold(() => {
      const { holdsSlot } = permit;
      permit.release();
      resolve();
      return holdsSlot ? whenReleased(gate) : undefined;
    }),
  );
}
