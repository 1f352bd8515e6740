import { backoffMs, FIRST_BACKOFF_MS } from "./backoff.js";
import type { Draft } from "./draft.js";
import type { Outcome } from "./learn.js";
import type { Lesson } from "./lessons.js";
import { memoOf, type Outage } from "./memo.js";
import { endRun, fitPace, paceOf, restartRound } from "./pace.js";
import { RAMP_MS, rampAfter } from "./ramps.js";
import { doubtStrays } from "./strays.js";

const MEMORY_MS = 60_000;
/** A pace that was only just too fast needs no more than a few calls' rest. */
const GAPS_OF_REST = 3;
const SHORTEST_BACKOFF_MS = 20;
/** A stated wait may be rounded up by this much. */
const ROUNDING_MS = 1000;

function firstBackoffMs(draft: Draft): number {
  const pace = paceOf(draft);
  const { from = 0, until = 0 } = draft.memo.outage ?? {};
  const unpacedMs = draft.memo.strays ? 0 : FIRST_BACKOFF_MS;
  const restMs = Math.max(SHORTEST_BACKOFF_MS, pace ? (GAPS_OF_REST * 1000) / pace : unpacedMs);
  // An upstream that counts in long windows will stay shut for long again, and each probe spends a call's retry.
  return Math.max(restMs, (until - from) / 5);
}

/**
 * A throttled call pauses every worker, and is followed by a probe and a ramp. All the refusals of one burst count once.
 * Unless a stated quota explains the refusal, it also sets the pace.
 */
export function throttleLesson({ scope, grant }: Outcome, waitMs: number | null, isExplained: boolean): Lesson {
  const atGrant = grant.learned?.get(scope.id);
  const { episode } = memoOf(atGrant);
  const callsBefore = (atGrant?.admitted ?? 1) - 1;
  return (draft) => {
    const { memo, now } = draft;
    if (episode < memo.episode) {
      if (!memo.strays) return;
      doubtStrays(draft);
      // If that has ended the trial, the pace must come down.
      if (memo.outage) fitPace(draft, memo.outage, 0);
      return;
    }
    if (callsBefore === 0) doubtStrays(draft, (memo.outage?.strikes ?? 0) + 1);
    memo.episode = episode + 1;
    const outage: Outage =
      memo.outage && callsBefore === 0
        ? { ...memo.outage, strikes: memo.outage.strikes + 1 }
        : {
            from: now,
            until: now,
            strikes: 0,
            firstBackoffMs: firstBackoffMs(draft),
            wasPaced: paceOf(draft) !== undefined,
            run: isExplained ? undefined : endRun(draft, callsBefore, grant.now),
          };
    draft.pauseMs = waitMs ?? backoffMs(outage.strikes, outage.firstBackoffMs, outage.wasPaced);
    // Time in which nobody called is no part of the outage.
    outage.from += Math.max(0, now - outage.until);
    outage.until = now + draft.pauseMs;
    memo.outage = outage;
    fitPace(draft, outage, waitMs === null ? draft.pauseMs : Math.min(waitMs, ROUNDING_MS));
    restartRound(draft, outage.until, 0);
    draft.lift(({ kind }) => kind === "ramp");
    const isProbeEnough = paceOf(draft) !== undefined || memo.strays !== undefined;
    draft.impose(rampAfter(memo.episode, isProbeEnough), draft.pauseMs + RAMP_MS);
    draft.keepFor(draft.pauseMs + MEMORY_MS);
  };
}
