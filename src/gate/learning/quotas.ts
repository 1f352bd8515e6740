// Passes the quotas that replies state to their models, and keeps the store's limits in step with both.

import { FOREVER } from "../../common/clock.js";
import type { Limit } from "../../limits/limit.js";
import type { Scope } from "../../stores/contract.js";
import { LONGEST_PAUSE_MS } from "../options/feedback.js";
import type { Outbox } from "../sync/outbox.js";
import type { Feedback } from "../types.js";
import { stopMsOf } from "./backoff.js";
import type { Draft } from "./draft.js";
import type { Proposals } from "./proposals.js";
import { afterStatement, countedMs } from "./quota-inference.js";
import { callsPerSecond, countOf, limitOf } from "./quota-limits.js";
import type { QuotaModel } from "./quota-model.js";
import { usableOf } from "./quota-refill.js";
import { putsOffReset } from "./quota-window.js";
import type { ReportedCall } from "./reported-call.js";
import { DISBELIEVED_RESET_MS, heededMs } from "./reset-check.js";
import { isSpacing } from "./spacing.js";
import { isProbe, type LearnerState, placeOf, stateOf } from "./state.js";
import { HOLD_GROWTH, isOverdraft, NEARLY_FULL, type Statement, USUAL_RESET_MS } from "./statement.js";
import { dropRate, hurryFrom } from "./throttling.js";

type Stated = Required<Feedback>["quotas"][number];

const MOST_QUOTAS = 8;
const LARGEST = 1e15;
/** With no reset stated, look again after this long. */
const UNSTATED_RESET_MS = 1000;

/** The size is in the name, since one upstream can state several quotas of one unit. */
const nameOf = ({ unit, limit }: Stated) => `learned ${unit}${limit ? ` ${limit}` : ""}`;

function probedStopMs({ scope, grant }: ReportedCall): number {
  const learned = grant.learned?.get(scope.id);
  const { episode } = stateOf(learned);
  return episode && isProbe(learned) ? stopMsOf(episode) : 0;
}

/** How long to believe a hold that only a quota's figures imply, before one call tests it. */
function believedMs(call: ReportedCall, { trusted }: Stated): number {
  return trusted ? Number.POSITIVE_INFINITY : Math.max(USUAL_RESET_MS, HOLD_GROWTH * probedStopMs(call));
}

/** As much as is believed of a wait that only a quota implies. */
function impliedWaitMs(call: ReportedCall, source: Stated, model: QuotaModel | undefined, waitMs: number) {
  const ms = model ? heededMs(model.resetCheck, waitMs, true) : waitMs;
  return model?.isDisproved && ms <= model.longestReset.ms ? null : Math.min(ms, believedMs(call, source));
}

function statementOf(call: ReportedCall, stated: Stated, isRefused: boolean): Statement | undefined {
  const { unit, remaining, limit, refills } = stated;
  const [amount, size] = [call.cost[unit], limit ?? 0];
  const resetMs = stated.resetMs ?? UNSTATED_RESET_MS;
  if (typeof remaining !== "number" || typeof amount !== "number") return undefined;
  if (Math.max(remaining, size) > LARGEST || resetMs > LONGEST_PAUSE_MS) return undefined;
  const reset = typeof stated.resetMs !== "number" ? "unstated" : refills ? "refill" : "window";
  const { scope, grant, latencyMs, waitedMs } = call;
  const learned = grant.learned?.get(scope.id);
  const place = { grantedAt: grant.now, ...placeOf(learned) };
  const name = nameOf(stated);
  const isSpaced = learned?.limits.some((one) => isSpacing(one) && one.unit === unit) ?? false;
  const ofCall = { amount, waitedMs, wasHeld: call.heldBy === name, isSpaced, latencyMs, ...place };
  const isOwnPerSecond = scope.limits.some(
    (one) => one.unit === unit && one.size === size && one.perMs === DISBELIEVED_RESET_MS,
  );
  const forCheck = { isRefused, stopMs: probedStopMs(call), isTrusted: stated.trusted === true, isOwnPerSecond };
  return { name, unit, size, remaining, resetMs, reset, ...ofCall, ...forCheck };
}

/** The rate that the upstream has been measured to accept. It speaks for a quota only if that quota refused the call. */
function acceptedRate({ search }: LearnerState, statement: Statement): number | undefined {
  return isOverdraft(statement) ? search?.plateau : undefined;
}

/** Whether the model calls for a limit that is not in force. */
function isMissing(model: QuotaModel, scope: Scope, limits: readonly Limit[], rate: number | undefined): boolean {
  return !limits.some(({ name }) => name === model.name) && limitOf(model, scope.limits, rate) !== undefined;
}

