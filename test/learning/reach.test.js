// Slow: simulates minutes of traffic.
import { createGate, memoryStore } from "headgate";
import { describe, expect, test } from "vitest";
import { seededRandom } from "../../bench/matrix/virtual-clock.js";
import { describeStores } from "../support/stores.js";
import { advance, between, restartClock, sleep, useVirtualTime } from "./simulation.js";
import { bucket, clockWindow, fixedWindow, rollingWindow } from "./upstreams.js";

const LATER = { throttled: true, waitMs: 600_000 };

describeStores("a refusal's reach", ({ fleet }) => {
  /**
   * Has the calls of these keys refused together, by turns on two workers, and then the call of `probe`.
   * Says which of `others` then wait.
   */
  async function heldAfter(keys, others, { limits = [], upstreamPerKey, probe } = {}) {
    const worker = fleet({ limits });
    const gates = [worker(), worker()];
    const permits = [];
    for (const [index, key] of keys.entries()) permits.push(await gates[index % 2].acquire({ key, upstreamPerKey }));
    for (const permit of permits) {
      permit.report(LATER);
      permit.release();
    }
    await Promise.all(gates.map((gate) => gate.flush()));
    if (probe) {
      await gates[0].run((permit) => permit.report(LATER), { key: probe, upstreamPerKey });
      await gates[0].flush();
    }
    const stats = await Promise.all(others.map((key) => gates[0].stats({ key })));
    return stats.map(({ pausedForMs }) => pausedForMs > 1000);
  }

  test.for([[[]], [["100/s"]]])("is one key, under the limits %j", async ([limits], { expect }) => {
    expect(await heldAfter(["a", "a", "a", "a", "a", "b"], ["a", "b", "c"], { limits })).toEqual([true, true, false]);
  });

  test("is not yet the gate when several keys are refused together", async ({ expect }) => {
    expect(await heldAfter([1, 2, 3, 4, 5], [6, undefined])).toEqual([false, false]);
  });

  test("is the gate, once the key that tests it is refused too", async ({ expect }) => {
    expect(await heldAfter([1, 2, 3, 4, 5], [6, undefined], { probe: 7 })).toEqual([true, true]);
  });

  test("is the part that the refused keys share", async ({ expect }) => {
    const keys = [1, 2, 3, 4, 5].map((route) => ({ tenant: "a", route }));
    expect(
      await heldAfter(
        keys,
        [
          { tenant: "a", route: 6 },
          { tenant: "b", route: 1 },
        ],
        { probe: { tenant: "a", route: 7 } },
      ),
    ).toEqual([true, false]);
  });

  test("is what upstreamPerKey says, whatever the evidence", async ({ expect }) => {
    expect(await heldAfter([1, 2, 3, 4, 5], [1, 6], { upstreamPerKey: true, probe: 7 })).toEqual([true, false]);
  });
});

