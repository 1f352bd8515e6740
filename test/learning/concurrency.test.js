// Slow: simulates minutes of traffic.
import { concurrency } from "headgate";
import { describe, expect, test } from "vitest";
import { restartClock, simulateLoad, useVirtualTime } from "./simulation.js";

useVirtualTime();

const adaptive = (min = 1, max = 200) => [concurrency({ limit: { min, max } })];
const fixed = (limit) => [concurrency({ limit })];

/** Serves `slots` calls at full speed. Further calls only wait, and past `failsAt` they fail. */
const queueing =
  (slots, ms, failsAt = 4 * slots) =>
  (load) =>
    load > failsAt ? { ms: 20, failed: true } : { ms: ms * Math.max(1, load / slots) };

const linear = (load) => (load > 24 ? { ms: 400, failed: true } : { ms: 100 + 6 * load });
const thrashing = (load) => ({ ms: 100 * Math.max(1, load / 12) ** 2, failed: load > 30 });
const flaky = (load) => ({ failed: Math.random() < 0.05, ...queueing(12, 100)(load) });

describe.each([1, 4])("adaptive concurrency, with %i workers", (workers) => {
  test.each([
    ["queues", queueing(12, 100), 12, 0.1],
    ["queues, with noisy latency", queueing(12, 100), 12, 0.5],
    ["fails with no warning", queueing(12, 100, 12), 12, 0.1],
    ["slows from the first call", linear, 24, 0.2],
    ["thrashes", thrashing, 12, 0.1],
    ["fails one call in twenty at any load", flaky, 12, 0.1],
  ])("settles near the best fixed setting on a server that %s", async (_title, server, bestSize, sigma) => {
    const best = await simulateLoad(server, { limits: fixed(bestSize), sigma, ms: 10_000 });
    const run = await simulateLoad(server, { limits: adaptive(), workers, sigma, ms: 60_000 });
    expect(run.during(15_000).goodput).toBeGreaterThan(0.85 * best.goodput);
    expect(run.latencyMs).toBeLessThan(2 * best.latencyMs);
    expect(run.failedShare).toBeLessThan(0.1);
  });
});

test("keeps its size when the server becomes slower at every load", async () => {
  const server = (load, now) => queueing(12, now < 10_000 ? 100 : 400)(load);
  const run = await simulateLoad(server, { limits: adaptive(), ms: 60_000 });
  expect(run.during(20_000).goodput).toBeGreaterThan(0.85 * 30);
});

test("comes down from its maximum when capacity shrinks, and returns when it is back", async () => {
  const server = (load, now) => queueing(now > 10_000 && now < 40_000 ? 5 : 40, 100, 100)(load);
  const run = await simulateLoad(server, { limits: adaptive(1, 20), ms: 55_000 });
  expect(run.during(5000, 10_000).goodput).toBe(200);
  expect(run.during(30_000, 40_000).mostLoad).toBeLessThanOrEqual(8);
  expect(run.during(50_000).goodput).toBe(200);
  expect(run.mostLoad).toBe(20);
});

test("falls to its minimum while every call fails, and recovers", async () => {
  const server = (_load, now) => ({ ms: 100, failed: now > 5000 && now < 10_000 });
  const run = await simulateLoad(server, { limits: adaptive(2, 20), ms: 30_000 });
  expect(run.during(8000, 10_000).mostLoad).toBe(2);
  expect(run.size).toBe(20);
});

test("stays near the most that a server takes before it throttles", async () => {
  const server = (load) => (load > 12 ? { ms: 5, throttled: true } : { ms: 100 });
  const run = await simulateLoad(server, { limits: adaptive(), ms: 60_000 });
  expect(run.during(20_000).failedShare).toBeLessThan(0.02);
  expect(run.during(20_000).goodput).toBeGreaterThan(0.7 * 120);
});

test("follows a server that begins to throttle at a smaller load", async () => {
  const server = (load, now) => (load > (now < 10_000 ? 30 : 12) ? { ms: 5, throttled: true } : { ms: 100 });
  const run = await simulateLoad(server, { limits: adaptive(1, 20), ms: 60_000 });
  expect(run.size).toBeLessThanOrEqual(13);
  expect(run.during(20_000).goodput).toBeGreaterThan(0.85 * 120);
});

test("a refusal that follows a step up teaches no rate", async () => {
  const names = new Set();
  const onGate = (gate) => gate.on("learned", ({ name }) => names.add(name));
  const server = (load) => (load > 3 ? { ms: 5, throttled: true } : { ms: 25 });
  await simulateLoad(server, { limits: adaptive(), sigma: 0.15, onGate, ms: 20_000 });
  expect([...names]).toEqual(["concurrency"]);
});

test.each([
  ["throttled", 0.01],
  ["throttled", 0.05],
  ["failed", 0.15],
])("does not collapse when calls are %s at random, with a share of %d", async (kind, share) => {
  const server = (load) => (Math.random() < share ? { ms: 20, [kind]: true } : queueing(12, 100)(load));
  const run = await simulateLoad(server, { limits: adaptive(), sigma: 0.15, ms: 60_000 });
  expect(run.during(15_000).goodput).toBeGreaterThan(0.55 * 120);
});

test("one stray in a hundred seldom costs much", async () => {
  const server = (load) => (Math.random() < 0.01 ? { ms: 20, throttled: true } : queueing(12, 100)(load));
  let sum = 0;
  for (let seed = 1; seed <= 10; seed++) {
    restartClock(seed);
    sum += (await simulateLoad(server, { limits: adaptive(), sigma: 0.15, ms: 60_000 })).during(15_000).goodput;
  }
  expect(sum / 10).toBeGreaterThan(0.8 * 120);
});

test("grows no further than the calls need, and announces each size once", async () => {
  const sizes = [];
  const onGate = (gate) => gate.on("learned", ({ limit }) => sizes.push(limit));
  await simulateLoad(() => ({ ms: 100 }), { limits: adaptive(), workers: 2, callers: 6, onGate, ms: 20_000 });
  expect(sizes).toEqual([2, 4, 8]);
});
