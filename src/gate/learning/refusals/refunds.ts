// Even spacing has no room for refunds, so calls whose costs are high estimates would get only a part of its rate.

import type { Amounts } from "../../../limits/limit.js";
import type { Scope } from "../../../stores/contract.js";
import type { Grant } from "../../run/charges.js";
import type { Proposals } from "../proposals.js";
import { RecentMap } from "../recent-map.js";
import { stateOf } from "../state.js";
import { isSpacing } from "./stated-rate.js";

const SMOOTHING = 0.02;
/** Under the first share of the rate, the search does better. Spacing may return above the second. */
const PAID_SHARE = { least: 0.65, ample: 0.85 };
const SHARES_MS = 600_000;

/** Rules out spacing in a unit such as tokens, while this worker's calls keep costing less of it than their estimates. */
export class Refunds {
  private readonly paidShares = new RecentMap<number>();

  constructor(private readonly proposals: Proposals) {}

  settled(scopes: readonly Scope[], grant: Grant, estimate: Amounts, cost: Amounts): void {
    for (const scope of scopes) {
      const learned = grant.learned?.get(scope.id);
      const { refundedUnit } = stateOf(learned);
      const unit = refundedUnit ?? learned?.limits.find(isSpacing)?.unit ?? "requests";
      const [estimated, paid] = [estimate[unit], cost[unit]];
      if (unit === "requests" || !estimated || paid === undefined) continue;
      const last = this.paidShares.get(scope.id) ?? (refundedUnit ? PAID_SHARE.least : 1);
      const share = last + (paid / estimated - last) * SMOOTHING;
      this.paidShares.age(grant.now, SHARES_MS);
      this.paidShares.set(scope.id, share);
      if (refundedUnit ? share < PAID_SHARE.ample : share >= PAID_SHARE.least) continue;
      this.proposals.add(scope, grant, (draft) => {
        draft.state.refundedUnit = refundedUnit ? undefined : unit;
        if (!refundedUnit) draft.lift((one) => isSpacing(one) && one.unit === unit);
        draft.keepFor(0);
      });
    }
  }
}
