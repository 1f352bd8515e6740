import { FOREVER } from "../common/clock.js";
import { withGrant } from "../limits/holders.js";
import { amountFor, type Demand, isLeased, type Limit, landingDelayMs } from "../limits/limit.js";
import { charge, land, waitMs } from "../limits/usage.js";
import type { Landing, Scope, Shortcut } from "./contract.js";
import type { MemoryRecords } from "./memory-records.js";
import { createRecord, keep, type ScopeRecord, usageOf } from "./scope-record.js";

function needsReducer(record: ScopeRecord, now: number): boolean {
  return record.pausedUntil > now || record.line !== undefined || record.learned !== undefined;
}

/** The reducer's rules for the common case: no budget, calendar, pause, line or learning. */
export class MemoryShortcut implements Shortcut {
  constructor(
    private readonly records: MemoryRecords,
    private readonly worker: string,
  ) {}

  admit(scopes: readonly Scope[], demand: Demand, monotonicTime: number): number | undefined {
    const now = monotonicTime + this.records.epoch;
    return this.admitFrom(0, 0, scopes, demand, now, undefined) ? now : undefined;
  }

  land({ scope, limit, amount, at }: Landing, monotonicTime: number): number | undefined {
    const now = monotonicTime + this.records.epoch;
    const record = this.records.get(scope.id);
    if (!record || needsReducer(record, now) || limit.calendar) return undefined;
    const usage = usageOf(record, limit, now);
    land(usage, limit, now, amount, at);
    keep(record, usage, limit, now, now);
    return now;
  }

  /** Checks one limit, then the rest, and charges on the way back: all or nothing, with no list to allocate. */
  private admitFrom(
    at: number,
    index: number,
    scopes: readonly Scope[],
    demand: Demand,
    now: number,
    current: ScopeRecord | undefined,
  ): boolean {
    const { id, limits } = scopes[at] as Scope;
    const stored = current ?? this.records.get(id);
    if (stored && needsReducer(stored, now)) return false;
    if (index === limits.length)
      return at + 1 === scopes.length || this.admitFrom(at + 1, 0, scopes, demand, now, undefined);
    const limit = limits[index] as Limit;
    const amount = amountFor(limit, demand);
    if (amount === undefined) return this.admitFrom(at, index + 1, scopes, demand, now, stored);
    if (limit.calendar || limit.kind === "budget") return false;
    const record = stored ?? createRecord();
    const usage = usageOf(record, limit, now);
    if (waitMs(usage, limit, now, amount, 0) > 0) return false;
    const isLast = index + 1 === limits.length && at + 1 === scopes.length;
    if (!isLast && !this.admitFrom(at, index + 1, scopes, demand, now, record)) return false;
    charge(usage, limit, now, amount, now + landingDelayMs(limit, demand));
    if (isLeased(limit)) usage.holders = withGrant(usage.holders, { worker: this.worker, amount, expiresAt: FOREVER });
    keep(record, usage, limit, now, now);
    if (!stored) this.records.set(id, record);
    return true;
  }
}
