// Windows of a few seconds to half a minute, where a second of rounding or of transit is a large share of the quota.
// Slow: simulates minutes of traffic.
import { expect, test } from "vitest";
import { simulate } from "../../bench/matrix/simulation.js";
import { QUICK } from "./cells.js";

const EPOCH = "a reset in epoch seconds";
const SLOW = [2000, 9000];
const run = (limit, seconds, enforcement, more) =>
  simulate({ limit, perMs: seconds * 1000, enforcement, says: "quota headers", callers: 120, ...more });

test.each([
  ["log", { replyMs: QUICK }],
  ["log", { told: 2 }],
  ["counter", { replyMs: QUICK }],
])("a reset in epoch seconds does not add a second to a %s of 5 s: %j", async (enforcement, more) => {
  const { settled, lost } = await run(25, 5, enforcement, { says: EPOCH, ...more });
  expect(settled.used).toBeGreaterThan(0.93);
  expect([settled.refused, lost]).toEqual([0, 0]);
});

test("a window that really lasts 6 s costs a few refusals, and then none", async () => {
  const { arrivals, settled } = await run(30, 6, "log", { told: 0, replyMs: QUICK, durationMs: 600_000 });
  expect(arrivals.filter(({ isAccepted }) => !isAccepted).length).toBeLessThanOrEqual(4);
  expect(settled.used).toBeGreaterThan(0.97);
  expect(settled.refused).toBe(0);
});

test("a learned window gives slow calls no more transit time than it can afford", async () => {
  const { settled } = await run(25, 5, "fixed", { told: 0, replyMs: [1000, 3000] });
  expect(settled.used).toBeGreaterThan(0.95);
  expect(settled.refused).toBe(0);
});

test("a sliding counter is found by a refusal, when replies are too slow to show its windows open", async () => {
  const { settled, lost } = await run(150, 30, "counter", { says: EPOCH, told: 2, replyMs: SLOW, seed: 2 });
  expect(settled.used).toBeGreaterThan(0.95);
  expect([settled.refused, lost]).toEqual([0, 0]);
});
