import { sleep } from "../../common/sleep.js";
import type { Learner } from "../learning/learner.js";
import { isLongStop, USUAL_WINDOW_MS } from "../learning/refusals/backoff.js";
import { stateOf } from "../learning/state.js";
import type { Route } from "../options/rules.js";
import type { Grant } from "./charges.js";
import type { GatePermit } from "./permit.js";

/** A stop that a usual window causes is over by then, with time for a probe to show it. */
const STOP_MS = USUAL_WINDOW_MS + 10_000;
const HAS_ROOM = Symbol("has room");

interface Waiter {
  /** When its latest try was granted, on the store's clock. */
  refusedAt: number;
  /** Its time has come, and only a stop holds it. */
  isOverdue: boolean;
  wake: AbortController;
}

/** A rolling window may take one call early, so the first after a stop shows nothing. */
const followsLongStop = ({ learned }: Grant) =>
  [...(learned?.values() ?? [])].some((known) => {
    const { episode } = stateOf(known);
    return episode !== undefined && isLongStop(episode) && known.admitted > 1;
  });

/** Times the last tries of throttled calls by this worker's other calls, which could take all of the upstream's room. */
export class LastTries {
  /** By the route's id. */
  private readonly waiters = new Map<string, Set<Waiter>>();

  constructor(private readonly learner: Pick<Learner, "stoppedForMs">) {}

  /**
   * Waits for `ms`, and then for a stop that has begun since to run its course, if the call's `maxWait` allows.
   * Resolves with true if other calls show sooner that the upstream has room.
   */
  async wait(
    { route, grant, waitLeftMs }: GatePermit,
    ms: number,
    signals: (AbortSignal | undefined)[],
  ): Promise<boolean> {
    const waiter = { refusedAt: grant.now, isOverdue: false, wake: new AbortController() };
    const waiters = this.waiters.get(route.id) ?? new Set();
    this.waiters.set(route.id, waiters.add(waiter));
    try {
      await sleep(ms, ...signals, waiter.wake.signal);
      waiter.isOverdue = true;
      const restMs = STOP_MS - (this.learner.stoppedForMs(route) ?? STOP_MS);
      if (restMs > 0 && ms + restMs < waitLeftMs) await sleep(restMs, ...signals, waiter.wake.signal);
      return false;
    } catch (reason) {
      if (reason === HAS_ROOM) return true;
      throw reason;
    } finally {
      waiters.delete(waiter);
      if (waiters.size === 0) this.waiters.delete(route.id);
    }
  }

  /** Hears of a call that the upstream has served. */
  served(route: Route, grant: Grant): void {
    const waiters = this.waiters.get(route.id);
    if (!waiters) return;
    const endsStop = followsLongStop(grant);
    for (const { refusedAt, isOverdue, wake } of waiters)
      if (grant.now > refusedAt && (endsStop || isOverdue)) wake.abort(HAS_ROOM);
  }
}
