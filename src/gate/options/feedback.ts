import { checkChoice, checkOptions, checkText, invalid, isRecord, show } from "../../common/check.js";
import { DAY_MS } from "../../common/duration.js";
import type { Feedback } from "../types.js";

/** A longer wait is more likely a mistake or a ban than a throttle. It is the caller's to judge, so nothing pauses. */
export const LONGEST_PAUSE_MS = DAY_MS;

/** What most responses come to. */
export const UNREMARKABLE: Required<Feedback> = {
  throttled: false,
  retry: false,
  waitMs: null,
  quotas: [],
  failed: false,
  across: null,
};

const FIELDS = ["throttled", "retry", "waitMs", "quotas", "failed", "across"];
const BOOLEANS = [true, false];

function checkStated(value: unknown, what: string): void {
  if (value === null || value === undefined || (typeof value === "number" && value >= 0)) return;
  throw invalid(`${what} must be a number, 0 or more, or null, got ${show(value)}`);
}

function checkQuotas(quotas: unknown): void {
  if (!Array.isArray(quotas) || !quotas.every(isRecord))
    throw invalid(`quotas must be an array of objects, got ${show(quotas)}`);
  for (const quota of quotas) {
    checkText(quota.unit, "a quota's unit");
    for (const field of ["limit", "remaining", "resetMs"]) checkStated(quota[field], `a quota's ${field}`);
  }
}

/** Checks a report, and fills in what it leaves out. */
export function checkFeedback(feedback: Feedback): Required<Feedback> {
  if (feedback === UNREMARKABLE) return UNREMARKABLE;
  checkOptions(feedback, FIELDS, "report");
  const { throttled = false, retry = throttled, waitMs = null, quotas = [], failed = false, across = null } = feedback;
  if (across !== null) checkText(across, "across");
  checkChoice(throttled, BOOLEANS, "throttled");
  checkChoice(retry, BOOLEANS, "retry");
  checkChoice(failed, BOOLEANS, "failed");
  checkStated(waitMs, "waitMs");
  checkQuotas(quotas);
  return { throttled, retry, waitMs, quotas, failed, across };
}
