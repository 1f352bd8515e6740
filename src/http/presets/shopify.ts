import { checkNoOptions, type NoOptions } from "../../common/check.js";
import type { Preset } from "../preset.js";
import { quotaOf } from "../reading/quota.js";
import { amountIn, at, listAt, secondsToMs } from "../reading/values.js";
import { THROTTLED } from "./verdicts.js";

const GRAPHQL = /\/graphql(\.json)?(\?|$)/;

/** Shopify's REST and GraphQL Admin APIs. The key is `{ shop, api }`, since each pair has a bucket of its own. */
export function shopify(options: NoOptions = {}): Preset {
  checkNoOptions(options, "shopify()");
  return {
    key: ({ url }) => ({ shop: new URL(url).host, api: GRAPHQL.test(url) ? "graphql" : "rest" }),
    upstreamPerKey: true,
    peek: ({ url }) => GRAPHQL.test(url),
    read({ json }, standard) {
      const cost = at(json, "extensions", "cost");
      const stated = (name: string) => amountIn(at(cost, "throttleStatus", name));
      const available = stated("currentlyAvailable");
      const quotas = [...standard.quotas, ...quotaOf("points", stated("maximumAvailable"), available)];
      if (!listAt(json, "errors").some((error) => at(error, "extensions", "code") === "THROTTLED")) return { quotas };
      const needed = amountIn(at(cost, "requestedQueryCost"));
      const perSecond = stated("restoreRate");
      // A query that fits by these figures was refused for another reason, so the wait is unknown.
      const isShort = needed !== null && available !== null && needed > available;
      const waitMs = isShort && perSecond ? secondsToMs((needed - available) / perSecond) : standard.waitMs;
      // With data, part of the query has run.
      return { ...THROTTLED, retry: !at(json, "data"), quotas, waitMs };
    },
  };
}
