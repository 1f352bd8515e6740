// Slow start, as in TCP: how many calls may be unanswered grows with how many the upstream has taken.

import type { LimitDefinition } from "../../limits/define.js";
import { type Limit, PER_CALL } from "../../limits/limit.js";

/** The longest to wait for a reply before a call is taken to have been accepted. */
export const PROBE_MS = 2000;
/** A refusal takes no work, so it is usually back within this time, however slow other replies are. */
export const REFUSAL_MS = { near: 120, far: 300 };
/** A ramp that doubles at least once per `PROBE_MS` is past mattering by then. */
export const RAMP_MS = 10 * PROBE_MS;
/** The longer an upstream has been shut, the likelier a probe is to be refused, so a slow refusal is worth a longer wait. */
const SLOW_PROBE = { ofShut: 3, longestMs: RAMP_MS / 2 };
/** A limit with a shorter period is met again so soon that one refused burst is a small share of the calls. */
const LONG_PERIOD_MS = 2000;

const ALL = Number.MAX_SAFE_INTEGER;
const RAMP = { kind: "ramp", unit: PER_CALL, burst: 0, perMs: RAMP_MS } as const;

/** The first call goes alone, so that its reply can state the limit before that is passed. */
export const WARM_UP: Limit = {
  ...RAMP,
  name: "warm-up",
  size: ALL,
  perMs: 60_000,
  transitMs: PROBE_MS,
  remoteOnly: true,
};

/** A burst goes out in steps of a fifth, so that a refusal can stop it. */
const STEPS: Limit = {
  ...RAMP,
  name: "burst steps",
  size: 1 / 5,
  burst: 4,
  transitMs: REFUSAL_MS.near,
  remoteOnly: true,
};
/** With no limit to go by, a refusal is likely, so the steps start smaller and wait for one from far away. Being slower, they grow faster. */
const WARY_STEPS: Limit = { ...STEPS, size: 1 / 3, burst: 2, transitMs: REFUSAL_MS.far };

/** Every ramp that a scope may have of its own. */
export const OWN_RAMPS: readonly Limit[] = [WARM_UP, STEPS];

/** The ramps of a gate as a whole, if it has no limit to go by. */
export function warmUpFor(definitions: readonly LimitDefinition[]): Limit[] {
  return definitions.every(({ kind }) => kind === "budget") ? [WARM_UP, WARY_STEPS] : [];
}

/** The ramp that remote calls pass beside the limits of one scope. */
export function stepsFor(definitions: readonly LimitDefinition[]): Limit[] {
  const allowsBurst = ({ kind, perMs, isEven }: LimitDefinition) =>
    kind !== "budget" && !isEven && perMs > LONG_PERIOD_MS;
  return definitions.some(allowsBurst) ? [STEPS] : [];
}

/**
 * After a pause, calls go out 1, 2, 4, 8 at a time, or if they are spaced anyway, only the first goes alone.
 * A name of its own makes each ramp start afresh.
 */
export function rampAfterPause(
  { round, shutMs }: { round: number; shutMs: number },
  refusalMs: number,
  isSpaced: boolean,
): Limit {
  const longestMs = Math.min(Math.max(PROBE_MS, SLOW_PROBE.ofShut * shutMs), SLOW_PROBE.longestMs);
  const transitMs = Math.min(Math.max(REFUSAL_MS.near, 2 * refusalMs), longestMs);
  return { ...RAMP, name: `ramp-up ${round}`, size: isSpaced ? ALL : 1, transitMs };
}
