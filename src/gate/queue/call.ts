import { AsyncResource } from "node:async_hooks";
import type { Heap, HeapItem, Timed } from "../../common/heap.js";
import type { ResolvedCallOptions } from "../options/call-options.js";
import type { Route } from "../options/rules.js";
import type { Work } from "../run/work.js";

/** A waiting call, with its caller's async context. A million of them may wait, so every field counts. */
export class Call extends AsyncResource {
  /** Set while the call waits. */
  lane: Lane | undefined = undefined;
  previous: Call | undefined = undefined;
  next: Call | undefined = undefined;
  deadline: Deadline | undefined = undefined;
  /** Takes up room only in a queue that drops its oldest calls. */
  declare heapIndex: number;

  constructor(
    readonly options: ResolvedCallOptions,
    /** Left out by `acquire`, whose caller gets the permit. */
    readonly work: Work | undefined,
    readonly resolve: (result: unknown) => void,
    readonly reject: (error: unknown) => void,
    /** The order of arrival, which a retry keeps. */
    readonly order: number,
    /** In whole milliseconds, which V8 stores inline. */
    readonly queuedAt: number,
  ) {
    super("Headgate", MANUAL_DESTROY);
  }
}

// Otherwise Node would track the garbage collection of each call whenever destroy hooks are on.
const MANUAL_DESTROY = { requireManualDestroy: true };

/**
 * The waiting calls of one key and priority that cost something of the same units, in the order that they will start.
 * A retry has a lane to itself.
 */
export class Lane implements HeapItem {
  head: Call | undefined = undefined;
  tail: Call | undefined = undefined;
  size = 0;
  heapIndex = 0;
  parkedIn: ParkedLanes | undefined = undefined;
  /** The group that this lane has left, whose next lane follows once this one has been seen to. */
  unparkedFrom: ParkedLanes | undefined = undefined;
  /** What last held it. */
  heldBy: KnownHold | undefined = undefined;
  /** Since when others have been taking the room that it waits for, or Infinity. */
  overdueFrom = Number.POSITIVE_INFINITY;
  /** In how many of its scopes, from the narrowest, the store may keep a ticket for it. */
  ticketScopes = 0;

  constructor(
    readonly id: string,
    public route: Route,
    readonly priority: number,
    readonly units: string,
    public turn: number,
    /** Orders lanes that share a turn, by their first calls. */
    public headRank: number,
  ) {}
}

/** Lanes of the same units that one scope holds. They leave one by one, so reopening costs the same however many wait. */
export interface ParkedLanes {
  scopeId: string;
  units: string;
  lanes: Heap<Lane>;
}

/** A limit or a pause that, as the store last answered, holds calls in a scope. */
export interface KnownHold {
  scopeId: string;
  /** The limit's name, or undefined for a pause. */
  limit: string | undefined;
  /** It is sure to last until this time. */
  sureUntil: number;
  /** When the store was asked again, or Infinity. */
  liftedAt: number;
}

/** When a call gives up, with its entry among the deadlines of each of its scopes. */
export interface Deadline extends Timed {
  call: Call;
  entries: (Timed & { call: Call; scopeId: string })[];
}
