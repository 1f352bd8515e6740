import type { Amounts, Limit } from "../../limits/limit.js";
import type { Scope } from "../../stores/contract.js";
import type { Route } from "../options/rules.js";
import type { Charges, Grant } from "../run/charges.js";

/** A call that has reported, or ended without a report. */
export interface ReportedCall {
  route: Route;
  /** The scope that the upstream is taken to limit as one. */
  scope: Scope;
  /** That scope is a key which makes most of the calls, so it learns as the whole gate would. */
  isBusyKey: boolean;
  /** The scope's limits, and for a busy key the whole gate's too. */
  statedLimits: readonly Limit[];
  cost: Amounts;
  grant: Grant;
  charges: Charges;
  hasFailed: boolean;
  waitedMs: number;
  /** The name of the limit that last held it. */
  heldBy: string | undefined;
  latencyMs: number;
}
