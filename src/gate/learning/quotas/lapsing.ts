// How long a quota is followed once replies leave it out.

import type { Draft } from "../draft.js";
import type { Change } from "../proposals.js";
import type { ReportedCall } from "../reported-call.js";
import { limitOf, type QuotaModel } from "./model.js";
import { RESET_ROUNDING_MS } from "./statement.js";

function letLapse(draft: Draft, { name, graceMs }: QuotaModel, leftOutAt: number): void {
  const at = draft.now + graceMs;
  const lapse = (one: QuotaModel) => (one.name === name ? { leftOutAt, ...one, until: Math.min(one.until, at) } : one);
  draft.state.quotas = draft.state.quotas?.map(lapse) ?? [];
  draft.lift((limit) => limit.name === name, at);
  draft.keepFor(0);
}

function renew(draft: Draft, name: string): void {
  const { quotas = [] } = draft.state;
  const model = quotas.find((one) => one.name === name);
  const limit = model && limitOf(model);
  if (!limit) return;
  draft.state.quotas = quotas.map((one) => (one === model ? { ...one, until: draft.now + one.graceMs } : one));
  draft.impose(limit, model.graceMs);
}

/**
 * Some upstreams state a quota only when it runs low, which a sliding counter does not while it spaces the calls.
 * The user must have stated it too, or a limit that has been raised would never be found.
 */
function isKeptFromRunningLow({ method, name, unit, size, periodMs }: QuotaModel, call: ReportedCall): boolean {
  if (method !== "counter" || call.heldBy !== name) return false;
  const leastMs = periodMs - RESET_ROUNDING_MS;
  return call.statedLimits.some((own) => own.unit === unit && own.size === size && own.perMs >= leastMs);
}

/** What an accepted call changes, if its reply has left the quota out. */
export function afterLeftOut(model: QuotaModel, call: ReportedCall, now: number): Change | undefined {
  const { name, since, until, graceMs } = model;
  if (call.grant.now < since) return undefined;
  if (until > now + graceMs) return (draft) => letLapse(draft, model, call.grant.now);
  return until < now + graceMs / 2 && isKeptFromRunningLow(model, call) ? (draft) => renew(draft, name) : undefined;
}
