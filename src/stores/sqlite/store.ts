import { randomUUID } from "node:crypto";
import { Alarm, monotonicNow } from "../../common/clock.js";
import { HeadgateError } from "../../common/errors.js";
import { sleep } from "../../common/sleep.js";
import type { Reply, Request, Session, Store, Wake } from "../contract.js";
import { Connection } from "./connection.js";
import { failedWith } from "./driver.js";
import { Entry } from "./entry.js";

// Transactions take microseconds, so the first retries come sooner than a timer can.
const QUICK_RETRIES = 8;
const LOCK_PATIENCE_MS = 2000;
const REGISTER_PATIENCE_MS = 500;
const SLOWEST_LOOK_MS = 50;

const nextTurn = () => new Promise((resolve) => setImmediate(resolve));
const isLockedOut = (error: unknown) => failedWith(error, "BUSY", "LOCKED", "PROTOCOL");

export class SqliteStore implements Store {
  readonly isShared = true;
  private connection: Connection | undefined;
  private readonly workers = new Map<string, Wake>();
  private wasKeptOut = false;
  private readonly lookout = new Alarm(() => this.lookForWakeups(), false);
  private heldAt = 0;
  private heldUntil = 0;

  constructor(private readonly path: string) {}

  open(name: string, wake: Wake): Session {
    // As JSON, any text survives: NUL and lone surrogates too.
    const entry = new Entry(JSON.stringify(name), randomUUID());
    this.workers.set(entry.worker, wake);
    return {
      exchange: (request) => this.exchange(entry, request),
      announce: (presence) => {
        entry.update(presence);
        return this.writeRegister((connection) => connection.announce(entry));
      },
      announcesInExchange: true,
      close: async () => {
        if (entry.isInFile) await this.writeRegister((connection) => connection.withdraw(entry));
        entry.pending = undefined;
        this.leave(entry.worker);
      },
    };
  }

  /**
   * The first try is made at once, since the process may be about to exit. Giving up is no failure: an announcement goes
   * with the next write, and an entry that stays expires by itself.
   */
  private async writeRegister(write: (connection: Connection) => void): Promise<void> {
    for (const giveUpAt = monotonicNow() + REGISTER_PATIENCE_MS; this.connection; await sleep(1)) {
      try {
        return write(this.connection);
      } catch (error) {
        if (!isLockedOut(error) || monotonicNow() > giveUpAt) return;
      }
    }
  }

  private async exchange(entry: Entry, request: Request): Promise<Reply> {
    let firstTryAt: number | undefined;
    for (let tries = 0; ; tries++) {
      // Even the first try waits a turn, so that a stream of exchanges cannot starve the event loop.
      await (tries <= QUICK_RETRIES ? nextTurn() : sleep(1));
      if (!this.workers.has(entry.worker)) throw new HeadgateError("HEADGATE_CLOSED", "the gate is closed");
      firstTryAt ??= monotonicNow();
      try {
        this.connection ??= new Connection(this.path);
        const reply = this.connection.exchange(entry, request, this.wasKeptOut);
        this.wasKeptOut = false;
        for (const { hold } of reply.answers) if (hold) this.watchFor(hold.askAgainMs);
        return reply;
      } catch (error) {
        this.wasKeptOut = true;
        const isLocked = isLockedOut(error);
        if (isLocked && monotonicNow() - firstTryAt < LOCK_PATIENCE_MS) continue;
        throw this.explain(error, isLocked || failedWith(error, "IOERR", "FULL"));
      }
    }
  }

  private explain(cause: unknown, mayPass: boolean): Error {
    if (cause instanceof HeadgateError) return cause;
    const message = `cannot use the SQLite file ${JSON.stringify(this.path)}: ${(cause as Error).message}`;
    return mayPass
      ? new Error(message, { cause })
      : new HeadgateError("HEADGATE_STORE_UNAVAILABLE", message, { cause });
  }

  /** SQLite cannot push, so while calls are held the store looks for wake-ups: often at first, then less. */
  private watchFor(ms: number): void {
    this.heldAt = monotonicNow();
    this.heldUntil = Math.max(this.heldUntil, this.heldAt + ms);
    this.lookout.set(this.heldAt + 1);
  }

  private lookForWakeups(): void {
    try {
      for (const { worker, scopeId } of this.connection?.newWakeups() ?? []) this.workers.get(worker)?.(scopeId);
    } catch {
      // A missed look costs only time, and the next exchange reports any lasting fault.
    }
    const now = monotonicNow();
    if (now < this.heldUntil) this.lookout.set(now + Math.min(Math.max(1, (now - this.heldAt) / 8), SLOWEST_LOOK_MS));
  }

  private leave(worker: string): void {
    this.workers.delete(worker);
    if (this.workers.size > 0) return;
    this.lookout.clear();
    this.connection?.close();
    this.connection = undefined;
  }
}
