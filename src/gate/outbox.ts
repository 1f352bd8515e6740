import { Alarm, monotonicNow } from "../common/clock.js";
import { SteadyMap } from "../common/steady-map.js";
import { periodAt } from "../limits/calendar.js";
import type { Limit } from "../limits/limit.js";
import { type Landing, RENEW_MS, type Reply, type Scope, type Shortcut, type Update } from "../stores/contract.js";

/** What this worker's running calls hold of one leased limit. */
export interface Holding {
  id: string;
  scope: Scope;
  limit: Limit;
  at: number;
  amount: number;
  calls: number;
}

interface Waiter {
  resolve(reply: Reply): void;
  reject(error: unknown): void;
}

/** What goes to the store with one request, and who waits for its reply. */
export class Parcel {
  /** A function is called when the parcel is sent, by which time every earlier reply is in. */
  readonly updates: (Update | (() => Update))[] = [];
  /** Updates whose caller is told if the store fails, and which must then not be applied later. */
  commands: Update[] = [];
  reads: Scope[] = [];
  readonly onReply: ((reply: Reply) => void)[] = [];
  waiters: Waiter[] = [];
  private delivered: Reply | undefined;

  reply(): Promise<Reply> {
    // Work that the reply has just started may ask.
    if (this.delivered) return Promise.resolve(this.delivered);
    return new Promise((resolve, reject) => this.waiters.push({ resolve, reject }));
  }

  deliver(reply: Reply): void {
    this.delivered = reply;
    for (const listener of this.onReply) listener(reply);
    for (const { resolve } of this.waiters) resolve(reply);
  }

  fail(error: unknown): void {
    for (const { reject } of this.waiters) reject(error);
    this.waiters = [];
    this.commands = [];
    this.reads = [];
  }
}

/** Gathers what the store has yet to hear, and keeps this worker's leases alive. */
export class Outbox {
  /** Scopes where something in the next parcel makes room. */
  readonly freed = new Set<string>();
  private parcel: Parcel | undefined;
  private readonly holdings = new SteadyMap<Holding>();
  private readonly changed = new Set<Holding>();
  private readonly renewal: Alarm | undefined;

  /** `renewed` is given where leases expire, and is called when renewals are ready to send. */
  constructor(
    private readonly shortcut: Shortcut | undefined,
    renewed: (() => void) | undefined,
  ) {
    this.renewal = renewed && new Alarm(() => this.renew(renewed), false);
  }

  get isEmpty(): boolean {
    return this.parcel === undefined;
  }

  get next(): Parcel {
    return this.open();
  }

  /** Makes sure that there will be another exchange. */
  open(): Parcel {
    this.parcel ??= new Parcel();
    return this.parcel;
  }

  /** Returns the store's time if it could be told at once. */
  land(landing: Landing): number | undefined {
    const now = this.isEmpty ? this.shortcut?.land(landing, monotonicNow()) : undefined;
    if (now !== undefined) return now;
    const { scope, limit, amount, at } = landing;
    this.next.updates.push({ op: "land", scope, limit, amount, at });
    return undefined;
  }

  /** Notes what the store has granted. It knows already, so nothing is sent. */
  hold(scope: Scope, limit: Limit, at: number, amount: number): Holding {
    // A budget's reservations are kept apart by period. No scope's id holds a line break.
    const period = limit.kind === "budget" ? periodAt(limit, at).start : "";
    const id = `${scope.id}\n${period}\n${limit.name}`;
    const holding = this.holdings.get(id) ?? { id, scope, limit, at, amount: 0, calls: 0 };
    this.holdings.set(id, holding);
    holding.scope = scope;
    holding.limit = limit;
    holding.amount += amount;
    holding.calls++;
    if (this.renewal?.isSet === false) this.renewal.set(monotonicNow() + RENEW_MS);
    return holding;
  }

  release(holding: Holding, amount: number): void {
    holding.calls--;
    holding.amount = holding.calls === 0 ? 0 : holding.amount - amount;
    this.freed.add(holding.scope.id);
    this.restate(holding);
  }

  /** Call only between exchanges, when the holdings account for every grant. */
  take(): { parcel: Parcel; updates: Update[] } {
    // After a stall the store may have reaped what this worker holds, and must hear of it before any ask.
    if (this.renewal?.isOverdue) this.restateAll();
    const parcel = this.next;
    this.parcel = undefined;
    const updates = parcel.updates.map((update) => (typeof update === "function" ? update() : update));
    for (const command of parcel.commands) updates.push(command);
    for (const { id, scope, limit, amount, at, calls } of this.changed) {
      updates.push({ op: "hold", scope, limit, amount, at });
      if (calls === 0) this.holdings.delete(id);
    }
    // Even an empty set allocates a new table when it is cleared.
    if (this.changed.size > 0) this.changed.clear();
    if (this.holdings.size === 0) this.renewal?.clear();
    return { parcel, updates };
  }

  private restate(holding: Holding): void {
    this.changed.add(holding);
    this.open();
  }

  private restateAll(): void {
    for (const holding of this.holdings.values()) this.restate(holding);
    this.renewal?.set(monotonicNow() + RENEW_MS);
  }

  private renew(renewed: () => void): void {
    this.restateAll();
    renewed();
  }
}
