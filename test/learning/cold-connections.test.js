import { channel } from "node:diagnostics_channel";
import { concurrency, createGate, leakyBucket, memoryStore, slidingWindow, throttledFetch } from "headgate";
import { describe, expect, test } from "vitest";
import { simulate } from "../../bench/matrix/simulation.js";
import { meansOf, perSecond } from "./cells.js";
import { advance, between, sleep, useVirtualTime } from "./simulation.js";

test.each([
  [8, 1],
  [5, 1],
  [14, 3],
  [24, 3],
  [48, 10],
  [64, 10],
])("%i workers that take turns at %i calls a second use nearly all of the limit", async (workers, limit) => {
  const { settled } = await simulate(perSecond(limit, "log", { workers, callers: workers }));
  expect(settled.used).toBeGreaterThan(0.93);
  expect(settled.refused).toBe(0);
});

test("the workers of a leaky bucket do not wait for each other's first replies", async () => {
  const limits = [leakyBucket({ limit: 25, per: "1s" })];
  const { used, refused } = await simulate(perSecond(25, "log", { workers: 16, limits }));
  expect(used).toBeGreaterThan(0.93);
  expect(refused).toBe(0);
});

test.each([
  [3, "log"],
  [20, "log"],
  [20, "fixed"],
])("slow replies that keep opening connections leave %i a second whole, enforced as a %s", async (limit, kind) => {
  const cell = perSecond(limit, kind, { replyMs: [2000, 9000], opensConnections: true, callers: 20 * limit });
  const { used, refused } = await meansOf(cell, 4);
  expect(used).toBeGreaterThan(0.92);
  expect(refused).toBeLessThan(0.001);
});

test("so do replies that take longer than ten seconds", async () => {
  const cell = perSecond(20, "log", { replyMs: [12_000, 13_000], opensConnections: true, callers: 400 });
  expect((await meansOf(cell, 4)).refused).toBeLessThan(0.001);
});

test.each([
  ["the upstream closes each connection", 20, { closesConnections: true }],
  ["each worker seldom has a turn", 3, { workers: 24, callers: 24 }],
])("calls that are all late are not held for it, if %s", async (_title, limit, more) => {
  const { settled } = await simulate(perSecond(limit, "log", { transitMs: [29, 31], opensConnections: true, ...more }));
  expect(settled.used).toBeGreaterThan(0.95);
  expect(settled.refused).toBe(0);
});

test.each([
  [5, 1],
  [14, 3],
])(
  "%i workers at %i a second, whose connections close between most turns, draw next to no 429s",
  async (workers, limit) => {
    const cell = perSecond(limit, "log", { workers, opensConnections: true });
    const { used, refused } = await meansOf(cell);
    expect(used).toBeGreaterThan(0.84);
    expect(refused).toBeLessThan(0.005);
  },
);

describe("under a limit of one a second", () => {
  useVirtualTime();

  async function startGaps(url, openMs, headers) {
    const starts = [];
    const fetch = async () => {
      const request = {};
      starts.push(performance.now());
      channel("undici:request:create").publish({ request });
      await sleep(openMs);
      channel("undici:client:sendHeaders").publish({ request });
      await sleep(3000);
      return new Response(null, { headers });
    };
    const vendorFetch = throttledFetch({ gate: createGate({ limits: ["1/s"] }), fetch });
    for (let call = 0; call < 8; call++) void vendorFetch(url);
    await advance(30_000);
    return starts.slice(1).map((at, index) => at - starts[index]);
  }

  // A proxy, a redirect or a streamed body can still delay a call that has its connection.
  test.each([
    [0, 2000],
    [40, 2000],
    [900, 2000],
    [1500, 2535],
  ])(
    "a first call that connects in %i ms keeps all of its second, and holds the next for %i ms",
    async (openMs, ms) => {
      expect((await startGaps("https://vendor.test/", openMs))[0]).toBeCloseTo(ms, -1);
    },
  );

  test.each([
    ["keep-alive", 1235],
    ["close", 1035],
    ["Upgrade, Close", 1035],
  ])("calls that connect in 200 ms to an origin that says Connection: %s start %i ms apart", async (connection, ms) => {
    expect((await startGaps("https://closing.test/", 200, { connection })).at(-1)).toBeCloseTo(ms, -1);
  });
});

describe("a worker whose connections take a while to open", () => {
  useVirtualTime();

  function fleet(workers, limits, openMs = 300) {
    const [store, arrivals] = [memoryStore(), []];
    const gates = Array.from({ length: workers }, () => createGate({ name: "vendor", store, limits }));
    const sends = gates.map((gate) => {
      let answeredAt = Number.NEGATIVE_INFINITY;
      const send = async (permit) => {
        await sleep(performance.now() - answeredAt > 4000 ? openMs : 10);
        arrivals.push(performance.now());
        await sleep(500);
        answeredAt = performance.now();
        permit.report({});
      };
      return (cost) => gate.run(send, { countFrom: "arrival", cost });
    });
    const shortestSpanOfEleven = () => Math.min(...arrivals.slice(10).map((at, index) => at - arrivals[index]));
    return { gates, sends, arrivals, shortestSpanOfEleven };
  }

  test("is given the time after a long limit has held it", async () => {
    const { sends, arrivals, shortestSpanOfEleven } = fleet(4, ["10/s", "100/min"]);
    for (let call = 0; call < 300; call++) void sends[call % 4]();
    await advance(180_000);
    expect(arrivals).toHaveLength(300);
    expect(shortestSpanOfEleven()).toBeGreaterThanOrEqual(1000);
  });

  test("is given the time after it has stood in line behind a call that waits for tokens", async () => {
    const tokens = slidingWindow({ limit: 10_000, per: "20s", unit: "tokens" });
    const { sends, arrivals, shortestSpanOfEleven } = fleet(4, ["10/s", tokens], 150);
    for (let call = 0; call < 400; call++) void sends[call % 4]({ tokens: Math.round(between(50, 400)) });
    await advance(240_000);
    expect(arrivals).toHaveLength(400);
    expect(shortestSpanOfEleven()).toBeGreaterThanOrEqual(1000);
  });

  async function renewPause(gate) {
    for (let renewals = 0; renewals < 30; renewals++) {
      await gate.pause(2500);
      await sleep(2000);
    }
  }

  function fillSlots(gate) {
    const end = sleep(60_000);
    for (let call = 0; call < 30; call++) void gate.run(() => end);
  }

  test.each([
    ["a pause that is renewed", renewPause],
    ["a wait for a slot", fillSlots],
  ])("is given the time after %s", async (_title, hold) => {
    const { gates, sends, arrivals, shortestSpanOfEleven } = fleet(4, ["10/s", concurrency({ limit: 30 })]);
    for (const send of sends) void send();
    await advance(2000);
    void hold(gates[0]);
    await advance(100);
    for (let call = 0; call < 60; call++) void sends[call % 4]();
    await advance(90_000);
    expect(arrivals).toHaveLength(64);
    expect(shortestSpanOfEleven()).toBeGreaterThanOrEqual(1000);
  });

  test("is given the time among workers that take shorter turns", async () => {
    const { sends, arrivals, shortestSpanOfEleven } = fleet(32, ["10/s"], 150);
    sends.forEach(async (send, worker) => {
      for (;;) {
        await send();
        if (worker % 2) await sleep(between(0, 10_000));
      }
    });
    await advance(120_000);
    expect(arrivals.length).toBeGreaterThan(1000);
    expect(shortestSpanOfEleven()).toBeGreaterThanOrEqual(1000);
  });
});
