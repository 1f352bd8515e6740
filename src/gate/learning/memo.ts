import type { Learned } from "../../stores/contract.js";

/** The notes that all workers keep on one upstream. Times are the store's, and rates are calls per second. */
export interface Memo {
  /** Counts throttling episodes. Refusals of calls granted before the latest one began belong to it. */
  episode: number;
  outage?: Outage;
  search?: Search | undefined;
  /** Set while refusals are taken for strays. */
  strays?: Strays | undefined;
  /** One per adaptive concurrency limit. */
  climbs?: Climb[];
}

/** The latest stretch in which the upstream took nothing: an episode, and those that began with a refused probe. */
export interface Outage {
  from: number;
  until: number;
  /** How many probes were refused. */
  strikes: number;
  firstBackoffMs: number;
  wasPaced: boolean;
  /** What came before it, if that says something of the upstream's rate. */
  run?: Run | undefined;
}

/** The calls between two outages. */
export interface Run {
  calls: number;
  ms: number;
  /** The bounds of the ceiling that may be drawn from it. */
  least: number;
  most: number;
  /** A better ceiling than the run's average, unless a long outage follows. */
  lately: number;
  /** The share of a pace that calls achieve. A busy process is late for some of its turns. */
  share: number;
}

/** The search for the rate of an upstream that does not state it. */
export interface Search {
  /** The rate at which the upstream last began to refuse. */
  ceiling: number;
  /** The ceiling comes from unpaced calls, and may be far too low. */
  isRough: boolean;
  /** How often the pace has been raised since. */
  steps: number;
  /** How much recent refusals looked like strays. */
  suspicions: number;
  /** Where the round that is being measured began. */
  at: number;
  admitted: number;
  /** The rate of the last round, and what share of its pace that was. */
  lastRate: number;
  lastShare: number;
  /** Calls have at some time been too few to keep up with the pace. */
  wasSlack: boolean;
}

/** The trial of refusals as strays, which have nothing to do with the rate. */
export interface Strays {
  until: number;
  /** Recent refusals, less those that the accepted calls excuse. */
  refusals: number;
  /** The pace at the refusal that began the trial. */
  refusedPace?: number;
  /** The upstream has since sustained clearly more than that pace. */
  isProven?: boolean;
}

/** How calls fared at one size of a concurrency limit. */
export interface Trial {
  size: number;
  /** The mean logarithm of latency, plus a penalty for failures. */
  strain: number;
  /** The variance of that mean. */
  variance: number;
}

/** The search for the size of an adaptive concurrency limit. */
export interface Climb {
  name: string;
  /** Counts changes. A call says something only of the round that granted it. */
  round: number;
  at: number;
  /** The size before this one. */
  from: number;
  /** The sizes on both sides are worse, as far as is known. */
  isReturn: boolean;
  /** What this round is compared with. */
  last?: Trial | undefined;
  /** How many more steps up are short ones, since the upstream has lately shown a limit. */
  shortSteps: number;
  /** The size that last overloaded the upstream, and when it may be tried again. */
  wall?: { size: number; until: number } | undefined;
}

// Every reply to a gate that has learned something reads the notes, and they seldom change.
let lastText: string | undefined;
let lastMemo: Memo = { episode: 0 };

/** The result is shared: copy it before changing it. */
export function memoOf(learned: Learned | undefined): Readonly<Memo> {
  if (learned?.memo !== lastText) {
    lastMemo = learned ? JSON.parse(learned.memo) : { episode: 0 };
    lastText = learned?.memo;
  }
  return lastMemo;
}
