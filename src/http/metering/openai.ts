import { amountIn, at, listAt, textAt } from "../reading/values.js";
import { allowedOutput, type ModelCall, type Vendor } from "./meter.js";
import { NO_USAGE, totalOf, type Usage } from "./prices.js";
import { DONE, type UsageReader } from "./reported-usage.js";
import { type Fields, likelyTokens, surveyRequest } from "./survey.js";

type Body = Record<string, unknown>;

interface Endpoint extends Omit<Fields, "plain"> {
  path: RegExp;
  /** The most output of one choice, or the field that would bound it. */
  mostOutput(body: Body): number | string;
}

const PLAIN_FIELDS = `
  background best_of dimensions echo encoding_format frequency_penalty function_call include logit_bias logprobs
  max_completion_tokens max_output_tokens max_tokens max_tool_calls metadata modalities model moderation n
  parallel_tool_calls prediction presence_penalty prompt_cache_key prompt_cache_options prompt_cache_retention
  reasoning reasoning_effort safety_identifier seed service_tier stop store stream stream_options temperature
  tool_choice top_logprobs top_p truncation user verbosity`
  .trim()
  .split(/\s+/);

/** What the old completions endpoint produces when it is given no `max_tokens`. */
const LEGACY_MAX_TOKENS = 16;

function chatOutput(body: Body): number | string {
  const most = Math.max(amountIn(body.max_completion_tokens) ?? 0, amountIn(body.max_tokens) ?? 0);
  // Predicted tokens are billed as output even when they are rejected.
  return most
    ? most + Buffer.byteLength(body.prediction ? JSON.stringify(body.prediction) : "")
    : "max_completion_tokens";
}

function legacyOutput(body: Body): number {
  const prompts = listAt(body, "prompt").filter((prompt) => typeof prompt !== "number");
  return (amountIn(body.max_tokens) ?? LEGACY_MAX_TOKENS) * Math.max(1, prompts.length);
}

const ENDPOINTS: readonly Endpoint[] = [
  { path: /\/chat\/completions$/, content: ["messages"], stored: [], mostOutput: chatOutput },
  { path: /\/completions$/, content: ["prompt"], stored: [], mostOutput: legacyOutput },
  { path: /\/embeddings$/, content: ["input"], stored: [], mostOutput: () => 0 },
  {
    path: /\/responses$/,
    content: ["input", "instructions"],
    stored: ["previous_response_id", "conversation"],
    mostOutput: (body) => amountIn(body.max_output_tokens) || "max_output_tokens",
  },
];

function readCall(path: string, body: Body): ModelCall | undefined {
  const endpoint = ENDPOINTS.find((one) => one.path.test(path));
  if (!endpoint) return undefined;
  const most = endpoint.mostOutput(body);
  const choices = Math.max(1, amountIn(body.n) ?? 1, amountIn(body.best_of) ?? 1);
  const tier = textAt(body, "service_tier");
  return {
    ...surveyRequest(body, { ...endpoint, plain: PLAIN_FIELDS }),
    priceName: textAt(body, "model") + (["", "auto", "default"].includes(tier) ? "" : `:${tier}`),
    mostOutput: typeof most === "number" ? most * choices : most,
    // OpenAI caches a prompt without being asked.
    inputKinds: ["input", "cachedInput", "cacheWrite"],
  };
}

/** Chat and Responses name the same counts differently. Cached tokens are a part of the input. */
function usageIn(usage: unknown): Usage | undefined {
  const input = amountIn(at(usage, "prompt_tokens") ?? at(usage, "input_tokens"));
  if (input === null) return undefined;
  const total = amountIn(at(usage, "total_tokens"));
  const stated = amountIn(at(usage, "completion_tokens") ?? at(usage, "output_tokens"));
  if (stated === null && total === null) return undefined;
  const details = at(usage, "prompt_tokens_details") ?? at(usage, "input_tokens_details");
  const cacheWrite = Math.min(input, amountIn(at(details, "cache_write_tokens")) ?? 0);
  const cachedInput = Math.min(input - cacheWrite, amountIn(at(details, "cached_tokens")) ?? 0);
  const output = Math.max(stated ?? 0, (total ?? 0) - input);
  return { ...NO_USAGE, input: input - cacheWrite - cachedInput, cachedInput, cacheWrite, output };
}

function usageReader(): UsageReader {
  let latest: Usage | undefined;
  return (message, isWhole) => {
    if (message === DONE) return latest && { usage: latest, isFinal: true };
    const reply = at(message, "response") ?? message;
    const usage = usageIn(at(reply, "usage"));
    // A background response is still running when it is returned.
    if (!usage || /^(queued|in_progress)$/.test(textAt(reply, "status"))) return undefined;
    latest = usage;
    // Some compatible servers put a running count in every chunk. OpenAI's own comes after the last choice.
    return { usage, isFinal: isWhole || listAt(reply, "choices").length === 0 };
  };
}

/** An organisation's limit and a project's count alike. */
const counted = (tokens: number) => ({ tokens, project_tokens: tokens });

export const OPENAI: Vendor = {
  name: "openai",
  idle: counted(0),
  freePaths: /\/(moderations|input_tokens|cancel|files|(uploads|conversations)(\/.*)?)$/,
  readCall,
  // OpenAI charges the larger of the output allowed and an estimate from the prompt's length.
  admitted: (call) => counted(Math.max(likelyTokens(call, 4), allowedOutput(call))),
  // It is not known to give any of that back, so only input that the request did not show can change the count.
  corrected: ({ unseen }, { usage }, { tokens = 0 }) =>
    unseen.length > 0 ? counted(Math.max(tokens, totalOf(usage) - usage.output)) : {},
  usageReader,
};
