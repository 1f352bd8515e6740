import { fixedWindow, throttledFetch, tokenBucket } from "headgate";
import { afterEach, describe, expect, test, vi } from "vitest";
import { perClient, serve } from "./support.js";

const RATE = { limit: 20, per: "1s", perKey: true };
const CALLS = 120;
const MS_PER_REQUEST = 2;

afterEach(() => vi.useRealTimers());

describe.each([
  { start: "early in a second", now: "2030-01-01T00:00:00.100Z" },
  { start: "just before a second ends", now: "2030-01-01T00:00:00.985Z" },
])("starting $start", ({ now }) => {
  test.for([
    { name: "a sliding window", limit: perClient(20, "1s") },
    { name: "a fixed window", limit: fixedWindow(RATE) },
    { name: "a token bucket", limit: tokenBucket(RATE) },
    { name: "a limit of which each request takes 5", limit: perClient(100, "1s"), cost: 5 },
  ])("throttledFetch() learns $name from the headers, and draws no 429", async ({ limit, cost }, context) => {
    // The sockets are real. Time passes only as the server takes a request, and while none is out.
    vi.useFakeTimers({ now: new Date(now), toNotFake: ["setImmediate", "nextTick", "queueMicrotask"] });
    const takeTime = (_request, _response, next) => {
      vi.advanceTimersByTime(MS_PER_REQUEST);
      next();
    };
    const site = await serve(context, { limits: [limit] }, { cost }, (app) => app.use(takeTime));
    const statuses = [];
    let sent = 0;
    const politeFetch = throttledFetch({
      fetch: async () => {
        sent++;
        const { status, headers, body } = await site.get({});
        statuses.push(status);
        return new Response(body, { status, headers });
      },
    });
    const calls = Array.from({ length: CALLS }, () => politeFetch(site.url));
    while (statuses.length < CALLS) await vi.advanceTimersByTimeAsync(statuses.length === sent ? 10 : 0);
    expect(statuses).toEqual(Array(CALLS).fill(200));
    const bodies = await Promise.all(calls.map(async (call) => (await call).text()));
    expect(new Set(bodies)).toEqual(new Set(["done"]));
  });
});
