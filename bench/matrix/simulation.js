import { channel } from "node:diagnostics_channel";
import Bottleneck from "bottleneck/light.js";
import { createGate, memoryStore, throttledFetch } from "headgate";
import { ENFORCEMENTS, withLimitPerSecond } from "./enforcement.js";
import { installVirtualClock } from "./virtual-clock.js";

const TRIES = 6;
const MARGIN = 1.05;

const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
const between = ([least, most]) => Math.round(least + Math.random() * (most - least));
const secondsUntil = (at, now) => String(Math.max(0, Math.ceil((at - now) / 1000)));

/** An upstream's clock, whose seconds do not begin with its windows. */
const epochMs = (at) => 1_800_000_000_300 + at;

const quotaHeaders = ({ size, remaining, resetAt }, now) => [
  ["x-ratelimit-limit", String(size)],
  ["x-ratelimit-remaining", String(remaining)],
  ["x-ratelimit-reset", secondsUntil(resetAt, now)],
];
const without = (part) => (verdict, now) => quotaHeaders(verdict, now).filter(([name]) => !name.endsWith(part));
const withReset = (resetOf) => (verdict, now) => [
  ...without("-reset")(verdict, now),
  ["x-ratelimit-reset", String(resetOf(verdict.resetAt - now))],
];

/** What an upstream says besides its status. */
export const HEADERS = {
  nothing: () => [],
  "Retry-After": ({ isAccepted, roomAt }, now) => (isAccepted ? [] : [["retry-after", secondsUntil(roomAt, now)]]),
  "quota headers": quotaHeaders,
  "a quota with no reset": without("-reset"),
  "a quota with no limit": without("-limit"),
  "a quota on refusals only": (verdict, now) => (verdict.isAccepted ? [] : quotaHeaders(verdict, now)),
  "a quota on half of the replies": (verdict, now) => (Math.random() < 0.5 ? quotaHeaders(verdict, now) : []),
  "a reset in epoch seconds": (verdict, now) => [
    ...withReset(() => Math.ceil(epochMs(verdict.resetAt) / 1000))(verdict, now),
    ["date", new Date(epochMs(now)).toUTCString()],
  ],
};

export const alwaysRetryAfter =
  (seconds) =>
  ({ isAccepted }) =>
    isAccepted ? [] : [["retry-after", String(seconds)]];

/** Upstreams that ask for a longer wait than they need. */
export const OVERSTATED = {
  "a reset in milliseconds": withReset((ms) => Math.max(1, Math.ceil(ms))),
  "a reset that is two hours late": withReset((ms) => Math.ceil(ms / 1000) + 7200),
  "a reset that is always 60": withReset(() => 60),
  "a Retry-After that is always 10": alwaysRetryAfter(10),
};

/** Each wraps the fetches of the workers. `limit` is 0 where the user has said nothing. */
export const CLIENTS = {
  Headgate(cell, fetches) {
    const { limit, perMs, alsoPerSecond, store = memoryStore(), onGate } = cell;
    const published = [`${limit}/${perMs}ms`, ...(alsoPerSecond ? [`${alsoPerSecond}/s`] : [])];
    const { limits = limit ? published : [] } = cell;
    return fetches.map((fetch) => {
      const gate = createGate({ name: "vendor", store, limits });
      onGate?.(gate);
      return throttledFetch({ gate, fetch, key: cell.key });
    });
  },

  /** Even spacing with a margin, shared at no cost, and as many tries as Headgate makes. */
  Bottleneck({ limit, perMs }, fetches) {
    const limiter = new Bottleneck({ minTime: limit ? (MARGIN * perMs) / limit : 0 });
    // Its own ids are random, and seeded ones can collide.
    let jobs = 0;
    return fetches.map((fetch) => async (url) => {
      for (let tries = 1; ; tries++) {
        const response = await limiter.schedule({ id: String(++jobs) }, fetch, url);
        if (response.status !== 429 || tries === TRIES) return response;
        await sleep(1000 * (Number(response.headers.get("retry-after")) || 1));
      }
    });
  },
};

/** The parts of a `Response` that clients read. A real one would take longer to make than the rest of the call. */
const respond = (status, headers) => ({ status, headers: new Headers(headers), body: null });

