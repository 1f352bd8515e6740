import type { Draft } from "./draft.js";
import type { Outage, Run, Search, Strays } from "./memo.js";

/**
 * Refusals that have nothing to do with the rate would cut a pace for ever. A real limit lets more calls through
 * between refusals as the pace falls, and strays do not. Once cuts are seen not to help, refusals are put on trial as
 * strays: the pace climbs on for as long as they stay rare and irregular.
 */

/** The calls since the last outage. */
type Latest = Pick<Run, "calls" | "ms">;

const SUSPICIONS = 3;
const FADING = 0.4;
/** A run of under this share of the calls of the one before is shorter by more than a limit's jitter. */
const SHORTER = 0.8;
/** Runs that differ by no more than this share were both ended by one limit. */
const ALIKE = 0.1;
const TRIAL_MS = 300_000;

/** A real limit that is overrun refuses several calls at once, or one after another. */
const ON_TRIAL = { mostRefusals: 4, callsPerStray: 8 };
const PROVEN = { mostRefusals: 8, callsPerStray: 2.5 };
const MOST_STRIKES = 2;
/** No limit refuses one pace and then sustains this many times as much. */
const PROOF = 1.25;
const FEWEST_CALLS_OF_PROOF = 4;

/** Or a real limit stays shut for this long, and for this many calls' worth. */
const LONG_OUTAGE_MS = 1000;
const LONG_OUTAGE_CALLS = 6;
/** Strays often say "Retry-After: 1", so it takes more than that to rule them out. */
const DECISIVE_OUTAGE_MS = 2500;

function isLong({ from, until }: Outage, { ceiling }: Search, leastMs: number): boolean {
  return Math.round(until - from) >= Math.max(leastMs, (LONG_OUTAGE_CALLS * 1000) / ceiling);
}

function isRegular({ run }: Outage, { calls }: Latest): boolean {
  return Math.abs(calls - (run?.calls ?? 0)) <= calls * ALIKE;
}

/** The rate of the slower of the two runs around an outage, the outage included. One run alone may be a burst. */
function sustainedRate({ from, until, run }: Outage, latest: Latest): number {
  const rateOf = ({ calls, ms }: Latest) => (calls < FEWEST_CALLS_OF_PROOF ? 0 : (calls * 1000) / (ms + until - from));
  return run ? Math.min(rateOf(run), rateOf(latest)) : 0;
}

function toleranceOf({ isProven }: Strays): typeof ON_TRIAL {
  return isProven ? PROVEN : ON_TRIAL;
}

/** Notes one more refusal, which may be the latest of `strikes` refused probes. Too many are no strays. */
export function doubtStrays(draft: Draft, strikes = 0): void {
  const { memo } = draft;
  if (!memo.strays) return;
  if (++memo.strays.refusals > toleranceOf(memo.strays).mostRefusals || strikes > MOST_STRIKES) memo.strays = undefined;
  draft.keepFor(0);
}

function suspicionsAfter(search: Search, last: Outage, latest: Latest, pace: number): number {
  const { suspicions, isRough, ceiling } = search;
  if (last.strikes > 1 || isLong(last, search, DECISIVE_OUTAGE_MS)) return 0;
  const isBrief = !isLong(last, search, LONG_OUTAGE_MS);
  // A rough ceiling may be far too low, and a stray must not make it stick.
  if (isRough) return isBrief && last.strikes === 0 ? SUSPICIONS : SUSPICIONS - 1;
  if (last.strikes > 0) return 0;
  if (pace > ceiling || isRegular(last, latest)) return suspicions * FADING;
  // A limit that has just fallen also shortens a run, but only once.
  if (latest.calls < SHORTER * (last.run?.calls ?? 0)) return suspicions >= 1 ? SUSPICIONS : suspicions + 1;
  return isBrief && latest.calls >= ON_TRIAL.callsPerStray ? suspicions + 1 : suspicions;
}

/** Weighs the refusal that ends the latest run. */
export function weighRefusal(draft: Draft, last: Outage, latest: Latest, pace: number | undefined): void {
  const { memo, now } = draft;
  const { search, strays } = memo;
  // One refused probe may be just another stray, however long the backoff that followed.
  const wasShut = search && last.strikes !== 1 && isLong(last, search, DECISIVE_OUTAGE_MS);
  if (strays && strays.until > now && !wasShut) {
    if (strays.refusedPace && sustainedRate(last, latest) > PROOF * strays.refusedPace) strays.isProven = true;
    // What is left of this credit pays for the other refusals of the same burst.
    const credit = isRegular(last, latest) ? 0 : latest.calls / toleranceOf(strays).callsPerStray;
    strays.refusals = Math.max(0, strays.refusals) - credit;
    doubtStrays(draft);
    return;
  }
  memo.strays = undefined;
  if (!search || pace === undefined) return;
  search.suspicions = suspicionsAfter(search, last, latest, pace);
  if (search.suspicions < SUSPICIONS) return;
  search.suspicions = 0;
  memo.strays = { until: now + TRIAL_MS, refusals: 1, refusedPace: pace };
}
