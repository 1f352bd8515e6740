import { checkChoice, checkCount, checkOptions, checkSignal, invalid, isRecord, show } from "../../common/check.js";
import { parseDuration } from "../../common/duration.js";
import type { Key } from "../../limits/define.js";
import type { Amounts } from "../../limits/limit.js";
import { type PerKey, readPerKey } from "../../limits/per-key.js";
import type { CallOptions } from "../types.js";
import { readCost } from "./cost.js";

/** A call's options, checked and with the gate's defaults filled in. */
export interface ResolvedCallOptions {
  readonly cost: Amounts;
  /** As the caller gave it. */
  readonly key: Key | undefined;
  readonly priority: number;
  /** The share of limits that is kept from the call: the gate's, or 0 for an urgent call. */
  readonly reserve: number;
  readonly signal: AbortSignal | undefined;
  readonly maxWaitMs: number;
  readonly maxPauseMs: number;
  readonly retries: number;
  /** Counts from its arrival upstream. */
  readonly isRemote: boolean;
  readonly upstreamPerKey: PerKey | undefined;
  /** Set on a retry that joins the queue as a new call would. */
  readonly losesPlace?: boolean;
}

const CALL_OPTIONS = [
  "cost",
  "key",
  "priority",
  "signal",
  "maxWait",
  "maxPause",
  "retries",
  "countFrom",
  "upstreamPerKey",
];
const COUNT_FROM = ["start", "arrival"];

export function defaultCallOptions(cost: Amounts, maxWaitMs: number, reserve: number): ResolvedCallOptions {
  return {
    cost,
    key: undefined,
    priority: 0,
    reserve,
    signal: undefined,
    maxWaitMs,
    maxPauseMs: Number.POSITIVE_INFINITY,
    retries: 0,
    isRemote: false,
    upstreamPerKey: undefined,
  };
}

export function checkUpstreamPerKey(value: unknown): PerKey | undefined {
  return value === undefined ? undefined : readPerKey(value, "upstreamPerKey");
}

export function resolveCallOptions(
  options: CallOptions | undefined,
  defaults: ResolvedCallOptions,
): ResolvedCallOptions {
  if (options === undefined) return defaults;
  checkOptions(options, CALL_OPTIONS, "a call");
  const { cost, key, priority = 0, signal, maxWait, maxPause, retries, countFrom, upstreamPerKey } = options;
  if (!Number.isFinite(priority)) throw invalid(`priority must be a finite number, got ${show(priority)}`);
  if (signal !== undefined && signal !== null) checkSignal(signal, "signal");
  return {
    cost: cost === undefined ? defaults.cost : readCost(cost, defaults.cost),
    key: isRecord(key) ? ({ ...key } as Key) : key,
    priority,
    reserve: priority > 0 ? 0 : defaults.reserve,
    signal: signal ?? undefined,
    maxWaitMs: maxWait === undefined ? defaults.maxWaitMs : parseDuration(maxWait, "maxWait"),
    maxPauseMs: maxPause === undefined ? defaults.maxPauseMs : parseDuration(maxPause, "maxPause"),
    retries: retries === undefined ? 0 : checkCount(retries, "retries"),
    isRemote: countFrom !== undefined && checkChoice(countFrom, COUNT_FROM, "countFrom") === "arrival",
    upstreamPerKey: checkUpstreamPerKey(upstreamPerKey),
  };
}
