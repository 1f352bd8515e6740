import type { Limit } from "../../../limits/limit.js";
import { type Reply, WHOLE_GATE } from "../../../stores/contract.js";
import { RecentMap } from "../recent-map.js";
import { LONGEST_PERIOD_MS } from "./stated-rate.js";

/** The limits that have lately held this worker's calls. */
export class ReachedLimits {
  /** When each hold ends, by its scope and limit. */
  private readonly holdEnds = new RecentMap<number>();

  review({ answers, now }: Reply): void {
    this.holdEnds.age(now, 2 * LONGEST_PERIOD_MS);
    for (const { hold } of answers)
      if (hold?.limit) this.holdEnds.set(`${hold.scopeId} ${hold.limit}`, now + hold.scopeWaitMs);
  }

  /** Whether it has held calls within its last period. */
  has(scopeId: string, { name, perMs }: Limit, now: number): boolean {
    const ids = [`${scopeId} ${name}`, `${WHOLE_GATE} ${name}`];
    return ids.some((id) => now - perMs < (this.holdEnds.get(id) ?? Number.NEGATIVE_INFINITY));
  }
}
