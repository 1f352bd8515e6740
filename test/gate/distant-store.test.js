import { budget, concurrency, createGate, HeadgateError, leakyBucket, tokenBucket } from "headgate";
import { describe, expect, test, vi } from "vitest";
import { distantStore } from "../support/distant-store.js";
import { advance, delay, now, remaining, results, submit, submitMany, times, useTimeline, watch } from "./timeline.js";

useTimeline();

const LONGEST_RETRY_MS = 500;
const UNAVAILABLE = "HEADGATE_STORE_UNAVAILABLE";
const FAULTS = [
  ["fails", { failure: new Error("connection refused") }],
  ["hangs", { isHanging: true }],
];

/** A gate that has been in touch with its store, which then takes on `settings`. */
async function connected(settings, options) {
  const store = distantStore();
  const gate = createGate({ name: "api", store, ...options });
  await gate.stats();
  return { gate, store: Object.assign(store, settings) };
}

describe("a slow store", () => {
  test("decides many calls in each round trip", async () => {
    const { gate, store } = await connected({ outMs: 5, backMs: 5 }, { limits: ["5000/s"] });
    const calls = submitMany(gate, 5000);
    await advance(200);
    expect(calls.every((call) => "value" in call)).toBe(true);
    expect(store.exchanges).toBeLessThan(16);
  });

  test("that is slow only while the worker starts lets no more than a bucket's burst be on its way", async () => {
    const store = Object.assign(distantStore(), { backMs: 200 });
    const gate = createGate({ name: "api", store, limits: [tokenBucket({ limit: 100, per: "1s", burst: 10 })] });
    let started = 0;
    const work = () => {
      started++;
      return delay(800);
    };
    times(50, () => watch(gate.run(work, { countFrom: "arrival" })));
    await advance(210);
    store.backMs = 1;
    await advance(690);
    expect(started).toBe(10);
  });

  test("refuses many keys' calls in each round trip", async () => {
    const { gate, store } = await connected({ outMs: 5, backMs: 5 }, { limits: ["1/min"], maxWait: 0 });
    const calls = times(5000, (key) => submit(gate, { key }));
    await advance(200);
    expect(calls.filter(({ code }) => code === "HEADGATE_WAIT_TOO_LONG")).toHaveLength(4999);
    expect(store.exchanges).toBeLessThan(16);
  });

  test("does not make maxWait: 0 refuse a call that fits", async () => {
    const { gate } = await connected({ outMs: 20, backMs: 20 }, { limits: ["1/s"], maxWait: 0 });
    const calls = submitMany(gate, 2);
    await advance(40);
    expect(results(calls)).toEqual([40, "HEADGATE_WAIT_TOO_LONG"]);
  });

  test("delays neither abort nor maxWait, and their grants are undone", async () => {
    const { gate, store } = await connected({ backMs: 40 }, { limits: ["5/min", concurrency({ limit: 2 })] });
    const controller = new AbortController();
    const calls = [submit(gate, { signal: controller.signal }), submit(gate, { maxWait: 20 })];
    await advance(10);
    controller.abort("stop");
    store.backMs = 0;
    await advance(30);
    expect(calls).toMatchObject([
      { at: 10, error: "stop" },
      { at: 20, code: "HEADGATE_WAIT_TOO_LONG" },
    ]);
    expect(await remaining(gate)).toEqual([5, 2]);
  });

  test("has stored the settlement when run resolves, and all write-backs when flush does", async () => {
    const { gate } = await connected({ outMs: 10 }, { limits: [budget({ limit: 9, unit: "usd" })], cost: { usd: 3 } });
    const call = watch(gate.run((permit) => permit.settle({ usd: 1 })));
    const acquired = watch(gate.acquire());
    await advance(100);
    acquired.value.release();
    const flushed = watch(gate.flush());
    await advance(100);
    expect([call.at, flushed.at]).toEqual([20, 110]);
  });

  test("is let go by close, once a grant that was on its way is undone", async () => {
    const { gate, store } = await connected({ backMs: 10 }, { limits: ["5/min"] });
    submit(gate);
    await advance(5);
    const closing = watch(gate.close());
    await advance(100);
    expect([closing.at, store.openSessions, vi.getTimerCount()]).toEqual([20, 0, 0]);
    store.backMs = 0;
    expect(await remaining(createGate({ name: "api", store, limits: ["5/min"] }))).toEqual([5]);
  });
});

