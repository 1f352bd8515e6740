import { createGate, slidingWindow } from "headgate";
import { expect, test } from "vitest";
import { advance, drive, sleep, useVirtualTime } from "./simulation.js";

useVirtualTime();

test("a key's learned spacing lasts for hours only if the key goes on calling", async () => {
  const gate = createGate({ limits: [slidingWindow({ limit: 20, per: "1s", perKey: true })] });
  const call = (key, feedback) => gate.run((permit) => permit.report(feedback), { key, countFrom: "arrival" });
  const learned = async (key) =>
    (await gate.stats({ key })).limits.filter((one) => one.learned).map(({ name }) => name);
  for (const key of ["stays", "leaves"]) await call(key, { throttled: true, waitMs: 1000 });
  for (let sent = 0; sent < 5; sent++) void call("leaves", {});
  await advance(40_000);
  await call("stays", {});
  expect([await learned("stays"), await learned("leaves")]).toEqual([["learned spacing"], ["learned spacing"]]);
  await advance(3_600_000);
  expect([await learned("stays"), await learned("leaves")]).toEqual([["learned spacing"], []]);
});

test("spacing that was taken from a quota ends once replies no longer state that quota", async () => {
  const gate = createGate();
  const learned = async () => (await gate.stats()).limits.map(({ name }) => name);
  const quotas = [{ unit: "requests", limit: 5, remaining: 4, resetMs: 12_000, refills: true }];
  for (const throttled of [false, true, true]) void gate.run((permit) => permit.report({ throttled, quotas }));
  await advance(5000);
  void gate.run((permit) => permit.report({ throttled: true, quotas }));
  await advance(30_000);
  expect(await learned()).toContain("learned spacing");
  let done = 0;
  for (let call = 0; call < 100; call++) gate.run((permit) => permit.report({})).then(() => done++);
  await advance(600_000);
  expect(done).toBe(100);
  expect(await learned()).not.toContain("learned spacing");
});

test("a reset of less than a millisecond leaves the learned figures finite", async () => {
  const gate = createGate();
  const quotas = [{ unit: "requests", limit: 10, remaining: 4, resetMs: 0.3 }];
  void gate.run((permit) => permit.report({ quotas }));
  await advance(100);
  expect((await gate.stats()).limits).toContainEqual(expect.objectContaining({ limit: 10, perMs: 1 }));
});

test("spacing that was taken from a quota outlasts a gap of a few seconds in its headers", async () => {
  const gate = createGate();
  const quotas = [{ unit: "requests", limit: 600, remaining: 500, resetMs: 10_000, refills: true }];
  const call = async (feedback, thenMs) => {
    void gate.run((permit) => permit.report(feedback));
    await advance(thenMs);
  };
  await call({ quotas }, 1000);
  await call({ quotas, throttled: true, waitMs: 1000 }, 2000);
  for (let second = 0; second < 10; second++) await call({}, 1000);
  expect((await gate.stats()).limits.map(({ name }) => name)).toContain("learned spacing");
});

test.each([
  ["a stated wait", { throttled: true, waitMs: 1000 }, 1],
  ["a lone refusal", { throttled: true }, 0],
])(
  "a key's spacing outlasts a break of five minutes, unless it came of a stray: %s",
  async (_name, feedback, count) => {
    const gate = createGate({ limits: [slidingWindow({ limit: 600, per: "1min", perKey: true })] });
    await gate.run((permit) => permit.report(feedback), { key: "a", countFrom: "arrival" });
    await advance(300_000);
    expect((await gate.stats({ key: "a" })).limits.filter(({ learned }) => learned)).toHaveLength(count);
  },
);

test.each([
  { costs: "exact", estimate: 500, learned: ["learned spacing in tokens"] },
  { costs: "exact but for ten free calls", estimate: 500, free: 10, learned: ["learned spacing in tokens"] },
  { costs: "five times too high", estimate: 2500, learned: [] },
])(
  "after two strays, a limit of tokens keeps its rate with estimates that are $costs",
  async ({ estimate, free = 0, learned }) => {
    const limits = [slidingWindow({ limit: 300_000, per: "1min", unit: "tokens" })];
    let [calls, tokens] = [0, 0];
    const work = async (permit) => {
      const throttled = ++calls <= 2;
      await sleep(throttled ? 30 : 1000);
      permit.report({ throttled });
      if (throttled) return;
      permit.settle({ tokens: tokens >= 100_000 && tokens < 100_000 + 500 * free ? 0 : 500 });
      tokens += 500;
    };
    const options = { cost: { tokens: estimate }, countFrom: "arrival" };
    const stats = await drive({ limits, callers: 50, ms: 600_000 }, (gate) => gate.run(work, options));
    expect(tokens / (10 * 300_000)).toBeGreaterThan(0.85);
    expect(stats.limits.filter((one) => one.learned).map(({ name }) => name)).toEqual(learned);
  },
);
