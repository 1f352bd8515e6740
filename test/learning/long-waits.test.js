// A reset or a wait that is too long every time must not hold a gate for good, and a true one must not be given up.
// Slow: simulates minutes of traffic.
import { describe, expect, test } from "vitest";
import { alwaysRetryAfter, HEADERS, simulate } from "../../bench/matrix/simulation.js";
import { perMinute, perSecond, QUICK, refusalsOf, runsOf } from "./cells.js";

const MINUTE = 60_000;

describe.each(["a reset in milliseconds", "a reset that is two hours late", "a reset that is always 60"])(
  "%s",
  (says) => {
    test.each([perSecond(20, "fixed"), perSecond(10, "log", { replyMs: QUICK })])(
      "gives way to a stated limit of the same size: %j",
      async (cell) => {
        const { used, refused, lost } = await simulate({ ...cell, says, callers: 100 });
        expect(used).toBeGreaterThan(0.93);
        expect([refused, lost]).toEqual([0, 0]);
      },
    );
  },
);

describe.each(["a reset in milliseconds", "a reset that is two hours late"])("with no stated limit, %s", (says) => {
  test.each([
    perSecond(20, "fixed"),
    perSecond(10, "log", { replyMs: QUICK }),
    perSecond(4, "log", { replyMs: [2000, 9000] }),
  ])("is given up after its first hold: %j", async (cell) => {
    const { during, lost } = await simulate({ ...cell, says, told: 0, callers: 100, durationMs: 4 * MINUTE });
    expect(during(2 * MINUTE).used).toBeGreaterThan(0.93);
    expect([during(2 * MINUTE).refused, lost]).toEqual([0, 0]);
  });

  test("is tested seldom under a limit per minute", async () => {
    const run = await simulate(perMinute(180, "fixed", { says, told: 0, replyMs: QUICK, callers: 100 }));
    expect(run.used).toBeGreaterThan(0.9);
    expect(refusalsOf(run)).toBeLessThanOrEqual(8);
    expect(run.lost).toBe(0);
  });
});

test("a small bucket's reset in milliseconds is doubted, though it is short whenever the bucket is full", async () => {
  const cell = perSecond(20, "bucket", { says: "a reset in milliseconds", told: 0, callers: 60 });
  expect((await simulate(cell)).used).toBeGreaterThan(0.85);
});

test.each(["a reset in milliseconds", "a reset that is two hours late"])(
  "%s is given up though even spacing keeps its bucket full",
  async (says) => {
    const { during, lost } = await simulate(perSecond(20, "bucket", { says, callers: 100, durationMs: 3 * MINUTE }));
    expect(during(1.5 * MINUTE).used).toBeGreaterThan(0.93);
    expect([during(1.5 * MINUTE).refused, lost]).toEqual([0, 0]);
  },
);

test("a true reset costs two refusals if the limit was stated for the wrong period", async () => {
  const cell = perMinute(100, "fixed", { says: "quota headers", limits: ["100/s"], replyMs: QUICK, callers: 20 });
  const run = await simulate(cell);
  expect(run.used).toBeGreaterThan(0.99);
  expect([refusalsOf(run), run.lost]).toEqual([2, 0]);
});

test("a true reset costs no refusal under a cap of another size", async () => {
  const cell = perMinute(60, "fixed", { says: "quota headers", limits: ["100/s"], replyMs: QUICK, callers: 20 });
  expect(refusalsOf(await simulate(cell))).toBe(0);
});

test("a doubt ends though the upstream accepts the calls that exceed its quota", async () => {
  let remaining = 100;
  const says = (_verdict, now) =>
    HEADERS["quota headers"]({ size: 100, remaining: Math.max(0, --remaining), resetAt: 60 * MINUTE }, now);
  const cell = perSecond(1000, "log", { says, limits: ["100/s"], replyMs: QUICK, callers: 20 });
  const { arrivals } = await simulate({ ...cell, durationMs: 10 * MINUTE });
  // One call a second tests the doubt, and then one a minute tests the hold.
  expect(arrivals.length).toBe(100 + 10 + 9);
});

test("a call that overtakes the rest of its burst does not show that a true quota came back early", async () => {
  for (let seed = 1; seed <= 4; seed++) {
    const calls = [];
    const says = (_verdict, now) => {
      const window = Math.floor(now / 10_000);
      calls[window] = (calls[window] ?? 0) + 1;
      const remaining = Math.max(0, 20 - calls[window]);
      return HEADERS["quota headers"]({ size: 20, remaining, resetAt: (window + 1) * 10_000 }, now);
    };
    const cell = perSecond(1000, "log", { says, limits: ["20/s"], replyMs: QUICK, workers: 1, callers: 20 });
    await simulate({ ...cell, seed, durationMs: 200_000 });
    expect(Math.max(...calls)).toBeLessThan(60);
  }
});

