import { isRecord } from "../../common/check.js";
import { amountIn, at, textAt } from "../reading/values.js";
import { allowedOutput, type ModelCall, type Vendor } from "./meter.js";
import type { Usage } from "./prices.js";
import type { UsageReader } from "./reported-usage.js";
import { type Fields, likelyTokens, surveyRequest } from "./survey.js";

const FIELDS: Fields = {
  content: ["messages", "system"],
  stored: ["thread"],
  plain: `
    billing_policy cache_control diagnostics inference_geo max_tokens metadata model service_tier speed
    stop_sequences stream temperature thinking tool_choice top_k top_p`
    .trim()
    .split(/\s+/),
};

/**
 * Anthropic counts output as it is produced, but we hear of it only at the end, so some is held meanwhile.
 * Holding all of a large `max_tokens` would refuse calls that Anthropic takes.
 */
const MOST_OUTPUT_HELD = 4000;

function readCall(path: string, body: Record<string, unknown>): ModelCall | undefined {
  if (!path.endsWith("/v1/messages")) return undefined;
  const surcharges = [textAt(body, "speed"), textAt(body, "inference_geo")].filter(
    (choice) => !["", "standard", "global"].includes(choice),
  );
  const mayCache = JSON.stringify(body).includes('"cache_control"');
  return {
    ...surveyRequest(body, FIELDS),
    priceName: [textAt(body, "model"), ...surcharges].join(":"),
    mostOutput: amountIn(body.max_tokens) ?? "max_tokens",
    inputKinds: mayCache ? ["input", "cachedInput", "cacheWrite", "cacheWrite1h"] : ["input"],
  };
}

/** Cached tokens are counted beside `input_tokens`, not within it. */
function usageIn(counts: unknown): Usage | undefined {
  const count = (...path: string[]) => amountIn(at(counts, ...path));
  const [input, output] = [count("input_tokens"), count("output_tokens")];
  if (input === null || output === null) return undefined;
  const cacheWrite1h = count("cache_creation", "ephemeral_1h_input_tokens") ?? 0;
  const cacheWrite = Math.max(0, (count("cache_creation_input_tokens") ?? 0) - cacheWrite1h);
  return { input, output, cachedInput: count("cache_read_input_tokens") ?? 0, cacheWrite, cacheWrite1h };
}

function usageReader(): UsageReader {
  const counts = new Map<string, unknown>();
  return (message, isWhole) => {
    const stated = at(message, "message", "usage") ?? at(message, "usage");
    if (!isRecord(stated)) return undefined;
    // A delta's counts are totals so far, and null where nothing has changed.
    for (const [name, count] of Object.entries(stated)) if (count !== null) counts.set(name, count);
    const usage = usageIn(Object.fromEntries(counts));
    return usage && { usage, isFinal: isWhole || textAt(message, "delta", "stop_reason") !== "" };
  };
}

export const ANTHROPIC: Vendor = {
  name: "anthropic",
  idle: { input_tokens: 0, output_tokens: 0 },
  freePaths: /\/(count_tokens|cancel|v1\/files)$/,
  readCall,
  // Input is corrected afterwards, so guessing high costs little, where guessing low would draw a 429.
  // A guess must never refuse a call for good: most of a long prompt may be cached, and then does not count.
  admitted: (call, capacity) => ({
    input_tokens: Math.min(likelyTokens(call, 3), capacity("input_tokens")),
    output_tokens: Math.min(MOST_OUTPUT_HELD, capacity("output_tokens"), allowedOutput(call)),
  }),
  // Reading from the cache is billed, but does not count against the rate limit.
  corrected: (_call, { usage, isFinal }) => ({
    input_tokens: usage.input + usage.cacheWrite + usage.cacheWrite1h,
    ...(isFinal && { output_tokens: usage.output }),
  }),
  usageReader,
};
