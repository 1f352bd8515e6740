import { Alarm, monotonicNow } from "../../common/clock.js";
import { HeadgateError } from "../../common/errors.js";
import { Timeout } from "../../common/timeout.js";
import type { Reply, Request, Session, StandIn, Store, Wake } from "../../stores/contract.js";
import { retryDelayMs } from "../../stores/retry-delay.js";
import type { Events } from "../events.js";

/** Just under the 5 s within which a store that cannot be reached is reported. */
const FIRST_CONTACT_MS = 4000;
const SILENCE_MS = 2000;
const OUTAGE_MS = 30_000;

export interface StoreClientHost {
  wake: Wake;
  /** `repeatedAt` is set if earlier tries failed, and the reply may then be one that the store made for them. */
  answered(reply: Reply, repeatedAt: number | undefined): void;
  down(error: HeadgateError): void;
  up(): void;
  /** Whatever waits for the store must fail. With `isDropped` the request is over; otherwise it is still being sent. */
  giveUp(error: HeadgateError, isDropped: boolean): void;
}

// A store outlives its gates, so it holds them weakly, and one that is dropped without close() still lets go.
const abandonedSessions = new FinalizationRegistry<Session>((session) => void session.close());

function weakWake(host: WeakRef<StoreClientHost>): Wake {
  return (scopeId) => host.deref()?.wake(scopeId);
}

function weakStandIn(client: WeakRef<StoreClient>): StandIn {
  return (cause) => client.deref()?.standIn(cause);
}

/** Carries one request at a time to a shared store, through failures, and says when the store is down. */
export class StoreClient {
  readonly session: Session;
  /** `lost` is down for longer than calls wait. */
  private state: "new" | "up" | "down" | "lost" | "closed" = "new";
  private request: Request | undefined;
  private lastFailure: unknown;
  /** Set from `storeDown` to `storeUp`. */
  private downAt: number | undefined;
  private isStoodInFor = false;
  private failures = 0;
  /** It also keeps the process alive while anything waits for the reply. */
  private readonly watchdog = new Timeout(() => this.timeOut());
  private readonly retry = new Alarm(() => this.attempt(), false);

  constructor(
    private readonly gate: string,
    store: Store,
    private readonly host: StoreClientHost,
    private readonly events: Events,
  ) {
    this.session = store.open(gate, weakWake(new WeakRef(host)), weakStandIn(new WeakRef(this)));
    abandonedSessions.register(host, this.session, this);
  }

  get isLost(): boolean {
    return this.state === "lost";
  }

  send(request: Request, now: number): void {
    this.request = request;
    this.watchdog.start(this.state === "up" ? SILENCE_MS : FIRST_CONTACT_MS, now);
    this.attempt();
  }

  /** Says that something new waits for the store, so that it too fails in time if the store stays lost. */
  restartWatchdog(): void {
    if (this.state === "lost" && !this.watchdog.isRunning) this.watchdog.start(FIRST_CONTACT_MS);
  }

  /** Says that no request follows the last reply. Until then the watchdog's timer is kept for the next. */
  stopWatchdog(): void {
    this.watchdog.stop();
  }

  /** Calls go on as usual, so only listeners need to know. */
  standIn(cause: Error | undefined): void {
    this.isStoodInFor = cause !== undefined;
    if (cause) this.emitDown(monotonicNow(), this.unavailable(cause));
    else this.emitUp();
  }

  async close(): Promise<void> {
    if (this.state === "closed") return;
    this.state = "closed";
    this.finish();
    this.stopWatchdog();
    abandonedSessions.unregister(this);
    await this.session.close();
  }

  private attempt(): void {
    const request = this.request as Request;
    const repeatedAt = this.failures > 0 ? monotonicNow() : undefined;
    (this.session.exchange(request) as Promise<Reply>).then(
      (reply) => this.request === request && this.succeed(reply, repeatedAt),
      (error) => this.request === request && this.fail(error),
    );
  }

  private succeed(reply: Reply, repeatedAt: number | undefined): void {
    const wasDown = this.state === "down" || this.state === "lost";
    this.state = "up";
    this.finish();
    if (wasDown) this.announceUp();
    this.host.answered(reply, repeatedAt);
  }

  private fail(error: unknown): void {
    if (error instanceof HeadgateError) {
      if (this.state === "down" || this.state === "lost") this.announceUp();
      this.state = "new";
      this.finish();
      this.stopWatchdog();
      this.host.giveUp(
        new HeadgateError(error.code, error.message, { gate: this.gate, limit: error.limit, cause: error.cause }),
        true,
      );
      return;
    }
    this.lastFailure = error;
    this.retry.set(monotonicNow() + retryDelayMs(++this.failures));
    if (this.state === "up") this.goDown(monotonicNow());
  }

  private timeOut(): void {
    if (!this.request) return;
    const now = monotonicNow();
    if (this.state === "up") {
      this.goDown(now - SILENCE_MS);
    } else {
      const isFirstContact = this.state === "new";
      this.state = "lost";
      if (isFirstContact) this.announceDown(now - FIRST_CONTACT_MS);
      this.host.giveUp(this.unavailable(), false);
    }
  }

  private goDown(since: number): void {
    this.state = "down";
    this.watchdog.start(since + OUTAGE_MS - monotonicNow());
    this.announceDown(since);
  }

  private announceDown(since: number): void {
    const error = this.unavailable();
    this.host.down(error);
    this.emitDown(since, error);
  }

  private announceUp(): void {
    this.host.up();
    this.emitUp();
  }

  private emitDown(since: number, error: HeadgateError): void {
    if (this.downAt !== undefined) return;
    this.downAt = since;
    this.events.emit.storeDown?.({ error });
  }

  private emitUp(): void {
    if (this.downAt === undefined || this.isStoodInFor) return;
    const downMs = monotonicNow() - this.downAt;
    this.downAt = undefined;
    this.events.emit.storeUp?.({ downMs });
  }

  private unavailable(cause = this.lastFailure): HeadgateError {
    const message = `the store is unavailable: ${cause instanceof Error ? cause.message : "it does not answer"}`;
    return new HeadgateError("HEADGATE_STORE_UNAVAILABLE", message, { gate: this.gate, cause });
  }

  private finish(): void {
    this.request = this.lastFailure = undefined;
    this.failures = 0;
    this.retry.clear();
  }
}