test("a doubt ends though a true bucket has room for the calls that test it", async () => {
  const cell = perMinute(60, "bucket", { burst: 60, says: "quota headers", limits: ["60/s"], replyMs: [2000, 9000] });
  const runs = await runsOf({ ...cell, callers: 20, workers: 1, durationMs: 10 * MINUTE }, 8);
  expect(Math.max(...runs.map(refusalsOf))).toBeLessThan(60);
  expect(runs.map(({ lost }) => lost)).toEqual(runs.map(() => 0));
});

test.each([perSecond(2, "counter", { replyMs: QUICK }), perSecond(10, "counter", { replyMs: [2000, 9000] })])(
  "a doubt of a wrong reset outlasts a few replies that state no room: %j",
  async (cell) => {
    const runs = await runsOf({ ...cell, says: "a reset in milliseconds", workers: 1, callers: 100 }, 5);
    expect(Math.min(...runs.map(({ settled }) => settled.used))).toBeGreaterThan(0.93);
  },
);

test("a rolling window keeps its period after such a doubt", async () => {
  const cell = { limit: 20, perMs: 10_000, enforcement: "log", says: "quota headers", limits: ["20/s"], callers: 2 };
  expect(refusalsOf(await simulate({ ...cell, replyMs: QUICK }))).toBeLessThanOrEqual(2);
});

test("cached replies that show a full quota do not end its count", async () => {
  const says = (verdict, now) =>
    HEADERS["quota headers"](verdict.remaining % 20 === 10 ? { ...verdict, remaining: 999 } : verdict, now);
  const cell = { limit: 1000, perMs: 60 * MINUTE, enforcement: "fixed", told: 0, durationMs: 180 * MINUTE };
  const run = await simulate({ ...cell, says, callers: 5 });
  expect(refusalsOf(run)).toBeLessThan(25);
  expect(run.lost).toBe(0);
});

test("one wrong reply casts no doubt on the true resets after it", async () => {
  let replies = 0;
  const says = (verdict, now) =>
    HEADERS["quota headers"](++replies === 1 ? { ...verdict, remaining: 0, resetAt: 82_800_000 } : verdict, now);
  const run = await simulate(perMinute(180, "fixed", { says, told: 0, replyMs: QUICK, callers: 100 }));
  expect(run.settled.used).toBeGreaterThan(0.99);
  expect(refusalsOf(run)).toBe(0);
});

describe("a Retry-After that is the same whenever the upstream refuses", () => {
  test.each([
    [perMinute(240, "log", { told: 0 }), 60],
    [perMinute(240, "fixed", { told: 2 }), 60],
    [perSecond(10, "log", { told: 2 }), 10],
  ])("is seldom drawn once the rate is found: %j, %i s", async (cell, seconds) => {
    const run = await simulate({ ...cell, says: alwaysRetryAfter(seconds), callers: 60, durationMs: 40 * MINUTE });
    expect(run.during(5 * MINUTE).used).toBeGreaterThan(0.85);
    expect(run.lost).toBe(0);
  });

  test("is not taken for an outage when the limit is one call a second", async () => {
    const cell = perSecond(1, "log", { told: 0, callers: 3, durationMs: 40 * MINUTE });
    const { settled, refused, lost } = await simulate({ ...cell, says: alwaysRetryAfter(60) });
    expect(settled.used).toBeGreaterThan(0.5);
    expect(refused).toBeLessThan(0.03);
    expect(lost).toBe(0);
  });
});

test("a ban of half an hour in a gate's first seconds is not taken for its window", async () => {
  const cell = perMinute(100, "log", { told: 0, callers: 5, replyMs: QUICK, durationMs: 33 * MINUTE });
  const { during } = await simulate({ ...cell, says: alwaysRetryAfter(1800) });
  expect(during(30.5 * MINUTE).used).toBeGreaterThan(0.2);
});

test("a rolling window of five minutes that always states all of itself is kept busy", async () => {
  const says = (verdict, now) => [
    ...HEADERS["quota headers"]({ ...verdict, resetAt: now + 5 * MINUTE }, now),
    ...HEADERS["Retry-After"](verdict, now),
  ];
  const cell = { limit: 100, perMs: 5 * MINUTE, enforcement: "log", says, told: 0, callers: 10, replyMs: [50, 150] };
  const { used, lost } = await simulate(cell);
  expect(used).toBeGreaterThan(0.95);
  expect(lost).toBe(0);
});