function serve(cell, arrivals) {
  const { enforcement, transitMs, replyMs, says, randomShare, randomFromMs, randomUntilMs, refusesSlowly } = cell;
  const main = ENFORCEMENTS[enforcement](cell);
  const judge = cell.alsoPerSecond ? withLimitPerSecond(cell.alsoPerSecond, main) : main;
  const headersOf = HEADERS[says] ?? OVERSTATED[says] ?? says;
  const answer = (resolve) => {
    const at = performance.now();
    const verdict = judge(at);
    const isRandom = verdict.isAccepted && at >= randomFromMs && at < randomUntilMs && Math.random() < randomShare;
    const isAccepted = verdict.isAccepted && !isRandom;
    arrivals.push({ at, isAccepted, isRandom });
    const response = respond(isAccepted ? 200 : 429, isRandom ? [] : headersOf(verdict, at));
    // A refusal usually takes no work.
    setTimeout(resolve, (isAccepted || refusesSlowly ? between(replyMs) : 0) + between(transitMs), response);
  };
  return () => new Promise((resolve) => setTimeout(answer, between(transitMs), resolve));
}

const [created, departed] = ["undici:request:create", "undici:client:sendHeaders"].map((name) => channel(name));

/**
 * A worker's connections. Opening one takes a round trip for TCP and one for TLS, and Node closes it after 4 s idle.
 * It publishes the diagnostics that Node's fetch does.
 */
function overConnections(fetch, { transitMs, closesConnections }) {
  const idleSince = [];
  return async () => {
    const request = {};
    created.publish({ request });
    const isWarm = performance.now() - idleSince.pop() < 4000;
    if (!isWarm) for (let leg = 0; leg < 4; leg++) await sleep(between(transitMs));
    departed.publish({ request });
    const response = await fetch();
    if (closesConnections) response.headers.set("connection", "close");
    else idleSince.push(performance.now());
    return response;
  };
}

const DEFAULTS = {
  client: "Headgate",
  workers: 4,
  transitMs: [15, 45],
  replyMs: [300, 900],
  says: "nothing",
  told: 1,
  randomShare: 0,
  randomFromMs: 0,
  randomUntilMs: Number.POSITIVE_INFINITY,
  seed: 1,
};

/**
 * Keeps a client busy against one upstream, from a cold start. `told` is the multiple of the real limit that the client
 * is given, or 0 for none. `during(from, to)` gives the share of the quota that was used, not counting what random
 * refusals took, and the share of calls that the limit refused. A clean start before random refusals is left out.
 */
export async function simulate(given) {
  const cell = { ...DEFAULTS, ...given };
  const { limit, perMs, replyMs, told, randomFromMs } = cell;
  const { durationMs = randomFromMs + Math.max(120_000, 20 * perMs) } = cell;
  const { callers = Math.max(400, Math.ceil((2 * limit * replyMs[1]) / perMs)) } = cell;
  const { advance, restore } = installVirtualClock(cell.seed);
  try {
    const arrivals = [];
    let lost = 0;
    const upstream = serve(cell, arrivals);
    const bare = Array.from({ length: cell.workers }, () =>
      cell.opensConnections ? overConnections(upstream, cell) : upstream,
    );
    const fetches = CLIENTS[cell.client]({ ...cell, limit: limit * told }, bare);
    for (let caller = 0; caller < callers; caller++) {
      const fetch = fetches[caller % fetches.length];
      void (async () => {
        for (;;) if ((await fetch("https://vendor.test/")).status === 429) lost++;
      })();
    }
    await advance(durationMs);
    const during = (from = randomFromMs, to = durationMs) => {
      const calls = arrivals.filter(({ at }) => at >= from && at < to);
      const accepted = calls.filter(({ isAccepted }) => isAccepted).length;
      const random = calls.filter(({ isRandom }) => isRandom).length;
      const left = 1 - (from >= randomFromMs && from < cell.randomUntilMs ? cell.randomShare : 0);
      const refused = (calls.length - accepted - random) / Math.max(1, calls.length);
      return { used: (accepted * perMs) / limit / (to - from) / left, refused };
    };
    return { ...during(), settled: during((randomFromMs + durationMs) / 2), during, lost, arrivals };
  } finally {
    restore();
  }
}
