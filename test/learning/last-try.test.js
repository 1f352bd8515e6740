// A window can outlast all of a call's usual waits, so the last try waits for the reset that a refusal states.
import { createGate, throttledFetch } from "headgate";
import { expect, test } from "vitest";
import { advance, useVirtualTime } from "./simulation.js";

useVirtualTime();

const MINUTE = 60_000;

/** Makes one call to an upstream that refuses for `shutMs`. Returns its status, and when it ended. */
async function callWhileShut(shutMs, headersFor, { init, preset } = {}) {
  const start = performance.now();
  const fetch = async () => {
    const leftMs = start + shutMs - performance.now();
    return new Response(null, leftMs > 0 ? { status: 429, headers: headersFor(Math.ceil(leftMs / 1000)) } : {});
  };
  const call = throttledFetch({ gate: createGate(), fetch, preset })("https://vendor.test/", init);
  const ended = call.then(({ status }) => ({ status, ms: performance.now() - start }));
  await advance(shutMs + MINUTE);
  return ended;
}

const resetAlone = (seconds) => ({ "x-ratelimit-reset": seconds });
const withLimit = (seconds) => ({ ...resetAlone(seconds), "x-ratelimit-limit": 100 });

test.each([
  ["only a reset", resetAlone],
  ["only the time to a reset", (seconds) => ({ "x-ratelimit-reset-after": seconds })],
  ["no remainder", withLimit],
  ["a negative remainder", (seconds) => ({ ...withLimit(seconds), "x-ratelimit-remaining": -1 })],
  ["too short a Retry-After", (seconds) => ({ ...withLimit(seconds), "x-ratelimit-remaining": 0, "retry-after": 1 })],
])("a call outlasts a window of 15 minutes whose refusals state %s", async (_title, headersFor) => {
  const { status, ms } = await callWhileShut(15 * MINUTE, headersFor);
  expect(status).toBe(200);
  expect(ms).toBeLessThan(15 * MINUTE + 2000);
});

test.each([
  ["is more than an hour away", 120 * MINUTE, withLimit],
  ["is of a quota that has room", 15 * MINUTE, (seconds) => ({ ...withLimit(seconds), "x-ratelimit-remaining": 5 })],
  ["is past the call's maxWait", 15 * MINUTE, withLimit, { init: { throttle: { maxWait: "5min" } } }],
  ["is past the call's maxPause", 15 * MINUTE, withLimit, { preset: { maxPause: "5min" } }],
])("the last try does not wait for a reset that %s", async (_title, shutMs, headersFor, options) => {
  expect(await callWhileShut(shutMs, headersFor, options)).toEqual({ status: 429, ms: expect.closeTo(90_000, -3) });
});

test.each([
  [10_000, 30_000],
  [60_000, 91_000],
])(
  "a reset that is wrongly an hour away holds a call that is refused for %i ms for under %i",
  async (shutMs, mostMs) => {
    const { status, ms } = await callWhileShut(shutMs, () => withLimit(3600));
    expect(status).toBe(200);
    expect(ms).toBeLessThan(mostMs);
  },
);
