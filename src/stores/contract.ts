import type { Amounts, Demand, Limit } from "../limits/limit.js";
import type { Observation } from "../limits/usage.js";
import type { JobTable } from "./jobs.js";
import type { Presence } from "./presence.js";

/** Holds the usage of limits. Gates of one name on one store share it. */
export interface Store {
  /** Whether other processes can reach it. A shared store answers asynchronously and leases what calls hold. */
  readonly isShared: boolean;
  /** Does no I/O. */
  open(gate: string, wake: Wake, standIn?: StandIn): Session;
  /** Where batch jobs keep checkpoints. Only a shared store has it. Does no I/O. */
  openJobs?(): JobTable;
}

/** Says that calls held in a scope, or in any if none is named, may fit now. */
export type Wake = (scopeId?: string) => void;

/** Says that the store is down and the session answers in its place, or with no cause, that the store is back. */
export type StandIn = (cause?: Error) => void;

/** One gate's use of a store, which counts each session as a worker. */
export interface Session {
  /**
   * Applies the request atomically: updates, then asks, then reads. One exchange is in flight at a time.
   * After a failure the same request is sent again, and must take effect only once.
   * A `HeadgateError` says that nothing was applied and that trying again will not help.
   */
  exchange(request: Request): Reply | Promise<Reply>;
  /** Only a store in this process has one. */
  readonly shortcut?: Shortcut;
  /**
   * Leaves a sign of life, which `close` takes back. The first comes before the first exchange, and is sent by the time
   * of its reply, since the process may then exit. The store keeps the latest until it has been written.
   */
  announce?(presence: Presence): void;
  close(): void | Promise<void>;
}

/**
 * The commonest operations, without an exchange. `admit` and `update` take the monotonic time and return the store's.
 * Undefined says that nothing was done, and that it takes an exchange after all.
 */
export interface Shortcut {
  prepare(scopes: readonly Scope[], demand: Demand): QuickAsk | undefined;
  update(update: UsageUpdate, monotonicTime: number): number | undefined;
}

/** An ask for one call, which may be made any number of times. */
export interface QuickAsk {
  admit(monotonicTime: number): number | undefined;
}

/** The id of the scope that all of a gate's calls pass. */
export const WHOLE_GATE = "";

/** The gate, a key or one part of a key, with the limits that count per that. Each scope is one stored record. */
export interface Scope {
  readonly id: string;
  readonly limits: readonly Limit[];
}

export interface Request {
  /** Rises by one with each new request of a session. */
  sequence: number;
  updates: Update[];
  /** In the scheduler's order. */
  asks: Ask[];
  reads: Scope[];
}

/** Identical calls that want to start. */
export interface Ask extends Demand {
  /** Narrowest first and the whole gate last: one order for every worker, so that their tickets cannot deadlock. */
  scopes: readonly Scope[];
  /** Default 0, and no higher than that of the asks before it. */
  priority?: number;
  /** Always 1 under a budget, whose sums must be exact. */
  count: number;
  /** Calls that wait behind these and are in no ask. */
  behind: number;
  /** Whether the calls will wait if held, and so need a place in line. */
  waits: boolean;
  /** A bucket with too little burst to make up for a late ask may grant calls this far ahead of their turns. */
  leadMs?: number;
  /** The time that their `maxWait` has to spare, which bounds the leads that other workers lend to them. Default: any. */
  spareMs?: number;
}

/** Times in updates are on the limit's clock: `wall` for a calendar limit, `now` for the rest. */
export type Update = { scope: Scope } & (
  | { op: "arrive"; limit: Limit; amount: number; at: number }
  /** `at` is when the charge arrives at the latest; with `arrived`, it has arrived by now. */
  | { op: "settle"; limit: Limit; from: number; to: number; at: number; arrived: boolean }
  /** With `at`, it puts back what a `settle` has just taken off, as on its way until then. */
  | { op: "charge"; limit: Limit; amount: number; at?: number }
  /** All that this worker holds of a leased limit, from grants in the period of `at`. Renews the lease. */
  | { op: "hold"; limit: Limit; amount: number; at: number }
  | ({ op: "observe"; limit: Limit } & Observation)
  /** Only ever extends a pause. */
  | { op: "pause"; ms: number }
  /** Ends a pause, drops what is learned, and starts ramps again. */
  | { op: "resume" }
  /** Gives up this worker's places in line, except those that the request's asks take. */
  | { op: "leave" }
  /** Takes a grant that was never used off `admitted`, if what is learned still has the version that the grant saw. */
  | { op: "undo"; ifVersion: string }
  /**
   * Replaces what is learned, if its version is still `ifVersion` ("" for none). With `pauseMs` it also pauses and
   * resets `admitted`; and if it then fails, the request's asks go unanswered, so that none slips in before the pause.
   */
  | { op: "learn"; ifVersion: string; knowledge: Knowledge; pauseMs?: number }
);

