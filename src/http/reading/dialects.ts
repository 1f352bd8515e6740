import { LONGEST_PAUSE_MS } from "../../gate/options/feedback.js";
import { ietfQuotas, windowOf } from "./ietf.js";
import { quotaOf, type StatedQuota } from "./quota.js";
import { chosenFrom, durationIn, headerIn, numberIn, secondsToMs, valuesIn } from "./values.js";
import { resetIn } from "./waits.js";

/** The headers that state one quota. */
interface Family {
  names: ReturnType<typeof namesLike>;
  unit: string;
  /** How the quota comes back, which may show in how its reset is written. */
  hints?: (reset: string) => Pick<StatedQuota, "refills">;
}

function namesLike(pattern: string) {
  const name = (part: string) => pattern.replace("*", part);
  return {
    limit: name("limit"),
    remaining: name("remaining"),
    reset: name("reset"),
    resetAfter: name("reset-after"),
    resetTime: name("resettime"),
    policy: name("policy"),
  };
}

const MOST_WINDOWS = 8;

const unitOf = (name: string) => name.replace("-", "_");

/** Where two families state the same quota, the earlier one is believed. */
const FAMILIES: readonly Family[] = [
  ...["ratelimit-*", "x-ratelimit-*", "x-rate-limit-*", "x-user-limit-24hour-*", "x-app-limit-24hour-*"].map(
    (pattern) => ({ names: namesLike(pattern), unit: "requests" }),
  ),
  // OpenAI writes a duration. Azure, which clears a counter each minute, writes bare seconds under the same names.
  ...["requests", "tokens", "project-tokens"].map((name) => ({
    names: namesLike(`x-ratelimit-*-${name}`),
    unit: unitOf(name),
    hints: (reset: string) => (durationIn(reset) === null ? {} : { refills: true }),
  })),
  ...["requests", "tokens", "input-tokens", "output-tokens"].map((name) => ({
    names: namesLike(`anthropic-ratelimit-${name}-*`),
    unit: unitOf(name),
    hints: () => ({ refills: true }),
  })),
];

/** Shopify and Salesforce state what was used, as "32/40". */
const USED_OF_SIZE = [
  ["x-shopify-shop-api-call-limit", /^(\d{1,15}) ?\/ ?(\d{1,15})(?:,|$)/],
  ["sforce-limit-info", /(?:^|[;, ])api-usage=(\d{1,15})\/(\d{1,15})\b/],
] as const;

/** The names that may belong to a dialect. Most responses have none. */
export function limitNamesIn(headers: Headers): string[] {
  const names = [];
  for (const name of headers.keys()) if (name.includes("limit")) names.push(name);
  return names;
}

/** Discord's Reset-After needs no clock, so it comes first. GitLab's ResetTime is a date. */
function resetsIn(headers: Headers, names: Family["names"], now: number): (number | null)[] {
  const isStated = (resets: (number | null)[]) => resets.some((ms) => ms !== null);
  const delays = valuesIn(headers, names.resetAfter).map(secondsToMs);
  if (isStated(delays)) return delays;
  const resets = valuesIn(headers, names.reset, (text) => resetIn(text, now));
  return isStated(resets) ? resets : valuesIn(headers, names.resetTime, (text) => resetIn(text, now));
}

/** Up to draft 03, policies follow the limit in force: "10, 10;w=1, 50;w=60". Docker Hub writes its remainder so too. */
const beforeParameters = (text: string) => numberIn(text.split(";", 1)[0]?.trim());

/** Of resets that may belong to any window, the earliest is the one to try, unless that is too long to wait for. */
function likeliestReset(resets: (number | null)[]): number | null {
  const earliestMs = chosenFrom(resets, Math.min);
  return earliestMs !== null && earliestMs <= LONGEST_PAUSE_MS ? earliestMs : null;
}

/** Lists state several windows, place by place: a limit of "1, 2000" with a reset of "1, 1400000". */
function fromFamily(headers: Headers, { names, unit, hints }: Family, now: number): StatedQuota[] {
  const limits = valuesIn(headers, names.limit, beforeParameters);
  const listed = valuesIn(headers, names.remaining, beforeParameters);
  const remainders = listed.length > 0 ? listed : [null];
  const resets = resetsIn(headers, names, now);
  const policies = headers.get(names.policy) ?? headers.get(names.limit);
  return remainders.slice(0, MOST_WINDOWS).flatMap((remaining, place) => {
    const limit = limits[place] ?? null;
    const resetMs = resets.length === remainders.length ? (resets[place] ?? null) : likeliestReset(resets);
    const stated = quotaOf(unit, limit, remaining, resetMs, windowOf(policies, limit));
    return stated.map((quota) => ({ ...quota, ...hints?.(headers.get(names.reset) ?? "") }));
  });
}

function fromUsage(headers: Headers): StatedQuota[] {
  return USED_OF_SIZE.flatMap(([name, form]) => {
    const [, used, size] = form.exec(headers.get(name) ?? "") ?? [];
    return size ? quotaOf("requests", Number(size), Math.max(0, Number(size) - Number(used))) : [];
  });
}

/** HubSpot's interval is the length of its window, not a reset. */
function fromHubSpot(headers: Headers): StatedQuota[] {
  const stated = (name: string) => headerIn(headers, `x-hubspot-ratelimit-${name}`, numberIn, Math.min);
  return [
    ...quotaOf("requests", stated("max"), stated("remaining")),
    ...quotaOf("requests", stated("daily"), stated("daily-remaining")),
  ];
}

function isSameQuota(a: StatedQuota, b: StatedQuota): boolean {
  return a.unit === b.unit && a.remaining === b.remaining && (a.limit === b.limit || b.limit === null);
}

/** Every quota that the headers state, each once, though servers often send two dialects side by side. */
export function statedQuotas(headers: Headers, limitNames: readonly string[], now: number): StatedQuota[] {
  // A cached response tells of the quota as it once was.
  if (limitNames.length === 0 || headerIn(headers, "age")) return [];
  const quotas = ietfQuotas(headers, now);
  const present = FAMILIES.filter(
    ({ names }) => limitNames.includes(names.limit) || limitNames.includes(names.remaining),
  );
  for (const quota of present.flatMap((family) => fromFamily(headers, family, now))) {
    if (!quotas.some((known) => isSameQuota(known, quota))) quotas.push(quota);
  }
  return [...quotas, ...fromUsage(headers), ...fromHubSpot(headers)];
}

/** The time until every empty quota has room. One that refills has room long before its reset, so it says nothing. */
export function waitForRoom(quotas: readonly StatedQuota[]): number | null {
  return quotas.reduce<number | null>(
    (latest, { remaining, resetMs, refills }) =>
      remaining === 0 && resetMs !== null && !refills ? Math.max(latest ?? 0, resetMs) : latest,
    null,
  );
}
