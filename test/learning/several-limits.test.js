import { createGate } from "headgate";
import { describe, expect, test } from "vitest";
import { HEADERS, simulate } from "../../bench/matrix/simulation.js";
import { perMinute, QUICK, refusalsOf, runsOf } from "./cells.js";
import { advance, useVirtualTime } from "./simulation.js";

const twoLimits = (enforcement, more) => perMinute(100, enforcement, { alsoPerSecond: 10, ...more });

describe("told both 10 a second and 100 a minute", () => {
  test.each([
    ["counter", "nothing"],
    ["counter", "Retry-After"],
    ["bucket", "nothing"],
  ])("the 429s end, against a %s that says %s", async (enforcement, says) => {
    for (const { used, refused, settled } of await runsOf(twoLimits(enforcement, { says }), 4)) {
      expect(used).toBeGreaterThan(0.93);
      expect(refused).toBeLessThan(0.015);
      expect(settled.refused).toBe(0);
    }
  });

  test.each([undefined, "model"])(
    "a counter that is stated only when it runs low is used in full, key %s",
    async (key) => {
      for (const { settled } of await runsOf(twoLimits("counter", { says: "quota headers", replyMs: QUICK, key }), 4)) {
        expect(settled.used).toBeGreaterThan(0.93);
        expect(settled.refused).toBe(0);
      }
    },
  );

  test("a fixed window that is stated only when it runs low keeps its bursts", async () => {
    const run = await simulate(twoLimits("fixed", { says: "quota headers", replyMs: QUICK, callers: 60 }));
    const lastWindow = run.arrivals.slice(-100);
    const gaps = lastWindow.slice(1).map(({ at }, index) => at - lastWindow[index].at);
    expect(gaps.filter((ms) => ms > 500).length).toBeLessThan(15);
    expect(refusalsOf(run)).toBe(0);
  });
});

test("the 429s end under a sliding counter of five minutes", async () => {
  const cell = { limit: 100, perMs: 300_000, enforcement: "counter", durationMs: 3_600_000 };
  for (const { used, settled } of await runsOf(cell, 3)) {
    expect(used).toBeGreaterThan(0.93);
    expect(settled.refused).toBe(0);
  }
});

test("a Retry-After that is shorter than the reset does not hide a small sliding counter", async () => {
  const says = (verdict, now) => [...HEADERS["quota headers"](verdict, now), ...HEADERS["Retry-After"](verdict, now)];
  for (const { settled } of await runsOf(perMinute(10, "counter", { says, replyMs: QUICK }), 10))
    expect(settled.used).toBeGreaterThan(0.93);
});

describe("after a stray refusal, calls are spaced", () => {
  useVirtualTime();

  async function spacedLimit(limits, calls) {
    const gate = createGate({ limits });
    const call = (feedback) => gate.run((permit) => permit.report(feedback), { countFrom: "arrival" });
    const batch = Promise.all(Array.from({ length: calls }, () => call({})));
    await advance(calls > 100 ? 3_620_000 : 65_000);
    await batch;
    await call({ throttled: true, waitMs: 1000 });
    return (await gate.stats()).limits.find(({ name }) => name === "learned spacing")?.limit;
  }

  test.each([
    ["at the limit per second, if the other has had room", ["10/s", "60/min"], 50, 10],
    ["at the limit per minute, if that has just held calls", ["10/s", "60/min"], 70, 60],
    ["at the limit per second, though an allowance has just held calls", ["10/s", "150/h"], 160, 10],
    ["not at all under only an allowance", ["150/h"], 160, undefined],
  ])("%s", async (_title, limits, calls, expected) => {
    expect(await spacedLimit(limits, calls)).toBe(expected);
  });
});

test("a busy key stays spaced at the gate's limit, though its headers make that limit look faster", async () => {
  const says = (verdict, now) => HEADERS["quota headers"]({ ...verdict, size: 200 }, now);
  const cell = { limit: 200, perMs: 30_000, enforcement: "bucket", burst: 5, alsoPerSecond: 8, says, key: "model" };
  for (const { settled } of await runsOf({ ...cell, workers: 1 }, 3)) {
    expect(settled.used).toBeGreaterThan(0.93);
    expect(settled.refused).toBeLessThan(0.005);
  }
});
