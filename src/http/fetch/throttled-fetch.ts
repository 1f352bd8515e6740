import { checkFunction, checkOptions } from "../../common/check.js";
import { type Answer, throttler } from "../calling/exchange.js";
import { readPolicy, THROTTLE_OPTIONS, type ThrottleOptions } from "../calling/options.js";
import { responseOf, streamOf } from "../calling/responses.js";
import { type Fetch, FetchCall, type FetchInput, type ThrottledRequestInit, urlTextOf } from "./fetch-call.js";
import { httpOriginOf } from "./origin.js";

export interface ThrottledFetchOptions extends ThrottleOptions {
  /** What sends the requests. Default: the global `fetch`, looked up at each try. */
  // biome-ignore lint/suspicious/noExplicitAny: undici's fetch and the global one have types that do not mix
  fetch?: ((input: any, init?: any) => Promise<unknown>) | undefined;
}

export type ThrottledFetch = (input: FetchInput, init?: ThrottledRequestInit) => Promise<Response>;

const globalFetch: Fetch = (input, init) => globalThis.fetch(input, init);

function toResponse({ attempt, stopHeader }: Answer<Response>): Response {
  const { reply } = attempt;
  const body = stopHeader ? attempt.tap() : attempt.body;
  if (!body && !stopHeader) return reply;
  return responseOf(reply, body ? streamOf(body.main) : null, stopHeader ? [stopHeader, "false"] : undefined);
}

/** Returns a `fetch` whose calls wait for a gate, tell it what the upstream says, and are sent again if throttled. */
export function throttledFetch(options: ThrottledFetchOptions = {}): ThrottledFetch {
  checkOptions(options, ["fetch", ...THROTTLE_OPTIONS], "throttledFetch");
  const { fetch = globalFetch } = options as { fetch?: Fetch };
  checkFunction(fetch, "fetch");
  const exchange = throttler(readPolicy(options));
  return (input, init) => {
    try {
      const text = urlTextOf(input);
      const origin = httpOriginOf(text);
      if (!origin) return fetch(input, init);
      // A custom fetch may sign or match the URL, so it gets it as it goes on the wire. The global one parses it anyway.
      const url = fetch === globalFetch ? text : new URL(text).href;
      return exchange(new FetchCall(fetch, url, origin, input, init ?? {})).then(toResponse);
    } catch (error) {
      return Promise.reject(error);
    }
  };
}