function adopt(draft: Draft, { scope }: ReportedCall, statement: Statement): void {
  const { state, now } = draft;
  const models = state.quotas?.filter(({ until }) => until > now) ?? [];
  const known = models.find(({ name }) => name === statement.name);
  const model = afterStatement(known, statement, now);
  const accepted = acceptedRate(state, statement);
  if (model === known && !isMissing(model, scope, draft.limits, accepted)) return;
  state.quotas = [...models.filter((one) => one !== known), model].slice(-MOST_QUOTAS);
  draft.keepFor(model.until - now);
  const isInForce = draft.limits.some(({ name, kind }) => name === model.name && kind !== "quota");
  const limit = limitOf(model, isInForce ? [] : scope.limits, accepted);
  // The search takes over from the window's rate, or the calls that it held would leave in a burst.
  if (model.isDisproved && known?.isDisproved === false && model.periodMs > 0 && draft.find(model.name))
    hurryFrom(draft, callsPerSecond(model, statement.amount));
  // A rate that was measured across a wait is as doubtful as that wait.
  if (known?.resetCheck.standing === "believed" && model.resetCheck.standing !== "believed") dropRate(draft);
  const isEvicted = (name: string) => name === models[0]?.name && !state.quotas?.some((one) => one.name === name);
  const count = model.method === "rate" && model.countUntil > now ? countOf(model) : undefined;
  const isReplaced = ({ name, kind }: Limit) => name === model.name && kind !== limit?.kind && kind !== count?.kind;
  draft.lift((one) => isEvicted(one.name) || (isReplaced(one) && one.kind === "quota"));
  // A limit that takes over knows nothing of the calls in flight, so a rate that still holds stays to the window's end.
  draft.lift(isReplaced, model.periodMs === known?.periodMs ? model.endsAt : now);
  if (count) draft.impose(count, model.countUntil - now);
  if (limit) draft.impose(limit, model.until - now);
  if (model.method !== "rate" || model.unit !== "requests" || !draft.news.has(model.name)) return;
  // The refusals that led to a lower rate most likely came from this quota, unless a limit of the gate's own kept to it.
  const rate = callsPerSecond(model, 1);
  if (!scope.limits.some(({ unit, size, perMs }) => unit === "requests" && (size * 1000) / perMs <= rate))
    dropRate(draft, rate);
}

function letLapse(draft: Draft, { name, graceMs }: QuotaModel, leftOutAt: number): void {
  const at = draft.now + graceMs;
  const lapse = (one: QuotaModel) => (one.name === name ? { leftOutAt, ...one, until: Math.min(one.until, at) } : one);
  draft.state.quotas = draft.state.quotas?.map(lapse) ?? [];
  draft.lift((limit) => limit.name === name, at);
  draft.keepFor(0);
}

export interface QuotaReading {
  /** A quota that the gate counts has too little left for such a call. */
  isSpent: boolean;
  /** The wait that the reply states, or as much as is believed of one that it only implies. */
  waitMs: number | null;
}

/** Takes in what a reply said of quotas. */
export function followQuotas(
  call: ReportedCall,
  feedback: Required<Feedback>,
  proposals: Proposals,
  outbox: Outbox,
): QuotaReading {
  const { scope, grant, charges } = call;
  const now = grant.now + call.latencyMs;
  const learned = proposals.known(scope, grant);
  const models = stateOf(learned).quotas?.filter(({ until }) => until > now) ?? [];
  const quotas = feedback.quotas.slice(0, MOST_QUOTAS);
  let isSpent = false;
  const source = feedback.quotas.find(({ impliesWait }) => impliesWait);
  let sourceModel: QuotaModel | undefined;
  for (const stated of quotas) {
    const statement = statementOf(call, stated, feedback.throttled);
    if (!statement) continue;
    const { name, size, remaining, amount } = statement;
    const known = models.find((one) => one.name === name);
    // Many upstreams state a quota only when they refuse, and its wait is then all that the gate can use.
    if (!known && feedback.throttled && feedback.waitMs !== null) continue;
    const model = afterStatement(known, statement, now);
    if (stated === source) sourceModel = model;
    if (model !== known || isMissing(model, scope, learned?.limits ?? [], acceptedRate(stateOf(learned), statement)))
      proposals.add(scope, grant, (draft) => adopt(draft, call, statement));
    if (model.isDisproved || (model.method === "rate" && model.countUntil <= now)) continue;
    // With no reset to wait for, only a lower rate can stop the refusals.
    isSpent ||= remaining < amount && statement.reset !== "unstated";
    const resetMs = countedMs(model, statement);
    const limit = model.method === "refill" ? limitOf(model, []) : undefined;
    charges.observe(scope, limit ?? countOf(model), {
      remaining: usableOf(model, statement),
      resetMs: remaining < amount ? Math.min(resetMs, believedMs(call, stated)) : resetMs,
      putsOffReset: known !== undefined && putsOffReset(known, { ...statement, resetMs }),
    });
    // A nearly full bucket says little of its period. Were calls kept on it, too long a guess would never be put right.
    if (limit && known && remaining >= NEARLY_FULL * size)
      outbox.next.updates.push({ op: "settle", scope, limit, from: amount, to: 0, at: FOREVER, arrived: true });
  }
  charges.refundUnstatedQuotas();
  const waitMs =
    source && feedback.waitMs ? impliedWaitMs(call, source, sourceModel, feedback.waitMs) : feedback.waitMs;
  if (feedback.throttled || feedback.failed) return { isSpent, waitMs };
  for (const model of models) {
    const { name, since, until, graceMs } = model;
    const isLeftOut = since <= grant.now && until > now + graceMs && !quotas.some((one) => nameOf(one) === name);
    if (isLeftOut) proposals.add(scope, grant, (draft) => letLapse(draft, model, grant.now));
  }
  return { isSpent, waitMs };
}
