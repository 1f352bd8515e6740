// How long a quota is followed once replies leave it out.

import type { Draft } from "../draft.js";
import type { Change } from "../proposals.js";
import type { ReportedCall } from "../reported-call.js";
import { placeOf } from "../state.js";
import { limitOf, type QuotaModel, rateOf } from "./model.js";
import { type Place, RESET_ROUNDING_MS, takenSince } from "./statement.js";
import { BUSY } from "./trial.js";

function letLapse(draft: Draft, { name, graceMs }: QuotaModel, graceFrom: Place): void {
  const at = draft.now + graceMs;
  const lapse = (one: QuotaModel) => ({
    leftOutAt: graceFrom.grantedAt,
    ...one,
    graceFrom,
    until: Math.min(one.until, at),
  });
  draft.state.quotas = draft.state.quotas?.map((one) => (one.name === name ? lapse(one) : one)) ?? [];
  draft.lift((limit) => limit.name === name, at);
  draft.keepFor(0);
}

function renew(draft: Draft, name: string, graceFrom: Place): void {
  const { quotas = [] } = draft.state;
  const model = quotas.find((one) => one.name === name);
  const limit = model && limitOf(model);
  if (!limit) return;
  draft.state.quotas = quotas.map((one) =>
    one === model ? { ...one, graceFrom, until: draft.now + one.graceMs } : one,
  );
  draft.impose(limit, model.graceMs);
}

/**
 * Some upstreams state a quota only when it runs low, which a busy sliding counter does not while it spaces the calls.
 * The user must have stated it too, or a limit that has been raised would never be found.
 */
function isKeptFromRunningLow(model: QuotaModel, { statedLimits, cost }: ReportedCall, place: Place): boolean {
  const { method, unit, size, periodMs, graceFrom } = model;
  if (method !== "counter" || !graceFrom) return false;
  const leastMs = periodMs - RESET_ROUNDING_MS;
  const isOwn = statedLimits.some((own) => own.unit === unit && own.size === size && own.perMs >= leastMs);
  const taken = takenSince(graceFrom, { ...place, amount: cost[unit] ?? 0 });
  return isOwn && (1000 * taken) / (place.grantedAt - graceFrom.grantedAt) >= BUSY * rateOf(model);
}

/** What an accepted call changes, if its reply has left the quota out. */
export function afterLeftOut(model: QuotaModel, call: ReportedCall, now: number): Change | undefined {
  const { name, since, until, graceMs } = model;
  const { scope, grant } = call;
  if (grant.now < since) return undefined;
  const place = { grantedAt: grant.now, ...placeOf(grant.learned?.get(scope.id)) };
  if (until > now + graceMs) return (draft) => letLapse(draft, model, place);
  const isRenewed = until < now + graceMs / 2 && isKeptFromRunningLow(model, call, place);
  return isRenewed ? (draft) => renew(draft, name, place) : undefined;
}
