// A call's last try must not sleep while other calls take the upstream's room.
// Slow: simulates hours of traffic.
import { createGate } from "headgate";
import { describe, expect, test } from "vitest";
import { meansOf, perMinute } from "./cells.js";
import { advance, sleep, useVirtualTime } from "./simulation.js";

test.each([
  ["twice the limit", perMinute(20, "log", { told: 2 })],
  ["nothing", perMinute(10, "log", { told: 0 })],
  ["a limit per second", perMinute(60, "fixed", { limits: ["5/s"] })],
])("three callers in one worker lose no call to a silent limit per minute, when told %s", async (_told, cell) => {
  expect((await meansOf({ ...cell, workers: 1, callers: 3, durationMs: 600_000 })).lost).toBe(0);
});

describe("a last try", () => {
  useVirtualTime();

  /** One call with retries, beside one without every 200 ms from `othersFrom` on. */
  async function run({ isShut, isFailing, othersFrom, ...options }) {
    const gate = createGate({ limits: ["100/s"] });
    const sentAt = [];
    const send = (permit) => {
      const throttled = isShut(performance.now());
      const failed = isFailing?.(performance.now());
      permit.report({ throttled, failed });
      return throttled ? 429 : failed ? 503 : 200;
    };
    const result = gate
      .run((permit) => sentAt.push(performance.now()) && send(permit), { retries: 5, ...options })
      .then((status) => ({ status, endedAt: performance.now(), sentAt }));
    void (async () => {
      for (await sleep(othersFrom); ; await sleep(200)) await gate.run(send);
    })();
    await advance(300_000);
    return result;
  }

  test("goes as soon as other calls have found the end of an outage", async () => {
    const { status, sentAt } = await run({ isShut: (now) => now < 40_000, othersFrom: 30_000 });
    expect([status, sentAt.length]).toEqual([200, 6]);
    expect(sentAt.at(-1)).toBeLessThan(50_000);
  });

  const secondStop = { isShut: (now) => now < 30_000 || (now > 70_000 && now < 125_000), othersFrom: 69_700 };

  test("outlasts a stop that has begun while it waited", async () => {
    const { status, sentAt } = await run(secondStop);
    expect([status, sentAt.length]).toEqual([200, 6]);
  });

  test("keeps within maxWait meanwhile", async () => {
    const { status, endedAt } = await run({ ...secondStop, maxWait: "110s" });
    expect(status).toBe(429);
    expect(endedAt).toBeLessThanOrEqual(110_000);
  });

  test("goes at the end of a brief stop that is under way at its time", async () => {
    const { status, endedAt } = await run({
      ...secondStop,
      isShut: (now) => now < 30_000 || (now > 88_000 && now < 91_000),
    });
    expect(status).toBe(200);
    expect(endedAt).toBeLessThan(100_000);
  });

  test("is not spent on an upstream that fails calls in the middle of an outage", async () => {
    const isFailing = (now) => now > 40_000 && now < 50_000;
    const isShut = (now) => now < 80_000 && !isFailing(now);
    expect((await run({ isShut, isFailing, othersFrom: 30_000 })).status).toBe(200);
  });

  test("is not put off by an outage that never ends", async () => {
    const { status, sentAt } = await run({ isShut: () => true, othersFrom: 30_000 });
    expect([status, sentAt.length]).toEqual([429, 6]);
    expect(sentAt.at(-1)).toBeLessThan(115_000);
  });
});
