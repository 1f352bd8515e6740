import { monotonicNow } from "../../../common/clock.js";
import { amountFor, type Limit } from "../../../limits/limit.js";
import { LEASE_MS, type Reply, type Request, type Scope, type Update, WHOLE_GATE } from "../../contract.js";
import { reduce } from "../../core/reducer.js";
import type { ScopeRecord } from "../../core/scope-record.js";
import type { ScriptClient } from "../script-client.js";
import { RESTORE_MS } from "../wire/protocol.js";

const TIDY_EVERY_MS = 10_000;

/** What has happened in one scope that Redis has not heard of. */
interface Account {
  scope: Scope;
  /** By limit name. */
  charged: Map<string, number>;
  wasPaused: boolean;
  wasResumed: boolean;
}

/** Whether the share can take each of the request's calls at all. Budgets cannot be divided. */
export function fitsShare({ asks }: Request, share: number): boolean {
  return asks.every((ask) =>
    ask.scopes.every(({ limits }) =>
      limits.every((limit) => {
        const most = limit.kind === "bucket" ? limit.burst : (limit.maxSize ?? (limit.burst || limit.size));
        return limit.kind === "ramp" || most === 0 || (amountFor(limit, ask) ?? 0) <= most * share * (1 + 1e-12);
      }),
    ),
  );
}

/** One worker's share of each limit, kept in memory for the length of an outage. */
export class LocalShare {
  private readonly records = new Map<string, ScopeRecord>();
  private readonly accounts = new Map<string, Account>();
  private readonly offsetMs: number;
  private tidyAt = 0;

  constructor(
    private readonly share: number,
    private readonly scriptClient: ScriptClient,
  ) {
    this.offsetMs = scriptClient.now() - monotonicNow();
    // As after a loss of data: short windows pass, and the gate restates the slots that its calls hold.
    if (scriptClient.hasBegun) this.apply([{ op: "pause", scope: { id: WHOLE_GATE, limits: [] }, ms: RESTORE_MS }]);
  }

  exchange({ updates, asks, reads }: Request): Reply {
    const scopes = [...updates.map(({ scope }) => scope), ...asks.flatMap((ask) => ask.scopes), ...reads];
    for (const scope of scopes) this.accountOf(scope).scope = scope;
    const reply = this.apply(
      updates.map((update) => this.scaleUpdate(update)),
      asks.map((ask) => ({ ...ask, scopes: ask.scopes.map(this.scaleScope) })),
      reads.map(this.scaleScope),
    );
    for (const update of updates) this.noteUpdate(update);
    for (const [index, ask] of asks.entries()) {
      const granted = reply.answers[index]?.granted ?? 0;
      for (const scope of ask.scopes)
        for (const limit of scope.limits) this.noteCharge(scope, limit, granted * (amountFor(limit, ask) ?? 0));
    }
    if (reply.now >= this.tidyAt) this.tidy(reply.now);
    return reply;
  }

  /** What Redis must be told: the usage that still counts, the slots that are held, and the pauses. */
  *unreported(): Iterable<Update> {
    for (const { scope, charged, wasPaused, wasResumed } of this.accounts.values()) {
      const { now, readings } = this.apply([], [], [this.scaleScope(scope)]);
      const { pausedForMs = 0, limits = [] } = readings[0] ?? {};
      if (wasResumed) yield { op: "resume", scope };
      if (wasPaused && pausedForMs > 0) yield { op: "pause", scope, ms: pausedForMs };
      for (const [index, limit] of scope.limits.entries()) {
        const { used = 0, reserved = 0 } = limits[index] ?? {};
        const amount = Math.min(used, charged.get(limit.name) ?? 0);
        if (limit.kind === "concurrency") yield { op: "hold", scope, limit, amount: reserved, at: now };
        else if (amount > 0) yield { op: "charge", scope, limit, amount };
      }
    }
  }

  private apply(updates: Update[], asks: Request["asks"] = [], reads: Scope[] = []): Reply {
    const now = monotonicNow() + this.offsetMs;
    const conditions = { now, wall: now, worker: "", leaseEndsAt: now + LEASE_MS, reapBefore: now, takesTurns: true };
    return reduce(this.records, { sequence: 0, updates, asks, reads }, conditions).reply;
  }

  /** A scope starts with its share of what was last seen to be in use. */
  private accountOf(scope: Scope): Account {
    let account = this.accounts.get(scope.id);
    if (account) return account;
    account = { scope, charged: new Map(), wasPaused: false, wasResumed: false };
    this.accounts.set(scope.id, account);
    const now = monotonicNow() + this.offsetMs;
    for (const known of this.scriptClient.recoveryCache.restorationsOf(scope.id, now)) {
      const update: Update =
        known.op === "restore"
          ? { op: "charge", scope, limit: known.limit, amount: known.used * this.share }
          : { op: "pause", scope, ms: known.pausedUntil - now };
      this.apply([this.scaleUpdate(update)]);
    }
    return account;
  }

  private noteUpdate(update: Update): void {
    const account = this.accountOf(update.scope);
    if (update.op === "resume") account.wasResumed = true;
    if (update.op === "pause" || (update.op === "learn" && update.pauseMs !== undefined)) account.wasPaused = true;
    // A charge with a time only moves one that has been counted.
    if (update.op === "charge" && update.at === undefined) this.noteCharge(update.scope, update.limit, update.amount);
    if (update.op === "settle") this.noteCharge(update.scope, update.limit, Math.max(0, update.to - update.from));
  }

  private noteCharge(scope: Scope, { name }: Limit, amount: number): void {
    const { charged } = this.accountOf(scope);
    charged.set(name, (charged.get(name) ?? 0) + amount);
  }

  private scale(limit: Limit): Limit {
    // What is learned meanwhile is this worker's alone already.
    if (limit.kind === "ramp" || "until" in limit) return limit;
    const { size, burst, maxSize } = limit;
    return { ...limit, size: size * this.share, burst: burst * this.share, maxSize: maxSize && maxSize * this.share };
  }

  private readonly scaleScope = ({ id, limits }: Scope): Scope => ({
    id,
    limits: limits.map((limit) => this.scale(limit)),
  });

  private scaleUpdate(update: Update): Update {
    const scope = this.scaleScope(update.scope);
    return "limit" in update ? { ...update, scope, limit: this.scale(update.limit) } : { ...update, scope };
  }

  private tidy(now: number): void {
    this.tidyAt = now + TIDY_EVERY_MS;
    for (const [scopeId, { wasResumed }] of this.accounts) {
      if (wasResumed || (this.records.get(scopeId)?.expiresAt ?? 0) > now) continue;
      this.accounts.delete(scopeId);
      this.records.delete(scopeId);
    }
  }
}
