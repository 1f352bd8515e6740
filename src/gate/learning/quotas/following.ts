// Passes the quotas that replies state to their models, and keeps the store's limits in step with both.

import { FOREVER } from "../../../common/clock.js";
import { counts, type Limit } from "../../../limits/limit.js";
import { LONGEST_PAUSE_MS } from "../../options/feedback.js";
import type { Outbox } from "../../sync/outbox.js";
import type { Feedback } from "../../types.js";
import type { Draft } from "../draft.js";
import type { Proposals } from "../proposals.js";
import { stopMsOf } from "../refusals/backoff.js";
import { isSpacing, perSecond } from "../refusals/stated-rate.js";
import { dropRate, hurryFrom, undoProbe } from "../refusals/throttling.js";
import type { ReportedCall } from "../reported-call.js";
import { isProbe, placeOf, stateOf } from "../state.js";
import { afterStatement } from "./inference.js";
import { afterLeftOut } from "./lapsing.js";
import { countEndOf, countOf, limitOf, type QuotaModel, rateOf } from "./model.js";
import { keepsRefusing, usableOf } from "./refill.js";
import { HOLD_GROWTH, NEARLY_FULL, type Statement, USUAL_RESET_MS } from "./statement.js";
import { isDoubted, isShut } from "./trial.js";
import { heededMs, putsOffReset } from "./window.js";

type Stated = Required<Feedback>["quotas"][number];

const MOST_QUOTAS = 8;
const LARGEST = 1e15;
/** With no reset stated, look again after this long. */
const UNSTATED_RESET_MS = 1000;
/** A remainder of this many calls is not tested. Their replies would put it right, and a larger call would be refused in vain. */
const FEW_LEFT = 10;

/** The size is in the name, since one upstream can state several quotas of one unit. */
const nameOf = ({ unit, limit }: Stated) => `learned ${unit}${limit ? ` ${limit}` : ""}`;

function probedStopMs({ scope, grant }: ReportedCall): number {
  const learned = grant.learned?.get(scope.id);
  const { episode } = stateOf(learned);
  return episode && isProbe(learned) ? stopMsOf(episode) : 0;
}

/** How long to believe a hold that only a quota's figures imply, before one call tests it. */
function believedMs(isTrusted: boolean | undefined, confirmedMs: number): number {
  return isTrusted ? FOREVER : Math.max(USUAL_RESET_MS, HOLD_GROWTH * confirmedMs);
}

/** A refusal confirms the hold that its call was testing, unless it states a wait that has yet to prove too short. */
function confirmedHoldMs(call: ReportedCall, models: QuotaModel[], waitMs: number, now: number): number | undefined {
  const stopMs = probedStopMs(call);
  if (waitMs > 0 && waitMs >= stopMs) return undefined;
  const shut = models.find((model) => isShut(model, now) && counts(call.cost, model.unit));
  return shut && Math.max(waitMs, Math.min(shut.endsAt - now, believedMs(false, stopMs)));
}

function statementOf(
  call: ReportedCall,
  stated: Stated,
  reply: Pick<Statement, "isRefused" | "waitMs" | "stopMs">,
): Statement | undefined {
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
  const ofCall = { amount, waitedMs, wasHeld: call.heldBy === name, latencyMs, ...reply };
  const ownLimits = call.statedLimits.filter((one) => one.unit === unit && one.kind !== "budget" && one.perMs > 0);
  const ofGate = { isSpaced, ownLimits, isTrusted: stated.trusted === true };
  return { name, unit, size, remaining, resetMs, reset, ...place, ...ofCall, ...ofGate };
}

