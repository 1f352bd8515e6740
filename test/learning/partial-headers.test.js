// Quota headers that are true but say too little must not do worse than no headers at all.
// Slow: simulates minutes of traffic.
import { describe, expect, test } from "vitest";
import { HEADERS, simulate } from "../../bench/matrix/simulation.js";
import { meansOf, perMinute, perSecond, QUICK } from "./cells.js";

async function expectRun(cell, leastUsed, mostRefused) {
  const { used, refused, lost } = await simulate({ callers: 100, ...cell });
  expect(used).toBeGreaterThanOrEqual(leastUsed);
  expect(refused).toBeLessThanOrEqual(mostRefused);
  expect(lost).toBe(0);
}

describe.each([
  [1, 0.93, 0.015],
  [0, 0.85, 0.03],
])("told %i times the limit", (told, leastUsed, mostRefused) => {
  test.each([
    perSecond(15, "bucket", { says: "a quota with no reset" }),
    perSecond(10, "log", { says: "a quota with no reset", replyMs: [1000, 3000] }),
    perSecond(10, "fixed", { says: "a quota with no reset", replyMs: QUICK }),
    perSecond(15, "bucket", { says: "a quota with no limit" }),
    perSecond(10, "log", { says: "a quota on refusals only" }),
    perSecond(10, "bucket", { says: "a reset in epoch seconds" }),
    perMinute(180, "fixed", { says: "a quota on half of the replies", replyMs: QUICK }),
  ])("%j", (cell) => expectRun({ ...cell, told }, leastUsed, mostRefused));
});

test.each([
  perSecond(10, "log", { says: "a quota with no limit" }),
  perSecond(10, "log", { says: "a reset in epoch seconds" }),
  perSecond(5, "log", { says: "a reset in epoch seconds", replyMs: QUICK }),
  perSecond(20, "fixed", { says: "a reset in epoch seconds" }),
])("a window is followed with no refusal: %j", (cell) => expectRun({ ...cell, told: 0 }, 0.9, 0));

test.each([
  [1, "quota headers"],
  [0, "quota headers"],
  [0, "a quota with no limit"],
])("a sliding counter is found within a few windows, told %i times the limit, from %s", async (told, says) => {
  const { settled, lost } = await simulate(perMinute(180, "counter", { told, says, replyMs: QUICK }));
  expect(settled.used).toBeGreaterThan(0.95);
  expect([settled.refused, lost]).toEqual([0, 0]);
});

test("a remainder with no reset does not hold back evenly spaced calls", () => {
  const says = ({ isAccepted, remaining }) =>
    isAccepted ? [["x-ratelimit-remaining-requests", String(remaining)]] : [];
  const cell = { limit: 50, perMs: 10_000, enforcement: "log", limits: ["300/min"], says, callers: 300 };
  return expectRun({ ...cell, durationMs: 600_000 }, 0.93, 0.015);
});

test("a bucket that states a short reset whenever it is full is not overrun after every pause", () => {
  const cell = perSecond(15, "bucket", { burst: 50, says: "a reset in epoch seconds", told: 0, durationMs: 240_000 });
  return expectRun(cell, 0.65, 0.03);
});

test.each([
  perSecond(3, "log", { says: "a quota on half of the replies", replyMs: [2000, 9000] }),
  perMinute(180, "log", { says: "a quota on half of the replies" }),
  perMinute(180, "log", { says: "a quota with no reset", replyMs: QUICK }),
])("a rolling window is not overrun: %j", (cell) => expectRun({ ...cell, told: 0 }, 0.85, 0.03));

test("a large bucket that states no reset is still counted down", () =>
  expectRun(
    perSecond(2, "bucket", { burst: 40, told: 0, says: "a quota with no reset", replyMs: [500, 1500] }),
    0.9,
    0.02,
  ));

test("a rate that refusals have confirmed stays in force beside a limit that is too high", () =>
  expectRun(perSecond(20, "log", { told: 2, says: "a reset in epoch seconds" }), 0.85, 0.03));

test("random refusals do not confirm the rate that a small bucket's headers suggest", async () => {
  const cell = perSecond(3, "bucket", { says: "quota headers", randomShare: 0.05, replyMs: [2000, 9000] });
  expect((await meansOf(cell)).used).toBeGreaterThan(0.85);
});

test("a confirmed rate ends the search beside a limit that is too high", async () => {
  const cell = perSecond(5, "log", { says: "quota headers", told: 2, durationMs: 600_000 });
  const { used, refused } = await meansOf(cell);
  expect(used).toBeGreaterThan(0.955);
  expect(refused).toBeLessThan(0.003);
});

test("the rounded reset of a bucket that has proved to be no window pauses nothing", async () => {
  const pauses = [];
  const onGate = (gate) => gate.on("paused", ({ ms }) => performance.now() > 20_000 && pauses.push(ms));
  const cell = perSecond(10, "bucket", { burst: 4, says: "a reset in epoch seconds", told: 0, replyMs: QUICK });
  await simulate({ ...cell, callers: 30, onGate });
  expect(pauses.filter((ms) => ms >= 1000)).toEqual([]);
});

test.each([
  [3, 1],
  [100, 0],
])(
  "a sliding counter of %i a second with no reset is not held at half its rate, told %i times it",
  async (limit, told) => {
    const cell = {
      limit,
      perMs: 1000,
      enforcement: "counter",
      says: "a quota with no reset",
      told,
      durationMs: 60_000,
    };
    expect((await simulate(cell)).settled.used).toBeGreaterThan(0.85);
  },
);

test("an hourly remainder with no reset is counted down to its end", async () => {
  const says = (...reply) => [...HEADERS["a quota with no reset"](...reply), ...HEADERS["Retry-After"](...reply)];
  const cell = { limit: 1000, perMs: 3_600_000, enforcement: "fixed", says, told: 0, callers: 400 };
  await expectRun({ ...cell, replyMs: QUICK, durationMs: 7_200_000 }, 1, 0.005);
});

test("a search does not keep the rates that it tried while a count kept calls within the quota", async () => {
  const cell = { limit: 100, perMs: 10_000, enforcement: "log", told: 0, says: "a quota with no reset" };
  const { used, refused } = await meansOf({ ...cell, callers: 100, durationMs: 300_000 });
  expect(used).toBeGreaterThan(0.85);
  expect(refused).toBeLessThan(0.02);
});
