// An upstream that refuses every call for a while has most likely not lowered its limit.
// Slow: simulates minutes of traffic.
import { describe, expect, test } from "vitest";
import { simulate } from "../../bench/matrix/simulation.js";
import { meansOf, perMinute, perSecond } from "./cells.js";

const MINUTE = 60_000;

describe.each([
  ["outlasts a minute", 30_000, 120_000],
  ["follows minutes without a refusal", 200_000, 245_000],
])("after an outage that %s", (_title, randomFromMs, randomUntilMs) => {
  const outage = { randomShare: 1, randomFromMs, randomUntilMs, durationMs: randomUntilMs + MINUTE, callers: 60 };

  test.each([perSecond(3, "bucket"), perSecond(20, "bucket"), perMinute(180, "bucket")])(
    "calls that were spaced at $limit per $perMs ms go on at that rate",
    async (cell) => {
      const run = await simulate({ ...cell, ...outage });
      expect(run.during(randomUntilMs + 15_000).used).toBeGreaterThan(0.93);
      expect(run.lost).toBe(0);
    },
  );
});

test.each([0, 2])("a rate that was found outlasts an outage, if the gate is told %i times the limit", async (told) => {
  const outage = { randomShare: 1, randomFromMs: MINUTE, randomUntilMs: 3 * MINUTE, durationMs: 4 * MINUTE };
  const { used, refused } = (await simulate(perSecond(20, "log", { told, callers: 60, ...outage }))).during(195_000);
  expect(used).toBeGreaterThan(0.85);
  expect(refused).toBeLessThan(0.03);
});

test("a long stop that comes again is taken for a limit", async () => {
  const cell = { limit: 360, perMs: 2 * MINUTE, enforcement: "fixed", limits: ["6/s"], callers: 60 };
  const { used, refused } = await simulate({ ...cell, durationMs: 20 * MINUTE });
  expect(used).toBeGreaterThan(0.85);
  expect(refused).toBeLessThan(0.03);
});

describe("a long window among strays", () => {
  const cell = { limit: 300, perMs: 5 * MINUTE, enforcement: "fixed", limits: ["3/s"], durationMs: 40 * MINUTE };

  test("passes for an outage only once", async () => {
    expect((await meansOf({ ...cell, randomShare: 0.02 })).refused).toBeLessThan(0.075);
  });

  test("is not tried a second time by a few callers", async () => {
    expect((await meansOf({ ...cell, randomShare: 0.01, callers: 4 })).refused).toBeLessThan(0.06);
  });
});