function adopt(draft: Draft, statement: Statement): void {
  const { state, now } = draft;
  const { name, unit, amount, ownLimits } = statement;
  const models = state.quotas?.filter(({ until }) => until > now) ?? [];
  const known = models.find((one) => one.name === name);
  const model = afterStatement(known, statement, now, state.search?.plateau);
  if (model === known) return;
  const others = models.filter((one) => one !== known);
  const evicted = others.length < MOST_QUOTAS ? undefined : others.shift();
  state.quotas = [...others, model];
  draft.keepFor(model.until - now);
  const [count, limit, rate] = [countOf(model, ownLimits, now), limitOf(model), rateOf(model)];
  // The search takes over from the window's rate, or the calls that it held would leave in a burst.
  if (model.method === "search" && known && limitOf(known)) hurryFrom(draft, rate / amount);
  if (model.method === "search" && known?.method === "count") undoProbe(draft);
  // A rate that was measured across a wait is as doubtful as that wait.
  if (known && !isDoubted(known) && isDoubted(model)) dropRate(draft);
  const isReplaced = (one: Limit) => one.name === name && one.kind !== limit?.kind && one.kind !== count?.kind;
  draft.lift((one) => one.name === evicted?.name || (isReplaced(one) && one.kind === "quota"));
  // A limit that takes over knows nothing of the calls in flight, so a rate that still holds stays to the window's end.
  draft.lift(isReplaced, model.periodMs === known?.periodMs ? Math.min(model.endsAt, now + model.periodMs) : now);
  if (count) draft.impose(count, countEndOf(model) - now);
  if (limit) draft.impose(limit, model.until - now);
  // The refusals that led to a lower rate most likely came from this quota, unless a limit of the gate's own kept to it.
  const isNewRate =
    (model.method === "rate" || model.method === "counter") && unit === "requests" && draft.news.has(name);
  if (isNewRate && !ownLimits.some((own) => perSecond(own) <= rate)) dropRate(draft, rate);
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
  const state = stateOf(proposals.known(scope, grant));
  const models = state.quotas?.filter(({ until }) => until > now) ?? [];
  const quotas = feedback.quotas.slice(0, MOST_QUOTAS);
  const stopMs = probedStopMs(call);
  let isSpent = false;
  const source = feedback.quotas.find(({ impliesWait }) => impliesWait);
  let { waitMs } = feedback;
  if (waitMs && source) waitMs = Math.min(waitMs, believedMs(source.trusted, stopMs));
  const reply = { isRefused: feedback.throttled, waitMs: source ? 0 : (feedback.waitMs ?? 0), stopMs };
  for (const stated of quotas) {
    const statement = statementOf(call, stated, reply);
    if (!statement) continue;
    const { name, size, remaining, amount } = statement;
    const known = models.find((one) => one.name === name);
    // Many upstreams state a quota only when they refuse, and its wait is then all that the gate can use.
    if (!known && feedback.throttled && feedback.waitMs !== null) continue;
    const model = afterStatement(known, statement, now, state.search?.plateau);
    if (known) models[models.indexOf(known)] = model;
    const resetMs = heededMs(model, statement);
    const isDisproved = model.method === "search" && resetMs <= model.longestReset.ms;
    if (stated === source && waitMs) waitMs = isDisproved ? null : Math.min(waitMs, resetMs);
    if (model !== known) proposals.add(scope, grant, (draft) => adopt(draft, statement));
    const limit = model.method === "bucket" ? limitOf(model) : countOf(model, statement.ownLimits, now);
    if (!limit) continue;
    // With no reset to wait for, only a lower rate can stop the refusals.
    isSpent ||= remaining < amount && Boolean(stated.resetMs) && !(known && keepsRefusing(known, statement));
    charges.observe(scope, limit, {
      remaining: usableOf(model, statement),
      resetMs,
      believedMs: believedMs(stated.trusted || remaining >= FEW_LEFT * amount, feedback.throttled ? stopMs : 0),
      putsOffReset: known !== undefined && putsOffReset(known, { ...statement, resetMs }),
    });
    // A nearly full bucket says little of its period. Were calls kept on it, too long a guess would never be put right.
    if (model.method === "bucket" && known && remaining >= NEARLY_FULL * size)
      outbox.next.updates.push({ op: "settle", scope, limit, from: amount, to: 0, at: FOREVER, arrived: true });
  }
  charges.refundUnstatedQuotas();
  if (feedback.throttled) {
    const confirmedMs = confirmedHoldMs(call, models, waitMs ?? 0, now);
    return confirmedMs ? { isSpent: true, waitMs: confirmedMs } : { isSpent, waitMs };
  }
  if (feedback.failed) return { isSpent, waitMs };
  for (const model of models) {
    const change = quotas.some((one) => nameOf(one) === model.name) ? undefined : afterLeftOut(model, call, now);
    if (change) proposals.add(scope, grant, change);
  }
  return { isSpent, waitMs };
}