export type UsageUpdate = Extract<Update, { limit: Limit }>;

/** What workers have learned about an upstream. The store enforces it; the policy behind it is the gate's. */
export interface Knowledge {
  version: string;
  /** The policy's own notes. */
  memo: string;
  /** Applied beside the scope's own limits, each until its time. */
  limits: (Limit & { until: number })[];
  /** The sizes of adaptive limits. */
  sizes: { name: string; size: number }[];
  expiresAt: number;
}

export interface Learned extends Knowledge {
  /** Calls granted in the scope since the knowledge began or last had a `pauseMs`, less those that were undone. */
  admitted: number;
}

/** The store's time. It never runs backwards, and `wall` differs from it only after the wall clock has jumped. */
export interface Moment {
  now: number;
  wall: number;
}

export interface Reply extends Moment {
  /** One per ask, or none at all if the asks went unanswered. */
  answers: Answer[];
  /** By scope id, for each scope in the request that has learned something. */
  learned: Map<string, Learned> | undefined;
  /** One per read. */
  readings: ScopeReading[];
  /** Budgets whose settled spend has just been seen to reach 80%. Each is reported to one worker. */
  low: { scopeId: string; limit: Limit; spent: number }[];
}

/** Calls neither granted, held nor refused were behind a hold in one of their scopes, and count its unit. */
export interface Answer {
  granted: number;
  /** Set if calls were granted ahead of their turns: when the last may start, and the time between them. */
  schedule?: { lastInMs: number; gapMs: number };
  hold?: Hold;
  /** A budget is spent. */
  refusal?: { limit: string; retryAfterMs: number | undefined };
}

export interface Hold {
  /** The first of the ask's scopes that holds it. */
  scopeId: string;
  /** The name of the limit with the longest wait there, or undefined for a pause. */
  limit: string | undefined;
  /** Later calls that cost nothing of this unit may pass. `PER_CALL` holds them all. */
  unit: string;
  /** How long that scope is sure to hold the ask. */
  scopeWaitMs: number;
  /** How long any of its scopes is sure to. */
  waitMs: number;
  /** When to ask again if not woken. Infinity only in a store that is not shared. */
  askAgainMs: number;
}

export interface ScopeReading {
  pausedForMs: number;
  /** The scope's own limits, with adaptive sizes, then the learned ones. */
  limits: { limit: Limit; isLearned: boolean; used: number; reserved: number; resetMs: number }[];
}

/** A place in a scope's line, for one worker's calls of one priority. */
export interface Ticket {
  worker: string;
  priority: number;
  /** How many of the worker's tickets of this priority its calls have passed. */
  rank: number;
  /** The round in which its next call is served. Within a round, the line's order decides. */
  turn: number;
  /** The cost of that call, the share of limits that is kept from it, and how many calls wait. */
  cost: Amounts;
  reserve: number;
  calls: number;
  /** How far ahead its worker asks for calls. */
  leadMs: number;
  /** The soonest that the call can be granted, by its own worker's limits. */
  dueAt: number;
  /** A concurrency limit that holds it, and the most that can be held of that limit for the call to fit. */
  slots: { name: string; mostHeld: number } | undefined;
  /** How often what holds the call has moved between a wider scope and this one. */
  moves: number;
  /** When it will ask again by itself. */
  asksAt: number;
  expiresAt: number;
}

/** A live worker renews its leases every `RENEW_MS`. They end `LEASE_MS` after the last renewal. */
export const RENEW_MS = 1000;
export const LEASE_MS = 6000;
/** After an outage, live workers get this long to renew before any lease is reaped. */
export const GRACE_MS = 2500;