describe("late grants", () => {
  test("never let calls out in a bunch", async () => {
    const { gate, store } = await connected({ backMs: 990 }, { limits: ["2/s"] });
    const calls = submitMany(gate, 4);
    await advance(1);
    store.backMs = 0;
    await advance(2000);
    expect(results(calls)).toEqual([990, 990, 1990, 1990]);
  });

  test("lose only the first two round trips if every reply is 2 s late, as in a blocked process", async () => {
    const { gate } = await connected({ backMs: 1990 }, { limits: ["100/s"] });
    const calls = [submit(gate)];
    await advance(20_000);
    expect(results(calls)).toEqual([3 * 1990]);
  });

  test.each([
    ["a worker that is prompt", 0],
    ["a worker that has lately been slow", 1990],
  ])("are not used by %s when eight replies in a row are lost", async (_worker, backMs) => {
    const { gate, store } = await connected({ backMs }, { limits: ["2/s"] });
    submit(gate);
    await advance(10_000);
    Object.assign(store, { backMs: 0, repliesToLose: 8, lostAfterMs: 900 });
    const calls = submitMany(gate, 4);
    await advance(20_000);
    const starts = results(calls);
    expect(starts[0]).toBeGreaterThan(10_000 + 8 * 900);
    expect(starts.map((start) => Math.round(start - starts[0]))).toEqual([0, 0, 1000, 1000]);
  });

  test("do not hold calls for good if every first reply is lost", async () => {
    const { gate } = await connected(
      { repliesToLose: Number.POSITIVE_INFINITY, lostAfterMs: 100 },
      { limits: ["2/s"] },
    );
    const calls = submitMany(gate, 4);
    await advance(10_000);
    const starts = results(calls);
    expect(starts[2] - starts[0]).toBeGreaterThanOrEqual(1000);
    expect(starts[3]).toBeLessThan(10_000);
  });

  test("still get calls through if every reply is late, at no more than the limit", async () => {
    const { gate } = await connected({ backMs: 300 }, { limits: [leakyBucket({ limit: 1, per: "1s" })] });
    const calls = submitMany(gate, 5);
    await advance(10_000);
    const starts = results(calls);
    for (let index = 1; index < 5; index++) expect(starts[index] - starts[index - 1]).toBeGreaterThanOrEqual(1000);
  });
});

