// Whether an episode shows a rate, when nothing spaced its calls.

import {
  acceptedIn,
  type Episode,
  isLongStop,
  isRepeatedWait,
  stopMsOf,
  USUAL_WINDOW_MS,
  WAIT_ROUNDING_MS,
} from "./backoff.js";
import { FEW_CALLS } from "./cubic.js";

export interface Callers {
  /** More than a few calls with no key wait in this worker, and would leave in another burst. */
  hasBacklog: boolean;
  /** The key may well keep to the whole gate's rate, and enough calls wait to share the tries of a second burst. */
  suspectsOutage: boolean;
  /** The scope is the calls' own key, whose first refusals may yet prove to come of a shared limit. */
  isKey: boolean;
}

/** Refusals further apart than this say nothing of a rate. */
const REPEAT_MS = 10_000;
/** A long stop after no more accepted calls than this is an outage. */
const CALLS_BEFORE_OUTAGE = 2;
/** A run with more time than this for each call was mostly idle. Only a long window that repeats could have limited it. */
const LIGHT_GAP_MS = 500;
/** By this time a refused call is waiting for its last try. */
const EARLY_TRIES_MS = 20_000;

export function isOutage(episode: Episode, { hasBacklog }: Callers): boolean {
  // An upstream that reopens after each stated wait has a low limit.
  if (isRepeatedWait(episode)) return false;
  const fewCalls = episode.isFirst && !hasBacklog ? FEW_CALLS : CALLS_BEFORE_OUTAGE;
  return isLongStop(episode) && acceptedIn(episode) <= fewCalls;
}

/** Whether a stop that stated no wait has outlasted a call's early tries. Pauses that the gate chose are half the stop at most. */
const outlastsEarlyTries = (episode: Episode) =>
  episode.pauseMs <= episode.shutMs / 2 && stopMsOf(episode) > EARLY_TRIES_MS;

export function showsRate(episode: Episode, { hasBacklog, suspectsOutage, isKey }: Callers): boolean {
  const { isFirst, calls, refusals, runMs, pauses } = episode;
  if (acceptedIn(episode) === 0) return false;
  if (!isFirst && runMs < REPEAT_MS) return true;
  const isLight = !hasBacklog && runMs > LIGHT_GAP_MS * calls;
  if (isLight && (isFirst || !isLongStop(episode))) return false;
  // Only a long window that states no wait can cost a key's second burst its calls.
  if (isFirst && isKey) return !suspectsOutage && outlastsEarlyTries(episode);
  // After so short a stop a wrong rate is soon outgrown, which costs less than a second burst.
  const isWorthTrying = hasBacklog && pauses > 0 && stopMsOf(episode) <= WAIT_ROUNDING_MS;
  return isWorthTrying || refusals > 1;
}

/**
 * A stated wait of more than a usual window is a ban, or ends an allowance that nobody wants spread evenly, so it counts as one window.
 * So does a stop whose end nobody sees, as when a few callers all wait for their last tries.
 */
export function asMeasured(episode: Episode, { hasBacklog }: Callers): Episode {
  const { runMs, shutMs, pauseMs } = episode;
  if (hasBacklog || !outlastsEarlyTries(episode)) return { ...episode, pauseMs: Math.min(pauseMs, USUAL_WINDOW_MS) };
  return { ...episode, shutMs: Math.max(shutMs, USUAL_WINDOW_MS - runMs - pauseMs) };
}
