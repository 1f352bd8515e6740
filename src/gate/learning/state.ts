import type { Amounts } from "../../limits/limit.js";
import type { Learned } from "../../stores/contract.js";
import type { SizeSearch } from "./concurrency/hill-climbing.js";
import type { KeyRefusal } from "./keys/reach.js";
import type { QuotaModel } from "./quotas/model.js";
import type { Episode } from "./refusals/backoff.js";
import type { RateSearch } from "./refusals/cubic.js";
import type { Callers } from "./refusals/measuring.js";
import type { Noise } from "./refusals/noise.js";

/** The state of each controller for one scope, shared by all workers. Times are the store's. */
export interface LearnerState {
  episode?: Episode;
  /** How calls were going out when the episode began: in a burst that a stated rate allows, or at this pace. */
  isBurst?: boolean;
  pace?: RateSearch | undefined;
  /** Set if the episode may give a rate. */
  measuring?: (Callers & { isStated: boolean }) | undefined;
  search?: RateSearch | undefined;
  /** A limit of this many calls a second or more is only a cap. */
  disprovedRate?: number | undefined;
  noise?: Noise;
  costEvidence?: Amounts;
  quotas?: QuotaModel[];
  /** One for each adaptive concurrency limit. */
  sizes?: SizeSearch[];
  refusedKeys?: KeyRefusal[];
  /** When one of the scope's keys last had its first refusal. */
  firstKeyRefusalAt?: number;
  /** A key's learned spacing is kept for hours only if the key still calls at this time, since many never come back. */
  keepSpacingFrom?: number | undefined;
  /** Calls get back too much of this unit to be spaced by their estimates of it. */
  refundedUnit?: string | undefined;
}

/** Raised when a state changes its shape. What another version stored is then learned again, while its limits run out. */
const VERSION = 21;
const BLANK: LearnerState = {};

// Every reply to a gate that has learned something reads the state, which seldom changes.
let lastText: string | undefined;
let lastState = BLANK;

export function stateOf(learned: Learned | undefined): Readonly<LearnerState> {
  if (learned?.memo !== lastText) {
    const stored = learned && JSON.parse(learned.memo);
    lastState = stored?.version === VERSION ? stored : BLANK;
    lastText = learned?.memo;
  }
  return lastState;
}

export function memoOf(state: LearnerState): string {
  return JSON.stringify({ ...state, version: VERSION });
}

/** The round of backoff in which a call was granted with this knowledge, and its place in the store's count. */
export function placeOf(learned: Learned | undefined): { round: number; sequence: number } {
  return { round: stateOf(learned).episode?.round ?? 0, sequence: learned?.admitted ?? 0 };
}

/** Whether no call but a probe has been granted since a pause began. */
export function awaitsProbe(learned: Learned | undefined): boolean {
  return (learned?.admitted ?? 0) <= 1 && (stateOf(learned).episode?.pauses ?? 0) > 0;
}

/** Whether a call that was granted with this knowledge was the first after a pause. */
export function isProbe(learned: Learned | undefined): boolean {
  return learned?.admitted === 1 && awaitsProbe(learned);
}
