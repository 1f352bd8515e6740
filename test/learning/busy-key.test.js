// Most presets give calls a key, while users state the vendor's limit for the whole gate.
// Slow: simulates minutes of traffic.
import { createGate, leakyBucket, memoryStore } from "headgate";
import { describe, expect, test } from "vitest";
import { meansOf, perMinute, perSecond, runsOf } from "./cells.js";
import { advance, between, drive, sleep, useVirtualTime } from "./simulation.js";
import { rollingWindow } from "./upstreams.js";

const key = "model";

test("random refusals of one key start no second search for the whole gate", async () => {
  const slowed = new Set();
  const onGate = (gate) => gate.on("learned", (event) => slowed.add(event.key));
  await runsOf(perSecond(20, "log", { key, randomShare: 0.2, onGate }), 4);
  expect([...slowed]).toEqual([key]);
});

test("a key's quota of the size of the gate's limit is left to that limit", async () => {
  const cell = perSecond(3, "counter", { key, says: "a reset in epoch seconds", replyMs: [2000, 9000] });
  expect((await meansOf(cell)).used).toBeGreaterThan(0.93);
});

test("a key stays spaced at the gate's limit if only refusals state it as a quota", async () => {
  const cell = perMinute(600, "sliced", { key, says: "a quota on refusals only", durationMs: 300_000 });
  expect((await meansOf(cell, 2)).refused).toBeLessThan(0.005);
});

test.each([
  ["a small bucket that states its quota", perSecond(20, "bucket", { says: "quota headers" }), 0.93],
  ["random refusals", perSecond(20, "log", { randomShare: 0.2 }), 0.9],
  ["random refusals beside a slow bucket", perSecond(3, "bucket", { randomShare: 0.1, says: "Retry-After" }), 0.85],
])("a busy key uses the gate's limit under %s", async (_title, cell, least) => {
  expect((await meansOf({ ...cell, key })).used).toBeGreaterThan(least);
});

describe("a key's spacing at the gate's limit", () => {
  useVirtualTime();

  const call = (gate, key, feedback = {}) =>
    gate.run((permit) => permit.report(feedback), { key, countFrom: "arrival" });
  const learned = async (gate, key) =>
    (await gate.stats({ key })).limits.filter(({ learned }) => learned).map(({ name, limit }) => [name, limit]);

  async function refuse(gate, key) {
    void call(gate, key, { throttled: true, waitMs: 1000 });
    await advance(3000);
  }

  /** A function that calls the upstream with the key, and the times at which calls were accepted and refused. */
  function clientOf(upstream) {
    const [accepted, refused] = [[], []];
    const work = async (permit) => {
      await sleep(between(15, 45));
      const feedback = upstream(performance.now());
      (feedback.throttled ? refused : accepted).push(performance.now());
      await sleep(feedback.throttled ? 30 : between(300, 900));
      permit.report(feedback);
    };
    return { send: (gate) => gate.run(work, { key, retries: 5, countFrom: "arrival" }), accepted, refused };
  }

  async function run(limit, upstream, ms) {
    const client = clientOf(upstream);
    await drive({ callers: 50, limits: [limit], ms }, client.send);
    return client;
  }

  test("keeps later batches from being refused", async () => {
    const gate = createGate({ limits: ["600/min"] });
    const { send, refused } = clientOf(rollingWindow({ limit: 10, perMs: 1000, retryAfter: true }));
    for (let batch = 0; batch < 10; batch++) {
      for (let sent = 0; sent < 60; sent++) void send(gate);
      await advance(120_000);
    }
    expect(refused.length).toBeGreaterThan(0);
    expect(refused.at(-1)).toBeLessThan(1000);
  });

  test.each([25_000, 40_000])("is back after an outage of %i ms in the first burst", async (ms) => {
    const { accepted } = await run("20/s", (now) => ({ throttled: now > 800 && now < 800 + ms }), 120_000);
    expect(accepted.filter((at) => at > 60_000).length / 60).toBeGreaterThan(0.93 * 20);
  });

  test.each([
    ["aaaa", [["learned spacing", 600]]],
    ["bbbb", []],
    ["abababab", []],
  ])("after calls with the keys %s, is %j", async (keys, limits) => {
    const gate = createGate({ limits: ["600/min"] });
    for (const one of keys) await call(gate, one);
    await refuse(gate, "a");
    expect(await learned(gate, "a")).toEqual(limits);
    expect(await learned(gate, "b")).toEqual([]);
  });

  test("is not added to a limit that is even already", async () => {
    const gate = createGate({ limits: [leakyBucket({ limit: 10, per: "1s" })] });
    await refuse(gate, key);
    expect(await learned(gate, key)).toEqual([]);
  });

  test("ends when that limit is raised", async () => {
    const store = memoryStore();
    const [before, after] = ["600/min", "6000/min"].map((limit) => createGate({ name: "v", store, limits: [limit] }));
    await refuse(before, key);
    expect(await learned(after, key)).toEqual([["learned spacing", 600]]);
    void call(after, key);
    await advance(1000);
    expect(await learned(after, key)).toEqual([]);
  });
});
