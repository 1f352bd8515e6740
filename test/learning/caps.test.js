// A stated limit may be only a cap, far above what the upstream takes.
// Slow: simulates hours of traffic.
import { createGate } from "headgate";
import { describe, expect, test } from "vitest";
import { meansOf, perMinute, perSecond } from "./cells.js";
import { advance, simulate, useVirtualTime } from "./simulation.js";
import { fixedWindow } from "./upstreams.js";

describe.each([undefined, "model"])("with the key %s, a cap of 50 a second loses no call", (key) => {
  test.each([
    ["a silent limit per minute", perMinute(60, "log", { callers: 3, workers: 1 }), 0.04],
    ["the same with many callers", perMinute(60, "fixed", { callers: 100 }), 0.06],
    ["a small bucket", perSecond(1, "bucket", { callers: 3, says: "Retry-After", durationMs: 300_000 }), 0.04],
  ])("under %s", async (_title, cell, mostRefused) => {
    const { used, refused, lost } = await meansOf({ ...cell, key, limits: ["50/s"] }, 4);
    expect(used).toBeGreaterThan(0.85);
    expect(refused).toBeLessThan(mostRefused);
    expect(lost).toBe(0);
  });
});

test("a cap loses no call of a key whose three callers each have a worker", async () => {
  const { refused, lost } = await meansOf(perMinute(60, "log", { callers: 3, key: "model", limits: ["50/s"] }), 4);
  expect(refused).toBeLessThan(0.04);
  expect(lost).toBe(0);
});

describe("a high limit", () => {
  useVirtualTime();

  test("that has the size of a longer quota doubts its reset for one refusal only", async () => {
    const upstream = fixedWindow({ limit: 100, perMs: 60_000, headers: "seconds" });
    const { accepted, refused } = await simulate(upstream, { limits: ["100/s"], callers: 50, ms: 300_000 });
    expect(accepted).toBeGreaterThanOrEqual(500);
    expect(refused).toBeLessThanOrEqual(1);
  });

  test("that has held for half a minute is not taken for a cap in an outage that comes and goes", async () => {
    const isShut = (ms) => ms > 0 && ms < 92_000 && ms % 23_000 < 20_000;
    const upstream = (now) => (isShut(now - 30_000) ? { throttled: true, waitMs: 1000 } : {});
    const run = await simulate(upstream, { limits: ["10/s"], callers: 30, replyMs: [200, 1000], ms: 300_000 });
    expect(run.during(180_000).perSecond).toBeGreaterThan(2);
  });

  test("that was in light use for minutes is not taken for a cap in such an outage", async () => {
    const upstream = (now) => ({ throttled: now > 150_000 && now < 180_000 && now % 10_000 < 8000 });
    const rates = [];
    const onGate = (gate) => gate.on("learned", ({ name, limit }) => name === "learned rate" && rates.push(limit));
    await simulate(upstream, { limits: ["50/s"], callers: 3, thinkMs: 500, replyMs: [200, 1000], ms: 240_000, onGate });
    expect(rates.length).toBeGreaterThan(0);
    expect(Math.min(...rates)).toBeGreaterThan(6);
  });

  test("is not taken for a cap after strays with long waits in light use", async () => {
    const gate = createGate({ limits: ["100/s"] });
    for (let sent = 1; sent <= 18; sent++) {
      const feedback = sent % 6 === 0 ? { throttled: true, waitMs: 1000 + 100 * sent } : {};
      void gate.run((permit) => permit.report(feedback), { countFrom: "arrival" });
      await advance(4000);
    }
    const { limits } = await gate.stats();
    expect(limits.find(({ name }) => name === "learned rate").limit).toBeGreaterThan(20);
  });
});
