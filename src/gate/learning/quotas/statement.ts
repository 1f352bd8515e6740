import { USUAL_WINDOW_MS } from "../refusals/backoff.js";

/** When a call was granted, and its place in the store's count, which starts again with each round of backoff. */
export interface Place {
  grantedAt: number;
  round: number;
  sequence: number;
}

/** What one reply said of a quota. */
export interface Statement extends Place {
  name: string;
  unit: string;
  /** 0 if it is not stated. */
  size: number;
  remaining: number;
  resetMs: number;
  /** Whether the reset is the time until a bucket is full, the end of a window, or only a time to look again. */
  reset: "refill" | "window" | "unstated";
  /** What the call took of the quota, how long it waited in the gate, and whether this quota held it. */
  amount: number;
  waitedMs: number;
  wasHeld: boolean;
  /** Calls were spaced evenly at a stated rate, which keeps a rolling window nearly empty. */
  isSpaced: boolean;
  latencyMs: number;
  isRefused: boolean;
  /** The wait that the reply states outright, or 0. */
  waitMs: number;
  /** The stop that the call probed, or 0. */
  stopMs: number;
  /** A preset knows the vendor's word to be good. */
  isTrusted: boolean;
  /** The gate's own limits in the quota's unit that have a period. */
  ownLimits: { size: number; perMs: number }[];
}

/** A reset is rounded up to a second, and may be read against a date that is rounded down to one. */
export const RESET_ROUNDING_MS = 2000;
/** Rounding is much of a window this short. */
export const SHORT_MS = 3000;
/** A later reset than this needs more evidence. */
export const USUAL_RESET_MS = USUAL_WINDOW_MS + RESET_ROUNDING_MS;
/** A quota that is this full holds nobody back, and may have stopped filling. */
export const NEARLY_FULL = 0.75;
/** Each probe of a long hold may use one of a call's tries, and four must outlast a day, since a doubt can use two. */
export const HOLD_GROWTH = 11;

export const placeAt = ({ round, sequence }: Place, grantedAt: number): Place => ({ round, sequence, grantedAt });

/** What the gate's calls have taken of the quota since a place, or as much of that as the store still counts. */
export function takenSince(from: Place, { round, sequence, amount }: Place & Pick<Statement, "amount">): number {
  return (sequence - (round === from.round ? from.sequence : 0)) * amount;
}

/** The soonest that the stated reset can be, given that it was rounded up. */
export const earliestResetOf = ({ grantedAt, resetMs }: Statement) =>
  grantedAt + Math.max(0, resetMs - RESET_ROUNDING_MS);

/** Whether the quota itself refused the call, having too little left for it. */
export const isOverdraft = ({ isRefused, remaining, amount }: Statement) => isRefused && remaining < amount;

/** The wait that a refusal asks for outranks a later reset of an empty window. The reset still shows where that window ends. */
export function roomInMs({ isRefused, waitMs, remaining, reset, resetMs }: Statement): number {
  return isRefused && waitMs > 0 && remaining === 0 && reset === "window" ? Math.min(waitMs, resetMs) : resetMs;
}

/** The period of the user's own limit of the quota's size, or 0. */
export const ownPeriodMs = ({ size, ownLimits }: Statement) =>
  ownLimits.find((own) => own.size === size && own.perMs <= USUAL_RESET_MS)?.perMs ?? 0;

/** Whether the user has stated the quota beside a shorter limit. Some upstreams state only the one with less left. */
export const isLongerOfTwo = (stated: Statement) => stated.ownLimits.some(({ perMs }) => perMs < ownPeriodMs(stated));

/** The share of a quota that the call found. */
export const levelOf = ({ remaining, amount }: Statement, capacity: number) => (remaining + amount) / capacity;
