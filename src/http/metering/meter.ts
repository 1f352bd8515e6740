import { checkOptions, invalid, isRecord, MAX_TEXT_LENGTH, show } from "../../common/check.js";
import type { Preset } from "../preset.js";
import { jsonIn, textAt } from "../reading/values.js";
import { dollarsFor, mostDollars, type Price, type Rates, readPrices, totalOf, type Usage } from "./prices.js";
import { type Report, reportedUsage, type UsageReader } from "./reported-usage.js";
import { likelyTokens, mostTokens, type Survey } from "./survey.js";

type Amounts = Record<string, number>;

export interface MeterOptions {
  /** Dollars per million tokens, by the model's name as requests give it. With them, calls are metered in `usd`. */
  prices?: Readonly<Record<string, Price>>;
}

/** A request that is billed by the token. */
export interface ModelCall extends Survey {
  /** The model, then whatever else changes its price, such as "priority". */
  priceName: string;
  /** The most output over all choices, or the name of the field that would bound it. */
  mostOutput: number | string;
  /** The rates that its input may be billed at. */
  inputKinds: readonly (keyof Rates)[];
}

/** The output that a call allows, or 0 if it sets no bound. */
export function allowedOutput({ mostOutput }: ModelCall): number {
  return typeof mostOutput === "number" ? mostOutput : 0;
}

/** How one vendor counts. */
export interface Vendor {
  /** The preset's name, for messages. */
  name: string;
  /** What a call that does no model work costs in the units of the vendor's rate limits. */
  idle: Amounts;
  /** The paths that are free to POST to. */
  freePaths: RegExp;
  /** Undefined for an endpoint that is not billed by the token. */
  readCall(path: string, body: Record<string, unknown>): ModelCall | undefined;
  /** What the vendor's rate limits count at admission. */
  admitted(call: ModelCall, capacity: (unit: string) => number): Amounts;
  /** What they count once usage is known, in the units that change. */
  corrected(call: ModelCall, report: Report, admitted: Readonly<Amounts>): Amounts;
  usageReader(): UsageReader;
}

/** The key of a call that names no model. */
const NO_MODEL = "none";
const UNBILLED = { billed_tokens: 0, usd: 0 };

const pathOf = ({ url }: Request) => new URL(url).pathname.replace(/\/$/, "");

/** An upload is never read. */
async function bodyOf(request: Request): Promise<Record<string, unknown>> {
  const isUpload = /^multipart\//i.test(request.headers.get("content-type") ?? "");
  const body = request.method === "POST" && !isUpload ? jsonIn(await request.text()) : undefined;
  return isRecord(body) ? body : {};
}

/** A 4xx is a request turned away, unless it tells of one that a proxy gave up on. */
function isUnbilled(status: number): boolean {
  return status >= 400 && status < 499 && status !== 408;
}

function stateItYourself(unit: string): string {
  return `state the most that it can cost, as in cost: { ${unit}: ${unit === "usd" ? "0.5" : "50000"} }`;
}

/** Why a call's cost has no upper bound, and what would give it one. */
function lackOfBound(call: ModelCall, price: Price | undefined, unit: string): string | undefined {
  const [extra] = call.extras;
  const [unseen] = call.unseen;
  if (extra) return `it has ${extra}; ${stateItYourself(unit)}`;
  if (typeof call.mostOutput === "string") return `its output is unlimited; add ${call.mostOutput} to the request`;
  if (!unseen || price?.contextWindow) return undefined;
  return `it has ${unseen}; add contextWindow to prices[${show(call.priceName)}], or ${stateItYourself(unit)}`;
}

/** The usage to charge: what was reported, with output that may have gone on unseen at its most. */
function chargeable({ mostOutput }: ModelCall, { usage, isFinal }: Report): Usage | undefined {
  if (isFinal) return usage;
  return typeof mostOutput === "number" ? { ...usage, output: Math.max(usage.output, mostOutput) } : undefined;
}

/** The hooks that key calls by model, estimate them from the request and settle them from the reported usage. */
export function meter(vendor: Vendor, options: MeterOptions): Preset {
  checkOptions(options, ["prices"], `${vendor.name}()`);
  const prices = readPrices(options.prices ?? {});

  function checkBudgets(request: Request, call: ModelCall | undefined, budgeted: readonly string[]): void {
    const price = call && prices.get(call.priceName);
    for (const capped of budgeted) {
      // The gate charges a budget in "tokens" what is billed.
      const unit = capped === "tokens" ? "billed_tokens" : capped;
      if (unit in vendor.idle) {
        throw invalid(
          `${vendor.name}() counts ${show(unit)} as the vendor's rate limits do, which is not what it bills; give the budget the unit "tokens" or "usd"`,
        );
      }
      if (!(unit in UNBILLED)) continue;
      if (call && !price && unit === "usd") {
        throw invalid(
          `a budget caps "usd", but ${show(call.priceName)} has no price; add it in dollars per million tokens: ${vendor.name}({ prices: { ${show(call.priceName)}: { input, output } } })`,
        );
      }
      const lack = call ? lackOfBound(call, price, unit) : `it is not billed by the token; ${stateItYourself(unit)}`;
      if (lack) throw invalid(`a budget caps ${show(capped)}, but POST ${pathOf(request)} has no upper bound: ${lack}`);
    }
  }

  return {
    key: async (request) => ({ model: textAt(await bodyOf(request), "model").slice(0, MAX_TEXT_LENGTH) || NO_MODEL }),
    upstreamPerKey: "model",

    async cost(request, { budgeted, capacity = () => Number.POSITIVE_INFINITY }) {
      const path = pathOf(request);
      if (request.method !== "POST" || vendor.freePaths.test(path)) return { ...vendor.idle, ...UNBILLED };
      const body = await bodyOf(request);
      const call = vendor.readCall(path, body);
      checkBudgets(request, call, budgeted);
      if (!call) return { ...vendor.idle, billed_tokens: 0 };
      const price = prices.get(call.priceName);
      // Where there is no bound, no budget depends on it, and a guess will do.
      const input = call.unseen.length > 0 ? (price?.contextWindow ?? likelyTokens(call, 3)) : mostTokens(body);
      const output = allowedOutput(call);
      return {
        ...vendor.admitted(call, capacity),
        billed_tokens: input + output,
        ...(price && { usd: mostDollars(price, input, output, call.inputKinds) }),
      };
    },

    async settle(response, { request, cost }) {
      const statedOnly = (amounts: Amounts) =>
        Object.fromEntries(Object.entries(amounts).filter(([unit]) => unit in cost));
      if (!response.ok) return isUnbilled(response.status) ? statedOnly(UNBILLED) : undefined;
      const call = vendor.readCall(pathOf(request), await bodyOf(request));
      const report = call && (await reportedUsage(response, vendor.usageReader()));
      if (!call || !report) return undefined;
      const settled = vendor.corrected(call, report, cost);
      const usage = chargeable(call, report);
      const price = prices.get(call.priceName);
      // Usage does not tell the whole bill of a call with extras, so it can only add to the estimate.
      const atLeast = (unit: string) => (call.extras.length > 0 ? (cost[unit] ?? 0) : 0);
      if (usage) settled.billed_tokens = Math.max(totalOf(usage), atLeast("billed_tokens"));
      if (usage && price) settled.usd = Math.max(dollarsFor(price, usage), atLeast("usd"));
      return statedOnly(settled);
    },
  };
}