describe("under load", () => {
  useVirtualTime();

  /** Four workers, whose callers each use the key that `keyOf(caller)` gives. Returns every call that arrived, and how many were `lost`. */
  async function run({ callers, keyOf, upstream, limits, ms, upstreamPerKey, staggerMs = 5 }) {
    const store = memoryStore();
    const gates = Array.from({ length: 4 }, () => createGate({ name: "vendor", store, limits }));
    const arrivals = Object.assign([], { lost: 0 });
    const send = async (permit, key) => {
      await sleep(between(5, 15));
      const feedback = upstream(performance.now(), key);
      arrivals.push({ key, at: performance.now(), isRefused: feedback.throttled });
      await sleep(feedback.throttled ? 10 : between(50, 150));
      permit.report(feedback);
      return feedback.throttled;
    };
    for (let caller = 0; caller < callers; caller++) {
      void (async () => {
        await sleep(caller * staggerMs);
        for (;;) {
          const key = keyOf(caller);
          const options = { key, upstreamPerKey, retries: 5, countFrom: "arrival" };
          if (await gates[caller % 4].run((permit) => send(permit, key), options)) arrivals.lost++;
        }
      })();
    }
    await advance(ms);
    return arrivals;
  }

  const anyOf1000 = () => Math.floor(Math.random() * 1000);

  test("a handful of 1,000 keys are refused before all pause for a limit that they share", async () => {
    const limited = fixedWindow({ limit: 100, perMs: 20_000, retryAfter: true });
    const arrivals = await run({ callers: 10, keyOf: anyOf1000, upstream: (now) => limited(now), ms: 19_000 });
    expect(arrivals.length - 100).toBeLessThanOrEqual(10);
  });

  test.each([false, true])("the rate that they share is learned, with Retry-After: %s", async (retryAfter) => {
    const limited = bucket({ limit: 50, burst: 10, retryAfter });
    const arrivals = await run({ callers: 100, keyOf: anyOf1000, upstream: (now) => limited(now), ms: 90_000 });
    const settled = arrivals.filter(({ at }) => at >= 30_000);
    const refused = settled.filter(({ isRefused }) => isRefused).length;
    expect(refused / settled.length).toBeLessThan(0.03);
    expect((settled.length - refused) / 60).toBeGreaterThan(0.85 * 50);
  });

  test.each([1, 4])("%i tenants over their own limits leave the others their rate", async (noisy) => {
    const limited = Array.from({ length: noisy }, () => fixedWindow({ limit: 20, perMs: 20_000, retryAfter: true }));
    const upstream = (now, key) => limited[key]?.(now) ?? {};
    const arrivals = await run({ callers: 20, keyOf: (caller) => caller, upstream, limits: ["1000/s"], ms: 60_000 });
    // A caller that is never held makes a call every 110 ms.
    expect(arrivals.filter(({ key }) => key >= noisy).length / (20 - noisy)).toBeGreaterThan((0.93 * 60_000) / 110);
  });

  test("six tenants that stay shut do not stop the others", async () => {
    const upstream = (_now, key) => (key < 6 ? { throttled: true, waitMs: 20_000 } : {});
    const arrivals = await run({ callers: 10, keyOf: (caller) => caller, upstream, limits: ["1000/s"], ms: 60_000 });
    expect(arrivals.filter(({ key }) => key >= 6).length / 4).toBeGreaterThan((0.9 * 60_000) / 110);
  });

  test.each([null, 5000])(
    "six of ten tenants that are shut from the start, stating the wait %s, leave no pace behind",
    async (waitMs) => {
      const upstream = (_now, key) => (key < 6 ? { throttled: true, waitMs } : {});
      const arrivals = await run({ callers: 10, keyOf: (caller) => caller, upstream, ms: 60_000, staggerMs: 0 });
      expect(arrivals.filter(({ key, at }) => key >= 6 && at > 40_000).length / 4).toBeGreaterThan(
        (0.9 * 20_000) / 110,
      );
    },
  );

  const refusedShare = (arrivals) => arrivals.filter(({ isRefused }) => isRefused).length / arrivals.length;

  test("no call of 1,000 keys is lost to a limit per minute that they share, and that states nothing", async () => {
    const limited = clockWindow({ limit: 180, perMs: 60_000, firstEndsAt: 32_000 });
    const arrivals = await run({
      callers: 60,
      keyOf: anyOf1000,
      upstream: (now) => limited(now),
      ms: 1_200_000,
      staggerMs: 0,
    });
    expect(arrivals.lost).toBe(0);
    expect(refusedShare(arrivals)).toBeLessThan(0.03);
    expect(arrivals.length).toBeGreaterThan(0.85 * 3600);
  });

  test.each([3, 10])("a limit that %i keys share is not taken for random refusals", async (keys) => {
    const limited = rollingWindow({ limit: 8, perMs: 1000 });
    const keyOf = () => Math.floor(Math.random() * keys);
    const arrivals = await run({ callers: 100, keyOf, upstream: (now) => limited(now), ms: 300_000 });
    expect(refusedShare(arrivals)).toBeLessThan(0.05);
    expect(arrivals.length).toBeGreaterThan(0.85 * 2400);
  });

  test.each([
    ["not stated", undefined],
    ["stated as twice what it is", ["10/s"]],
  ])("two keys do not take each other for random refusals under a limit that is %s", async (_title, limits) => {
    const limited = bucket({ limit: 5, burst: 2 });
    const upstream = (now) => limited(now);
    const arrivals = await run({ callers: 20, keyOf: (caller) => caller % 2, upstream, limits, ms: 300_000 });
    expect(arrivals.lost).toBe(0);
    expect(refusedShare(arrivals)).toBeLessThan(0.05);
    expect(arrivals.length).toBeGreaterThan(0.85 * 1500);
  });

  test("ten keys find a shared limit that is lower than stated as soon as one caller would", async () => {
    const limited = bucket({ limit: 20, burst: 5 });
    const upstream = (now) => limited(now);
    const arrivals = await run({
      callers: 40,
      keyOf: (caller) => caller % 10,
      upstream,
      limits: ["30/s"],
      ms: 120_000,
    });
    expect(refusedShare(arrivals)).toBeLessThan(0.02);
  });

  test("a key that is shut does not undo the rate that calls with no key have found", async () => {
    const limited = bucket({ limit: 10, burst: 5 });
    const upstream = (now, key) => (key === undefined ? limited(now) : { throttled: key === "shut" });
    const keyOf = (caller) => ["shut", "open"][caller];
    const arrivals = await run({ callers: 20, keyOf, upstream, ms: 180_000 });
    expect(refusedShare(arrivals.filter(({ key }) => key === undefined))).toBeLessThan(0.05);
  });

  test("two keys lose no call to a limit per minute that they share", async () => {
    const limited = bucket({ limit: 60, perMs: 60_000, burst: 2 });
    const upstream = (now) => limited(now);
    const arrivals = await run({ callers: 20, keyOf: (caller) => caller % 2, upstream, ms: 1_200_000, staggerMs: 0 });
    expect(arrivals.lost).toBe(0);
    expect(refusedShare(arrivals)).toBeLessThan(0.05);
  });

  test("twenty tenants that are shut from the start do not hold three others for good", async () => {
    const upstream = (_now, key) => (key >= 3 ? { throttled: true, waitMs: 5000 } : {});
    const arrivals = await run({ callers: 23, keyOf: (caller) => caller, upstream, ms: 300_000, staggerMs: 0 });
    expect(arrivals.filter(({ key, at }) => key < 3 && at > 240_000).length / 3).toBeGreaterThan((0.9 * 60_000) / 110);
  });

  test("six tenants that run into limits per minute together leave two others their rate", async () => {
    const limited = Array.from({ length: 6 }, () => bucket({ limit: 30, perMs: 60_000 }));
    const upstream = (now, key) => limited[key]?.(now) ?? {};
    const arrivals = await run({ callers: 8, keyOf: (caller) => caller, upstream, ms: 120_000, staggerMs: 0 });
    expect(arrivals.filter(({ key }) => key >= 6).length / 2).toBeGreaterThan((0.85 * 120_000) / 110);
  });

  test("a key's first burst gives its rate under a limit per minute, so no second one is refused", async () => {
    const limited = rollingWindow({ limit: 60, perMs: 60_000 });
    const upstream = (now) => limited(now);
    const arrivals = await run({ callers: 2, keyOf: () => "a", upstream, ms: 240_000, upstreamPerKey: true });
    expect(arrivals.filter(({ at, isRefused }) => isRefused && at > 60_000).length).toBeLessThanOrEqual(3);
    expect(arrivals.filter(({ isRefused }) => !isRefused).length).toBeGreaterThan(0.75 * 240);
  });

  test("busy tenants that each have a limit of their own each get their own rate", async () => {
    const limited = [5, 20, 50].map((limit) => bucket({ limit, burst: 5 }));
    const upstream = (now, key) => limited[key](now);
    const arrivals = await run({ callers: 60, keyOf: (caller) => caller % 3, upstream, ms: 60_000 });
    expect(arrivals.filter(({ isRefused }) => !isRefused).length / 60).toBeGreaterThan(0.85 * 75);
    expect(refusedShare(arrivals)).toBeLessThan(0.03);
  });

  test("three tenants with low limits of their own leave nine others their rate", async () => {
    const limited = [0, 1, 2].map(() => bucket({ limit: 1, burst: 2 }));
    const upstream = (now, key) => limited[key]?.(now) ?? {};
    const arrivals = await run({ callers: 12, keyOf: (caller) => caller, upstream, ms: 120_000, staggerMs: 0 });
    expect(arrivals.filter(({ key, at }) => key >= 3 && at > 60_000).length / 9).toBeGreaterThan((0.9 * 60_000) / 110);
  });

  test("the two callers of each key lose no call to its limit per minute", async () => {
    const limited = Array.from({ length: 20 }, () => fixedWindow({ limit: 60, perMs: 60_000 }));
    const upstream = (now, key) => limited[key](now);
    expect(
      (await run({ callers: 40, keyOf: (caller) => caller % 20, upstream, ms: 300_000, upstreamPerKey: true })).lost,
    ).toBe(0);
  });

  test("calls that are sent again do not hide a shared limit from many callers", async () => {
    const limited = bucket({ limit: 6 });
    const arrivals = await run({
      callers: 400,
      keyOf: anyOf1000,
      upstream: (now) => limited(now),
      ms: 120_000,
      staggerMs: 0,
    });
    expect(arrivals.lost).toBe(0);
    expect(refusedShare(arrivals)).toBeLessThan(0.05);
  });

  test("scattered refusals of many keys show a bucket that they share", async () => {
    const refusals = [];
    for (let round = 0; round < 16; round++) {
      const [gate, limited] = [createGate(), bucket({ limit: 10, burst: 2 })];
      const send = async (permit) => {
        await sleep(between(10, 35));
        const feedback = limited(performance.now());
        refusals.push(feedback.throttled);
        await sleep(feedback.throttled ? 20 : between(50, 250));
        permit.report(feedback);
      };
      for (let call = 0; call < 700; call++) {
        void gate.run(send, { retries: 3, key: Math.floor(between(0, 1000)) });
        await advance(87);
      }
      await advance(120_000);
    }
    expect(refusals.filter(Boolean).length / refusals.length).toBeLessThan(0.03);
  });

  test("refusals that their keys account for do not pass for accepted calls under a shared limit", async () => {
    const limited = bucket({ limit: 1, burst: 2 });
    const upstream = (now) => limited(now);
    const arrivals = await run({ callers: 10, keyOf: (caller) => caller, upstream, ms: 600_000, staggerMs: 0 });
    expect(arrivals.lost).toBe(0);
    expect(refusedShare(arrivals)).toBeLessThan(0.1);
  });

  test("two keys with many callers do not ignore the refusals of a low limit that they share", async () => {
    const limited = bucket({ limit: 1, burst: 2 });
    const upstream = (now) => limited(now);
    const arrivals = await run({ callers: 100, keyOf: (caller) => caller % 2, upstream, ms: 600_000, staggerMs: 0 });
    expect(arrivals.lost).toBe(0);
    expect(refusedShare(arrivals)).toBeLessThan(0.15);
  });

  test("a shared rate gives way when keys are refused by turns, and others never are", async () => {
    Math.random = seededRandom(2);
    const limited = Array.from({ length: 6 }, () => rollingWindow({ limit: 30, perMs: 60_000 }));
    const upstream = (now, key) => limited[key]?.(now) ?? {};
    const keyOf = (caller) => (caller < 2 ? 6 + caller : caller % 6);
    const arrivals = await run({ callers: 20, keyOf, upstream, ms: 180_000 });
    expect(arrivals.filter(({ key, at }) => key >= 6 && at > 120_000).length / 2).toBeGreaterThan((0.9 * 60_000) / 110);
  });

  test("a key with a low limit of its own does not cut the rate that it shares with others", async () => {
    Math.random = seededRandom(4);
    const shared = bucket({ limit: 8, burst: 2, retryAfter: true });
    const own = bucket({ limit: 2, perMs: 5000, retryAfter: true });
    const upstream = (now, key) => {
      const reply = key === 0 ? own(now) : {};
      return reply.throttled ? reply : shared(now);
    };
    const arrivals = await run({ callers: 20, keyOf: (caller) => caller % 10, upstream, ms: 150_000 });
    expect(arrivals.filter(({ isRefused }) => !isRefused).length).toBeGreaterThan(0.9 * 1200);
    expect(refusedShare(arrivals)).toBeLessThan(0.06);
  });

  test("twenty tenants that are soon shut more often than not leave the others their rate within four minutes", async () => {
    const upstream = (now, key) => (key < 20 && now > 3000 ? { throttled: true, waitMs: 2000 } : {});
    let recovered = 0;
    for (let seed = 1; seed <= 16; seed++) {
      restartClock(seed);
      const arrivals = await run({ callers: 23, keyOf: (caller) => caller, upstream, ms: 250_000, staggerMs: 0 });
      const callsEach = arrivals.filter(({ key, at }) => key >= 20 && at > 240_000).length / 3;
      if (callsEach > (0.9 * 10_000) / 110) recovered++;
    }
    expect(recovered).toBeGreaterThan(8);
  });

  test("room that was saved up in a pause does not make a shared limit pass for random refusals", async () => {
    Math.random = seededRandom(2);
    const limited = bucket({ limit: 1, burst: 2 });
    const arrivals = await run({
      callers: 100,
      keyOf: (caller) => caller,
      upstream: (now) => limited(now),
      ms: 600_000,
    });
    expect(refusedShare(arrivals)).toBeLessThan(0.05);
  });

  test.each(["a", undefined])("a short outage in the first burst of the key %s leaves no rate behind", async (key) => {
    const upstream = (now) => ({ throttled: now > 1500 && now < 16_500 });
    const arrivals = await run({ callers: 2, keyOf: () => key, upstream, ms: 60_000 });
    expect(arrivals.filter(({ at }) => at > 30_000).length / 2).toBeGreaterThan((0.9 * 30_000) / 110);
  });

  test("a refused call goes before the calls of other keys while they share no pause", async () => {
    const gate = createGate({ limits: ["1/s"] });
    const sent = [];
    for (const key of ["a", "b", "c"]) {
      const work = async (permit) => {
        const throttled = sent.push(key) === 1;
        await sleep(10);
        permit.report({ throttled, waitMs: 10 });
      };
      void gate.run(work, { key, retries: 1 });
    }
    await advance(10_000);
    expect(sent).toEqual(["a", "a", "b", "c"]);
  });

  test("retries of keys that share a limit still count as evidence of it", async () => {
    const limited = fixedWindow({ limit: 20, perMs: 1000 });
    const upstream = (now) => limited(now);
    const arrivals = await run({ callers: 1000, keyOf: (caller) => caller, upstream, limits: ["100/s"], ms: 30_000 });
    expect(arrivals.filter(({ isRefused }) => isRefused).length).toBeLessThan(50);
  });
});
