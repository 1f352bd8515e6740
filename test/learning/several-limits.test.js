import { createGate, leakyBucket } from "headgate";
import { describe, expect, test } from "vitest";
import { ENFORCEMENTS, withLimitPerSecond } from "../../bench/matrix/enforcement.js";
import { HEADERS, simulate } from "../../bench/matrix/simulation.js";
import { meansOf, perMinute, perSecond, QUICK, refusalsOf, runsOf } from "./cells.js";
import { advance, drive, sleep, useVirtualTime } from "./simulation.js";

const twoLimits = (enforcement, more) => perMinute(100, enforcement, { alsoPerSecond: 10, ...more });

describe("told both 10 a second and 100 a minute", () => {
  test.each([
    ["counter", "nothing", 0.015],
    ["counter", "Retry-After", 0.015],
    ["bucket", "Retry-After", 0.015],
    // The search can come down past the limit per minute before the gate has used that up.
    ["bucket", "nothing", 0.02],
  ])("the 429s end, against a %s that says %s", async (enforcement, says, mostRefused) => {
    for (const { used, refused, settled } of await runsOf(twoLimits(enforcement, { says }), 4)) {
      expect(used).toBeGreaterThan(0.93);
      expect(refused).toBeLessThan(mostRefused);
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

test("a counter stays in force when its spacing keeps it from running low, and so from being stated", async () => {
  const cell = twoLimits("counter", { limit: 300, says: "quota headers" });
  for (const { settled } of await runsOf(cell, 4)) {
    expect(settled.used).toBeGreaterThan(0.93);
    expect(settled.refused).toBe(0);
  }
});

test("a Retry-After that is shorter than the reset does not hide a small sliding counter", async () => {
  const says = (verdict, now) => [...HEADERS["quota headers"](verdict, now), ...HEADERS["Retry-After"](verdict, now)];
  for (const { settled } of await runsOf(perMinute(10, "counter", { says, replyMs: QUICK }), 10))
    expect(settled.used).toBeGreaterThan(0.93);
});

test("a small sliding counter that each window leaves exactly half used is used in full", async () => {
  const cell = { limit: 10, perMs: 10_000, enforcement: "counter", says: "quota headers", replyMs: QUICK };
  for (const { settled } of await runsOf(cell, 20)) expect(settled.used).toBeGreaterThan(0.93);
});

test("a sliding counter is seldom missed when its windows open seconds before a spaced call", async () => {
  const runs = await runsOf(perMinute(20, "counter", { says: "quota headers", replyMs: [2000, 9000] }), 30);
  expect(runs.filter(({ settled }) => settled.used < 0.93).length).toBeLessThanOrEqual(1);
});

test("a quota on half of the replies, which come out of order, draws few 429s", async () => {
  const cell = perSecond(3, "log", { says: "a quota on half of the replies", replyMs: [2000, 9000], told: 0 });
  expect((await meansOf({ ...cell, callers: 400 })).refused).toBeLessThan(0.015);
});

test("a bucket of two does not pass for a sliding counter", async () => {
  const cell = perMinute(20, "bucket", { says: "quota headers", replyMs: [50, 200], told: 0, workers: 1 });
  for (const { refused } of await runsOf(cell, 10)) expect(refused).toBeLessThan(0.03);
});

test("a leaky bucket draws no 429s from a sliding counter of five minutes", async () => {
  const limits = [leakyBucket({ limit: 100, per: "5min" })];
  const cell = { limit: 100, perMs: 300_000, enforcement: "counter", durationMs: 3_600_000, limits };
  for (const run of await runsOf(cell, 3)) {
    expect(run.used).toBeGreaterThan(0.93);
    expect(refusalsOf(run)).toBe(0);
  }
});

describe("a gate keeps its rate", () => {
  useVirtualTime();

  /** Keeps 40 callers busy, and returns the calls accepted in the second half of `ms`. */
  async function acceptedLater(limits, ms, answer) {
    let accepted = 0;
    const send = async (permit) => {
      const feedback = answer(performance.now());
      if (!feedback.throttled && performance.now() > ms / 2) accepted++;
      await sleep(feedback.throttled ? 20 : 600);
      permit.report(feedback);
    };
    await drive({ limits, ms, callers: 40 }, (gate) => gate.run(send, { countFrom: "arrival", retries: 5 }));
    return accepted;
  }

  test("when a rare endpoint states a small quota of its own", async () => {
    const rare = ENFORCEMENTS.fixed({ limit: 30, perMs: 10_000 });
    let calls = 0;
    const answer = (now) => {
      if (++calls % 400) return {};
      const { remaining, resetAt } = rare(now);
      return { quotas: [{ unit: "requests", limit: 30, remaining, resetMs: resetAt - now }] };
    };
    expect(await acceptedLater(["20/s"], 400_000, answer)).toBeGreaterThan(0.85 * 20 * 200);
  });

  test("after a spell of refusals whose waits are short, though their quota resets in an hour", async () => {
    const answer = (now) => {
      const throttled = now > 20_000 && now < 110_000;
      const quota = { unit: "requests", limit: 100_000, remaining: throttled ? 0 : 90_000, resetMs: 3_600_000 - now };
      return { throttled, waitMs: throttled ? 1000 : null, quotas: [quota] };
    };
    expect(await acceptedLater(["20/s"], 300_000, answer)).toBeGreaterThan(0.9 * 20 * 150);
  });
});

describe("a batch that fits the longer limit is not spread over it", () => {
  useVirtualTime();

  /** Sends a batch every two minutes, and returns how long the tenth took. */
  async function lastBatchMs(limits, calls, cost, answer) {
    const gate = createGate({ limits });
    const send = async (permit) => {
      const feedback = answer(performance.now());
      await sleep(50);
      permit.report(feedback);
    };
    let tookMs;
    for (let batch = 0; batch < 10; batch++) {
      const start = performance.now();
      tookMs = Number.POSITIVE_INFINITY;
      const runs = Array.from({ length: calls }, () => gate.run(send, { cost, countFrom: "arrival", retries: 5 }));
      void Promise.all(runs).then(() => (tookMs = performance.now() - start));
      await advance(120_000);
    }
    return tookMs;
  }

  /** Takes one call a second for the first 10 s of the second batch. */
  function slowdown() {
    const slowed = ENFORCEMENTS.log({ limit: 1, perMs: 1000 });
    return (now) => (now < 120_000 || now > 130_000 || slowed(now).isAccepted ? {} : { throttled: true, waitMs: 1000 });
  }

  test("after the upstream has slowed down for a while", async () => {
    expect(await lastBatchMs(["10/s", "100/min"], 60, undefined, slowdown())).toBeLessThan(8000);
  });

  test("after a busy spell has shown that limit to be a sliding counter", async () => {
    const judge = withLimitPerSecond(10, ENFORCEMENTS.counter({ limit: 300, perMs: 60_000 }));
    const gate = createGate({ limits: ["10/s", "300/min"] });
    const send = async (permit) => {
      const { isAccepted, size, remaining, resetAt } = judge(performance.now());
      const quota = { unit: "requests", limit: size, remaining, resetMs: resetAt - performance.now() };
      await sleep(50);
      permit.report({ throttled: !isAccepted, quotas: [quota] });
    };
    const tookMs = [];
    void (async () => {
      for (const calls of [1500, 100, 100, 100, 100]) {
        const start = performance.now();
        await Promise.all(Array.from({ length: calls }, () => gate.run(send, { countFrom: "arrival", retries: 5 })));
        tookMs.push(performance.now() - start);
        await sleep(45_000);
      }
    })();
    await advance(900_000);
    expect(tookMs[1]).toBeGreaterThan(15_000);
    expect(tookMs[4]).toBeLessThan(12_000);
  });

  test("after a slowdown, under two limits on tokens", async () => {
    const limits = ["10k tokens/s", "100k tokens/min"];
    expect(await lastBatchMs(limits, 60, { tokens: 1000 }, slowdown())).toBeLessThan(8000);
  });
});

describe("calls are spaced", () => {
  useVirtualTime();

  test.each([
    ["at the limit per second after one refusal", ["10/s", "60/min"], 70, 1, 10],
    ["at the limit per second after two, though the other has just held calls", ["30/s", "60/min"], 70, 2, 30],
    ["not at all under an allowance", ["60/66s"], 70, 2, undefined],
  ])("%s", async (_title, limits, calls, refusals, expected) => {
    const gate = createGate({ limits });
    const call = (feedback) => gate.run((permit) => permit.report(feedback), { countFrom: "arrival" });
    const batch = Promise.all(Array.from({ length: calls }, () => call({})));
    await advance(75_000);
    await batch;
    for (let refused = 0; refused < refusals; refused++) {
      void call({ throttled: true, waitMs: 1000 });
      await advance(2000);
    }
    expect((await gate.stats()).limits.find(({ name }) => name === "learned spacing")?.limit).toBe(expected);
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
