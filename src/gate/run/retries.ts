import { monotonicNow } from "../../common/clock.js";
import { HeadgateError } from "../../common/errors.js";
import { sleep } from "../../common/sleep.js";
import type { ResolvedCallOptions } from "../options/call-options.js";
import type { LastTries } from "./last-tries.js";
import type { GatePermit } from "./permit.js";
import type { Work } from "./work.js";

/** The earlier tries of a call that is being retried. */
interface Tries {
  work: Work;
  count: number;
  firstEndedAt: number;
  /** Whether any ended other than by a throttle, so that the upstream may have done the work. */
  mayHaveWorked: boolean;
}

/** A stated wait has proved too short once a call has been refused after it this many times, or a wait of 0 once. */
const BELIEVED_WAITS = 2;
/** The call at the front probes an upstream that may still refuse. After this many retries, it leaves that to others. */
const RETRIES_AT_FRONT = 3;
const USUAL_RETRIES = 5;
const FIRST_DELAY_MS = 250;
const LONGEST_DELAY_MS = 64_000;
/** Calls that were refused together come back together for their last try, before the first can use up the quota again. */
const LAST_TRY = { afterMs: 90_000, leastDelayMs: 16_000 };

/** The wait before a call's next try. Five of them outlast a limit per minute. */
function retryDelayMs(earlierRetries: number): number {
  return Math.min(FIRST_DELAY_MS * 4 ** earlierRetries, LONGEST_DELAY_MS) * (0.9 + 0.3 * Math.random());
}

/** How far a call has got through its retries. One with tries to spare counts as new. */
function stepOf(earlierRetries: number, retriesLeft: number): number {
  return Math.min(earlierRetries, USUAL_RETRIES - retriesLeft);
}

const isLastTryNext = (earlierRetries: number, retriesLeft: number) =>
  stepOf(earlierRetries, retriesLeft) === USUAL_RETRIES - 1;

/** How long the call itself waits. A throttle's stated wait is not part of that, since it pauses the gate. */
function delayAfter({ feedback, options, waitLeftMs }: GatePermit, { count, firstEndedAt }: Tries): number {
  if (!feedback?.throttled) return feedback?.waitMs ?? retryDelayMs(count);
  const step = stepOf(count, options.retries);
  const untilLastTryMs = firstEndedAt + LAST_TRY.afterMs - monotonicNow();
  if (isLastTryNext(count, options.retries) && untilLastTryMs >= LAST_TRY.leastDelayMs && untilLastTryMs < waitLeftMs)
    return untilLastTryMs;
  if (!feedback.waitMs) return feedback.waitMs === 0 && count === 0 ? 0 : retryDelayMs(count);
  return step < BELIEVED_WAITS ? 0 : retryDelayMs(step);
}

/** Keys that stay shut must not make every probe of a pause that other keys share. */
function losesPlace({ feedback, options, isUnderSharedPause }: GatePermit, earlierRetries: number): boolean {
  if (!feedback?.throttled) return false;
  return (
    stepOf(earlierRetries, options.retries) >= RETRIES_AT_FRONT ||
    (isUnderSharedPause && options.upstreamPerKey === undefined)
  );
}

/** Runs work again when it reports `retry`. */
export class Retries {
  /** By the call's order. */
  private readonly tries = new Map<number, Tries>();
  private readonly closing = new AbortController();

  /** `rejoin` puts a call back in the queue. */
  constructor(
    private readonly rejoin: (options: ResolvedCallOptions, work: Work, order: number) => Promise<unknown>,
    private readonly lastTries: LastTries,
  ) {}

  /** Resolves as the next try does. If that would take too long, the last outcome stands. */
  async after(permit: GatePermit, lastOutcome: () => unknown): Promise<unknown> {
    const { options, feedback, order } = permit;
    const tries = this.tries.get(order) ?? {
      work: permit.work as Work,
      count: 0,
      firstEndedAt: monotonicNow(),
      mayHaveWorked: false,
    };
    const delayMs = delayAfter(permit, tries);
    if (delayMs > permit.waitLeftMs) return lastOutcome();
    const mayHaveWorked = tries.mayHaveWorked || !feedback?.throttled || feedback.failed;
    this.tries.set(order, { ...tries, count: tries.count + 1, mayHaveWorked });
    const signals = [options.signal, this.closing.signal];
    let hasRun = false;
    const again: Work = (next) => {
      hasRun = true;
      return tries.work(next);
    };
    try {
      let [waitedMs, hasReopened] = [delayMs, false];
      if (feedback?.throttled && isLastTryNext(tries.count, options.retries)) {
        const from = monotonicNow();
        hasReopened = await this.lastTries.wait(permit, delayMs, signals);
        waitedMs = Math.min(monotonicNow() - from, permit.waitLeftMs);
      } else if (delayMs > 0) await sleep(delayMs, ...signals);
      const optionsLeft = {
        ...options,
        retries: options.retries - 1,
        maxWaitMs: permit.waitLeftMs - waitedMs,
        losesPlace: !hasReopened && losesPlace(permit, tries.count),
      };
      return await this.rejoin(optionsLeft, again, order);
    } catch (error) {
      // A refusal promises that the upstream did no work.
      const isRefusal = !hasRun && error instanceof HeadgateError;
      if (isRefusal && (mayHaveWorked || error.code === "HEADGATE_WAIT_TOO_LONG")) return lastOutcome();
      throw error;
    } finally {
      this.tries.delete(order);
    }
  }

  /** Refuses the retries that are backing off. */
  close(error: HeadgateError): void {
    this.closing.abort(error);
  }
}
