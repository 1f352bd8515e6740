import { createGate, throttledFetch, tokenBucket } from "headgate";
import { afterEach, beforeEach, expect, test, vi } from "vitest";
import { running, slots } from "./support.js";

const URL = "https://vendor.test/";
const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
const refusal = (wait) => new Response("", { status: 429, headers: wait === undefined ? {} : { "retry-after": wait } });
const endless = (headers) => new Response(new ReadableStream(), { headers });
const times = (count, call) => Promise.all(Array.from({ length: count }, () => call(URL)));
let start;
const now = () => performance.now() - start;

beforeEach(() => {
  vi.useFakeTimers();
  start = performance.now();
});
afterEach(() => vi.useRealTimers());

/** A throttled fetch over `answer(index, init)`, and the times at which it sent. */
function over(answer, options) {
  const sent = [];
  const fetch = async (_url, init) => answer(sent.push(now()) - 1, init);
  return { sent, call: throttledFetch({ fetch, ...options }) };
}

async function finish(promise) {
  let isSettled = false;
  const note = () => (isSettled = true);
  promise.then(note, note);
  await vi.advanceTimersByTimeAsync(0);
  while (!isSettled) await vi.advanceTimersToNextTimerAsync();
  return promise;
}

test.each([
  ["2", 2000],
  ["2.0", 2000],
  ["1.5", 1500],
  ["0", 0],
  ["86400", 86_400_000],
])("Retry-After %s is waited out for %i ms", async (header, ms) => {
  const { call, sent } = over((index) => (index ? new Response() : refusal(header)));
  await finish(call(URL));
  expect(sent).toEqual([0, ms]);
});

test.each([
  ["12:00:05", 5000],
  ["11:00:00", 0],
])("a Retry-After of %s is read against the response's own Date", async (time, ms) => {
  const headers = { date: "Tue, 03 Mar 2026 12:00:00 GMT", "retry-after": `Tue, 03 Mar 2026 ${time} GMT` };
  const { call, sent } = over((index) => new Response("", index ? {} : { status: 429, headers }));
  await finish(call(URL));
  expect(sent).toEqual([0, ms]);
});

test.each(["-3", "soon", "", undefined])("Retry-After %j gives a growing backoff", async (header) => {
  const { call, sent } = over((index) => (index < 2 ? refusal(header) : new Response()), { retries: 3 });
  expect((await finish(call(URL))).status).toBe(200);
  expect(sent).toHaveLength(3);
  expect(sent[1]).toBeGreaterThan(100);
  expect(sent[2] - sent[1]).toBeGreaterThan(sent[1]);
});

test("a call is sent six times at most by default", async () => {
  const { call, sent } = over(() => refusal("1"));
  expect([(await finish(call(URL))).status, sent.length]).toEqual([429, 6]);
});

test("a burst of 429s is one pause, then one probe, then a ramp", async () => {
  let isRefusing = false;
  const { call, sent } = over(async () => {
    const response = isRefusing ? refusal("2") : new Response();
    await sleep(100);
    return response;
  });
  await finish(times(200, call));
  sent.length = 0;
  start = performance.now();
  isRefusing = true;
  const burst = times(50, call);
  await vi.advanceTimersByTimeAsync(1000);
  isRefusing = false;
  expect((await finish(burst)).every(({ ok }) => ok)).toBe(true);
  const between = (from, to) => sent.filter((at) => at >= from && at < to).length;
  expect([between(0, 1), between(1, 2100), between(2100, 2200), sent.length]).toEqual([50, 0, 1, 100]);
  expect(between(2200, 2300)).toBeLessThanOrEqual(4);
});

function strictLog(limit, perMs) {
  const log = [];
  return () => log.filter((at) => now() - at < perMs).length < limit && log.push(now());
}

function bucket(perSecond, burst) {
  let [level, at] = [burst, 0];
  return () => {
    [level, at] = [Math.min(burst, level + ((now() - at) * perSecond) / 1000), now()];
    return level >= 1 - 1e-9 && level-- > 0;
  };
}

