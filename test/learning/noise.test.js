// A limit that is not stated, or is stated too high, beside refusals that come at random.
// Slow: simulates minutes of traffic.
import { expect, test } from "vitest";
import { simulate } from "../../bench/matrix/simulation.js";
import { meansOf, perMinute, perSecond, QUICK, runsOf } from "./cells.js";

test.each([
  [perSecond(15, "log", { told: 0, randomShare: 0.05 }), 0.8, 0.07],
  [perSecond(15, "log", { told: 0, randomShare: 0.2 }), 0.7, 0.08],
  [perSecond(3, "bucket", { told: 0, randomShare: 0.2 }), 0.8, 0.16],
  [perSecond(15, "bucket", { told: 2, randomShare: 0.2 }), 0.85, 0.14],
  [perSecond(15, "fixed", { told: 2, randomShare: 0.05 }), 0.9, 0.09],
  [perSecond(15, "log", { told: 1.4, randomShare: 0.1, durationMs: 300_000 }), 0.85, 0.07],
  // A run of this cell loses about three calls on average, and a rare one loses twenty.
  [perMinute(180, "log", { told: 2, randomShare: 0.1 }), 0.85, 0.24, 5],
  [perMinute(180, "bucket", { told: 0, randomShare: 0.2 }), 0.85, 0.16],
])("the limit is not overrun again and again: %j", async (cell, leastUsed, mostRefused, mostLost = 2.5) => {
  const { used, refused, lost } = await meansOf(cell);
  expect(used).toBeGreaterThan(leastUsed);
  expect(refused).toBeLessThan(mostRefused);
  // With a fifth refused at random, some calls meet six refusals in a row.
  expect(lost).toBeLessThan(mostLost);
});

test.each([
  perSecond(15, "bucket", { told: 2, randomShare: 0.1, says: "Retry-After" }),
  perSecond(15, "log", { told: 0, randomShare: 0.1, says: "Retry-After" }),
  perSecond(15, "bucket", { told: 2, randomShare: 0.1, says: "quota headers" }),
])("a refusal that states a wait is the limit's, if the random ones state none: %j", async (cell) => {
  const { settledUsed, refused } = await meansOf(cell);
  expect(settledUsed).toBeGreaterThan(0.85);
  expect(refused).toBeLessThan(0.04);
});

test("the refusals of a limit that was stated too high do not stay hidden in the random share", async () => {
  const runs = await runsOf(perSecond(15, "bucket", { told: 2, randomShare: 0.2 }), 16);
  expect(Math.max(...runs.map(({ refused }) => refused))).toBeLessThan(0.25);
});

test.each([0, 2])(
  "told %i times the limit, the gate keeps to it closely once the random refusals end",
  async (told) => {
    const cell = perSecond(15, "log", {
      told,
      randomShare: 0.15,
      randomUntilMs: 60_000,
      durationMs: 480_000,
      callers: 30,
    });
    const { used, refused } = (await simulate(cell)).during(240_000);
    expect(used).toBeGreaterThan(0.9);
    expect(refused).toBeLessThan(0.015);
  },
);

test.each([4, 20])(
  "a stated %i a second is back a minute after half of a gate's first calls were refused",
  async (limit) => {
    const cell = perSecond(limit, "bucket", { randomShare: 0.5, randomUntilMs: 10_000, durationMs: 90_000 });
    const runs = await runsOf(cell, 16);
    expect(Math.min(...runs.map(({ during }) => during(70_000).used))).toBeGreaterThan(0.93);
  },
);

test("a stated rate is back a minute after a spell whose first refusal reached only one of the workers", async () => {
  const spell = { randomShare: 0.5, randomFromMs: 60_000, randomUntilMs: 80_000, durationMs: 170_000 };
  const runs = await runsOf(perSecond(4, "log", { ...spell, callers: 25 }), 20);
  expect(Math.min(...runs.map(({ during }) => during(140_000).used))).toBeGreaterThan(0.9);
});

test.each([
  { burst: 10, says: "Retry-After" },
  { burst: 30, says: "nothing" },
])("a deep bucket of one call a second, told twice, does not pass for random refusals: %j", async (bucket) => {
  const runs = await runsOf(perMinute(60, "bucket", { ...bucket, told: 2 }), 6);
  expect(Math.max(...runs.map(({ refused }) => refused))).toBeLessThan(0.03);
});

test.each([
  perSecond(10, "bucket", { burst: 10, callers: 1 }),
  perSecond(10, "bucket", { burst: 20, callers: 3 }),
  perSecond(10, "fixed", { callers: 3 }),
])("a few callers that were told twice the limit do not take it for random refusals for long: %j", async (cell) => {
  const { used, refused } = await meansOf({ ...cell, told: 2, workers: 1, replyMs: QUICK }, 16);
  expect(used).toBeGreaterThan(0.9);
  expect(refused).toBeLessThan(0.03);
});

test.each([3, 7])("random refusals that begin after a clean run leave a stated %i a second in use", async (limit) => {
  const cell = perSecond(limit, "log", { randomShare: 0.2, randomFromMs: 45_000 });
  expect((await meansOf(cell, 16)).used).toBeGreaterThan(0.89);
});

test("the rate does not fall without end while half of the calls are refused at random", async () => {
  const spell = { randomShare: 0.5, randomFromMs: 200_000, randomUntilMs: 800_000, durationMs: 920_000 };
  const runs = await runsOf(perMinute(120, "fixed", { ...spell, callers: 200 }), 12);
  expect(Math.min(...runs.map(({ during }) => during(860_000).used))).toBeGreaterThan(0.9);
});
