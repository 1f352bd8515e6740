import { AbortWatch } from "../../common/aborts.js";
import type { Gate, Permit } from "../../gate/types.js";
import { unitFor } from "../../limits/limit.js";
import { feedbackFrom } from "../reading/feedback.js";
import { Attempt } from "./attempt.js";
import { type Booking, bookingOf } from "./booking.js";
import type { Policy } from "./options.js";
import { OriginGates } from "./origin-gates.js";
import { realCost } from "./settlement.js";
import type { Outgoing, Reply } from "./transport.js";
import { wasNeverSent, watchConnections } from "./unsent.js";
import { isUnsafeToResend, readWithPreset, stopHeaderFor } from "./verdict.js";

/** The try whose reply the caller gets. Not the caller's response: a running call keeps its answer from collection. */
export interface Answer<R extends Reply> {
  attempt: Attempt<R>;
  /** A header to set to "false", so that the caller's SDK does not retry in its turn. */
  stopHeader: string | undefined;
}

/** One call, through all of its tries. */
class Exchange<R extends Reply> {
  /** The last refusal, kept in case there is no time for another try. */
  private refused: Attempt<R> | undefined;

  constructor(
    private readonly policy: Policy,
    private readonly outgoing: Outgoing<R>,
    private readonly resolve: (answer: Answer<R>) => void,
    private readonly reject: (error: unknown) => void,
  ) {}

  private get retries(): number {
    return this.outgoing.payload?.canResend === false ? 0 : this.policy.retries;
  }

  /** Resolves once the gate is done with the call, which may be long after the caller has its answer. */
  run(gate: Gate, { cost, key }: Booking): Promise<void> {
    const { signal, throttle } = this.outgoing;
    const running = gate.run((permit) => this.send(gate, permit), {
      cost,
      key,
      signal,
      priority: throttle?.priority,
      maxWait: throttle?.maxWait,
      retries: this.retries,
      countFrom: "arrival",
      upstreamPerKey: this.policy.upstreamPerKey,
    });
    return running.then(
      () => this.refused && this.answer(this.refused, true),
      (error) => {
        this.refused?.discard();
        this.reject(error);
      },
    );
  }

  private async send(gate: Gate, permit: Permit): Promise<void> {
    const { outgoing, policy } = this;
    this.refused?.discard();
    this.refused = undefined;
    outgoing.signal?.throwIfAborted();
    const attempt = new Attempt<R>(outgoing, policy.timeoutMs);
    try {
      attempt.receive(await attempt.send());
    } catch (error) {
      attempt.fail(error);
      if (wasNeverSent(outgoing, error)) refundBudgets(gate, permit);
      throw error;
    }
    const { reply } = attempt;
    const reading = policy.preset ? await readWithPreset(attempt, outgoing, policy.preset) : feedbackFrom(reply);
    const isRefusal = reading.throttled || reading.retry;
    const isUnsafe = isRefusal && isUnsafeToResend(outgoing, reply, reading);
    permit.report(isUnsafe ? { ...reading, retry: false, failed: true } : reading);
    if (permit.willRetry) {
      attempt.free();
      this.refused = attempt;
      return;
    }
    attempt.throwIfAborted();
    if (!isRefusal && policy.settlers.length > 0) {
      permit.settle(attempt.whileSettling(realCost(policy.settlers, outgoing, reply, attempt.tap(), permit.cost)));
    }
    this.answer(attempt, isRefusal && !isUnsafe && this.retries > 0);
    if (permit.holdsSlot || attempt.body) await new Promise<void>((resolve) => attempt.hold(freeing(permit, resolve)));
  }

  private answer(attempt: Attempt<R>, hasGivenUp: boolean): void {
    this.resolve({ attempt, stopHeader: hasGivenUp ? stopHeaderFor(this.outgoing) : undefined });
  }
}

/** Or an outage of the vendor would use up a budget with no call made. */
function refundBudgets({ budgetUnits }: Gate, permit: Permit): void {
  const units = budgetUnits.map((unit) => unitFor({ kind: "budget", unit }, permit.cost));
  if (units.length > 0) permit.settle(Object.fromEntries(units.map((unit) => [unit, 0])));
}

/** Releases at once, so that a caller who has read a body to its end finds the slot free. */
function freeing(permit: Permit, endWork: () => void): () => void {
  return () => {
    permit.release();
    endWork();
  };
}

const awaitingBookings = new AbortWatch<(reason: unknown) => void>((reject, reason) => reject(reason));

/** Returns the function that takes requests through their gates, whichever client sends them. */
export function throttler(policy: Policy): <R extends Reply>(outgoing: Outgoing<R>) => Promise<Answer<R>> {
  const origins = new OriginGates();
  watchConnections();
  return (outgoing) =>
    new Promise((resolve, reject) => {
      const { signal } = outgoing;
      signal?.throwIfAborted();
      const exchange = new Exchange(policy, outgoing, resolve, reject);
      const start = (booking: Booking) => {
        if (booking.gate) void exchange.run(booking.gate, booking);
        else void origins.use(outgoing.origin, (gate) => exchange.run(gate, booking));
      };
      const booking = bookingOf(policy, outgoing);
      if (!(booking instanceof Promise)) return start(booking);
      if (signal) awaitingBookings.add(signal, reject);
      booking
        .finally(() => signal && awaitingBookings.delete(signal, reject))
        .then(start)
        .catch(reject);
    });
}