test.each([
  ["a strict log", "50/s", () => strictLog(50, 1000), 50, [0, 0], 0.94],
  // Between its bursts connections go cold, and a cold call may count as on its way for a second.
  ["a strict log with slow replies", "100/5s", () => strictLog(100, 5000), 20, [200, 3000], 5 / 6],
  ["a bucket", tokenBucket({ limit: 100, per: "1s", burst: 10 }), () => bucket(100, 10), 100, [0, 0], 0.94],
])("jitter on the way draws no 429 from %s", async (_name, limit, upstream, perSecond, [least, most], share) => {
  const admits = upstream();
  let [seed, refused] = [1, 0];
  const random = () => {
    seed = (seed * 48_271) % 2_147_483_647;
    return seed / 2_147_483_647;
  };
  const answer = async () => {
    await sleep(Math.round(random() * 40));
    if (!admits()) refused++;
    await sleep(Math.round(least + random() * (most - least)));
    return new Response();
  };
  const { call, sent } = over(answer, { gate: createGate({ limits: [limit] }) });
  await finish(times(1000, call));
  expect(refused).toBe(0);
  // From one call to the one 500 later is a whole number of windows.
  expect(500_000 / (sent[850] - sent[350]) / perSecond).toBeGreaterThan(share);
});

test("a small unread body frees its slot as it arrives, and not before", async () => {
  const body = () => new ReadableStream({ start: (sink) => void sleep(500).then(() => sink.close()) });
  const { call, sent } = over(() => new Response(body()), { gate: slots(1) });
  await finish(times(3, call));
  expect(sent).toEqual([0, 500, 1000]);
});

test("a body that nobody begins to read frees its slot within a second", async () => {
  const { call, sent } = over(() => endless(), { gate: slots(1) });
  await finish(times(2, call));
  expect(sent).toEqual([0, 900]);
});

test("a call with no body to watch has finished by the time its caller resumes", async () => {
  const gate = createGate({ limits: ["9/s"] });
  const finished = vi.fn();
  gate.on("finished", finished);
  const { call } = over(() => endless(), { gate });
  for (const count of [1, 2]) {
    await call(URL);
    expect(finished).toHaveBeenCalledTimes(count);
  }
});

test("cancelling a body frees its slot at once", async () => {
  const gate = slots(1);
  await (await over(() => endless(), { gate }).call(URL)).body.cancel();
  expect([await running(gate), now()]).toEqual([0, 0]);
});

const untilAborted = (signal) => new Promise((_, reject) => (signal.onabort = () => reject(signal.reason)));

test.each([1000, 30 * 86_400_000])("a timeout of %i ms counts from each try's admission", async (timeout) => {
  const gate = createGate();
  await gate.pause("5s");
  const { call } = over((index, { signal }) => (index ? untilAborted(signal) : refusal("3")), { gate, timeout });
  await expect(finish(call(URL))).rejects.toMatchObject({ name: "TimeoutError" });
  expect(now()).toBe(8000 + timeout);
});

test("timeout spares a body that has arrived, however late it is read", async () => {
  const response = await over(() => new Response("ok"), { timeout: 100 }).call(URL);
  await vi.advanceTimersByTimeAsync(5000);
  expect(await response.text()).toBe("ok");
});

test.each([
  [{ "content-type": "text/event-stream" }, 0],
  [{ "content-type": "application/x-ndjson" }, 0],
  [{ "content-length": "1000000" }, 0],
  [{ "content-type": "application/json" }, 100],
  [{ "content-length": "10" }, 1000],
])("a peek at an unfinished body with %j takes %i ms", async (headers, ms) => {
  await finish(over(() => endless(headers), { preset: { peek: () => true } }).call(URL));
  expect(now()).toBe(ms);
});

test("a call's own priority, cost and key reach the gate as they were at the call", async () => {
  const gate = createGate();
  const starts = [];
  gate.on("started", ({ key, cost }) => starts.push([key, cost]));
  await gate.pause("1s");
  const { call } = over(() => new Response(), { gate, cost: () => ({ tokens: 1, usd: 1 }), key: "low" });
  const throttle = { priority: 1, cost: { tokens: 9 }, key: "high" };
  const calls = Promise.all([call(URL), call(URL, { throttle })]);
  throttle.cost.tokens = 0;
  await expect(call(URL, { throttle: { maxWait: 0 } })).rejects.toMatchObject({ code: "HEADGATE_WAIT_TOO_LONG" });
  await finish(calls);
  expect(starts).toEqual([
    ["high", { requests: 1, tokens: 9, usd: 1 }],
    ["low", { requests: 1, tokens: 1, usd: 1 }],
  ]);
});
