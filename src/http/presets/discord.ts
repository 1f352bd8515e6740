import { checkNoOptions, MAX_TEXT_LENGTH, type NoOptions } from "../../common/check.js";
import type { Preset } from "../preset.js";
import { amountIn, at, secondsToMs } from "../reading/values.js";

/** Keeps the channel, guild or webhook id, which parts the limits, and drops other ids, emoji and secret tokens. */
function routeOf({ method, url }: Request): string {
  const path = new URL(url).pathname
    .replace(/^\/api(\/v\d+)?/, "")
    .replace(/^(\/(?:webhooks|interactions)\/\d+)\/[^/]+/, "$1/:token")
    .replace(/\/reactions\/.*/, "/reactions")
    .replace(/(?<!^\/(?:channels|guilds|webhooks))\/\d+(?=\/|$)/g, "/:id");
  return `${method} ${path}`.slice(0, MAX_TEXT_LENGTH);
}

/** Discord's HTTP API. The key is `{ route }`, such as "POST /channels/123/messages". */
export function discord(options: NoOptions = {}): Preset {
  checkNoOptions(options, "discord()");
  return {
    key: (request) => ({ route: routeOf(request) }),
    upstreamPerKey: true,
    peek: ({ status }) => status === 429,
    read({ status, headers, json }, standard) {
      if (status !== 429) return undefined;
      // The header is rounded up to whole seconds.
      const waitMs = secondsToMs(amountIn(at(json, "retry_after"))) ?? standard.waitMs;
      const isGlobal = at(json, "global") === true || headers.get("x-ratelimit-scope") === "global";
      return { waitMs, across: isGlobal ? "route" : null };
    },
  };
}
