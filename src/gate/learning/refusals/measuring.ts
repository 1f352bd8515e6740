// Whether an episode shows a rate when nothing spaced its calls, or disproves the pace that did.

import {
  acceptedIn,
  type Episode,
  isConfirmed,
  isLongStop,
  isRepeatedWait,
  LONG_STOP_MS,
  stopMsOf,
  stoppedRunOf,
  USUAL_WINDOW_MS,
  WAIT_ROUNDING_MS,
} from "./backoff.js";
import { believedRate, FEW_CALLS, isAbovePlateau, type RateSearch } from "./cubic.js";
import type { Run } from "./goodput.js";

export interface Callers {
  /** The scope has most of the calls, and more than a few wait in this worker and would leave in another burst. */
  hasBacklog: boolean;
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
/** A goodput is far under a pace at this share of it, even if the upstream had room for these calls more. */
export const FAR_UNDER = { share: 0.25, calls: 2 };

export function isOutage(episode: Episode, { hasBacklog }: Callers): boolean {
  // An upstream that reopens after each stated wait has a low limit.
  if (isRepeatedWait(episode)) return false;
  const fewCalls = episode.isFirst && !hasBacklog ? FEW_CALLS : CALLS_BEFORE_OUTAGE;
  return isLongStop(episode) && acceptedIn(episode) <= fewCalls;
}

/**
 * Whether a long stop more likely came of an outage than of the pace. A usual window would have objected sooner, and
 * reopened sooner. A longer one shows itself by another stop, which a few callers would not have the tries for.
 */
export function interruptsPace(episode: Episode, pace: RateSearch, { hasBacklog }: Callers): boolean {
  const { openMs, shutMs, stopBeforeMs } = episode;
  const isLoneStop = isConfirmed(episode) && isLongStop(episode) && stopBeforeMs <= LONG_STOP_MS;
  return hasBacklog && isLoneStop && !isAbovePlateau(pace) && Math.max(openMs, shutMs) > USUAL_WINDOW_MS;
}

/** One stop may be an outage. Two in a row that leave the goodput far under a pace disprove it, unless it has once held. */
export function disprovesPace(episode: Episode, pace: RateSearch, callers: Callers): boolean {
  const farUnder = FAR_UNDER.share * believedRate(pace);
  const isFarUnder = (run: Run | undefined) => !!run && ((run.accepted + FAR_UNDER.calls) * 1000) / run.ms < farUnder;
  // A long wait that is always the same may be a penalty, which says nothing of the rate.
  if (episode.followsLongRun || isOutage(episode, callers) || (isRepeatedWait(episode) && isLongStop(episode)))
    return false;
  return episode.bestGoodput < farUnder && isFarUnder(episode.stoppedRunBefore) && isFarUnder(stoppedRunOf(episode));
}

/** Whether a stop that stated no wait has outlasted a call's early tries. Pauses that the gate chose are half the stop at most. */
const outlastsEarlyTries = (episode: Episode) =>
  episode.pauseMs <= episode.shutMs / 2 && stopMsOf(episode) > EARLY_TRIES_MS;

/** Whether a second burst into the stop would cost a key's few callers their calls. */
export const endangersCalls = (episode: Episode, { isKey, hasBacklog }: Callers) =>
  episode.isFirst && isKey && !hasBacklog && outlastsEarlyTries(episode);

export function showsRate(episode: Episode, { hasBacklog, isKey }: Callers): boolean {
  const { isFirst, calls, refusals, runMs, pauses, statesWait } = episode;
  if (acceptedIn(episode) === 0) return false;
  if (!isFirst && runMs < REPEAT_MS) return true;
  const isLight = !hasBacklog && runMs > LIGHT_GAP_MS * calls;
  if (isLight && (isFirst || !isLongStop(episode))) return false;
  // A first stop may be an outage or a key's ban, and a second burst tells at little cost.
  const mayBeBan = isKey && statesWait && stopMsOf(episode) > WAIT_ROUNDING_MS;
  if (isFirst && (mayBeBan || (!hasBacklog && (isKey || !statesWait)))) return outlastsEarlyTries(episode);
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
