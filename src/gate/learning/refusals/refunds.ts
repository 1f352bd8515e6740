// Even spacing has no room for refunds, so calls whose costs are high estimates would get only a part of its rate.

import type { Amounts } from "../../../limits/limit.js";
import type { Scope } from "../../../stores/contract.js";
import type { Grant } from "../../run/charges.js";
import type { Proposals } from "../proposals.js";
import { isSpacing } from "./spacing.js";

const SMOOTHING = 0.05;
/** Under this share of the rate, the search does better. */
const LEAST_PAID_SHARE = 0.75;

/** Ends the spacing in a unit such as tokens, if this worker's calls keep costing less of it than they were spaced for. */
export class Refunds {
  private paidShare = 1;

  constructor(private readonly proposals: Proposals) {}

  settled(scopes: readonly Scope[], grant: Grant, estimate: Amounts, cost: Amounts): void {
    for (const scope of scopes) {
      const unit = grant.learned?.get(scope.id)?.limits.find(isSpacing)?.unit ?? "requests";
      const [estimated, paid] = [estimate[unit], cost[unit]];
      if (unit === "requests" || !estimated || paid === undefined) continue;
      this.paidShare += (paid / estimated - this.paidShare) * SMOOTHING;
      if (this.paidShare >= LEAST_PAID_SHARE) continue;
      this.proposals.add(scope, grant, (draft) => {
        if (draft.state.refundedUnit === unit) return;
        draft.state.refundedUnit = unit;
        draft.lift(isSpacing);
        draft.keepFor(0);
      });
    }
  }
}