describe.each(FAULTS)("a store that %s", (_how, fault) => {
  test("from the first gives calls and commands an error within 5 s, and lets nothing through", async () => {
    const gate = createGate({ name: "api", store: distantStore(fault), limits: ["5/s"] });
    const outcomes = [gate.run(now), gate.tryAcquire(), gate.stats(), gate.pause(), gate.record(1)].map(watch);
    await advance(5000);
    expect(results(outcomes)).toEqual(Array(5).fill(UNAVAILABLE));
    expect(outcomes[0].error.cause).toBe(fault.failure);
    const later = [submit(gate), watch(gate.close())];
    await advance(0);
    expect(later).toMatchObject([{ code: "HEADGATE_CLOSED" }, { at: 5000 }]);
    expect(vi.getTimerCount()).toBe(0);
  });

  test("for a while makes calls wait, charges them once, and says when it is down and up", async () => {
    const { gate, store } = await connected(fault, { limits: ["5/min"] });
    const heard = [];
    for (const name of ["storeDown", "storeUp"]) gate.on(name, (event) => heard.push(event));
    const calls = submitMany(gate, 2);
    await advance(20_000);
    expect(calls).toEqual([{}, {}]);
    store.recover();
    await advance(LONGEST_RETRY_MS);
    for (const { value } of calls) expect(value).toBeGreaterThanOrEqual(20_000);
    expect(await remaining(gate)).toEqual([3]);
    expect(heard).toMatchObject([{ error: { code: UNAVAILABLE } }, { downMs: expect.closeTo(20_000, -3) }]);
  });

  test("for long rejects calls at 30 s and later ones within 5 s, then serves again", async () => {
    const { gate, store } = await connected(fault, { limits: ["5/hour"] });
    const calls = [submit(gate)];
    await advance(40_000);
    calls.push(submit(gate));
    await advance(5000);
    expect(calls).toMatchObject([{ code: UNAVAILABLE, at: 30_000 }, { code: UNAVAILABLE }]);
    store.recover();
    await advance(LONGEST_RETRY_MS);
    expect(await gate.run(now)).toBe(45_500);
    expect(await remaining(gate)).toEqual([4]);
  });

  test("keeps abort, maxWait and the queue's limit on time", async () => {
    const { gate } = await connected(fault, { queue: { limit: 3 } });
    const controller = new AbortController();
    const calls = [{ signal: controller.signal }, { maxWait: "5s" }, {}, {}, { maxWait: 0 }].map((options) =>
      submit(gate, options),
    );
    await advance(3000);
    expect(results(calls).slice(3)).toEqual(["HEADGATE_QUEUE_FULL", UNAVAILABLE]);
    controller.abort("stop");
    await advance(2000);
    expect(calls.slice(0, 3)).toEqual([
      { at: 3000, error: "stop" },
      { at: 5000, code: "HEADGATE_WAIT_TOO_LONG", error: expect.any(HeadgateError) },
      {},
    ]);
  });

  test("does not lose the result of work that has run, or its settlement", async () => {
    const { gate, store } = await connected({}, { limits: [budget({ limit: 9, unit: "usd" })], cost: { usd: 3 } });
    const work = async (permit) => {
      await delay(10);
      Object.assign(store, fault);
      permit.settle({ usd: 5 });
      return "done";
    };
    const call = watch(gate.run(work));
    await advance(31_000);
    expect(call.value).toBe("done");
    store.recover();
    await advance(LONGEST_RETRY_MS);
    expect((await gate.stats()).limits[0]).toMatchObject({ spent: 5, reserved: 0 });
  });
});

test("a store that fails is tried again less and less often, and not by all workers at once", async () => {
  const tries = [[], []];
  for (const times of tries) {
    const exchange = async () => {
      times.push(now());
      throw new Error("connection refused");
    };
    submit(createGate({ name: "api", store: { isShared: true, open: () => ({ exchange, close() {} }) } }));
  }
  await advance(3000);
  for (const times of tries) {
    const gaps = times.slice(1).map((time, index) => time - times[index]);
    expect(gaps.length).toBeGreaterThan(5);
    expect(gaps[0]).toBeLessThanOrEqual(100);
    expect(Math.min(...gaps.slice(3))).toBeGreaterThanOrEqual(LONGEST_RETRY_MS / 2);
    expect(Math.max(...gaps)).toBeLessThanOrEqual(LONGEST_RETRY_MS);
  }
  expect(tries[0]).not.toEqual(tries[1]);
});

test("a pause or record that was reported as failed is not applied when the store comes back", async () => {
  const store = distantStore({ failure: new Error("connection refused") });
  const gate = createGate({ name: "api", store, limits: ["5/hour"] });
  const outcomes = [gate.pause(), gate.record(2)].map(watch);
  await advance(5000);
  store.recover();
  await advance(LONGEST_RETRY_MS);
  expect(results(outcomes)).toEqual([UNAVAILABLE, UNAVAILABLE]);
  expect(await gate.stats()).toMatchObject({ pausedForMs: 0, limits: [{ remaining: 5 }] });
});

test("a store's own refusal reaches callers at once, and the gate works once it is put right", async () => {
  const { gate, store } = await connected({ failure: new HeadgateError("HEADGATE_INVALID_OPTION", "a newer format") });
  await expect(gate.run(now)).rejects.toThrow('Gate "api": a newer format');
  store.recover();
  expect(await gate.run(now)).toBe(0);
});
