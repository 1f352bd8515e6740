import { concurrency, createGate, memoryStore, slidingWindow } from "headgate";
import { describe, expect, test } from "vitest";
import { advance, delay, now, remaining, results, times, useTimeline, watch } from "./timeline.js";

useTimeline();

/** A gate's first calls go the long way. Later ones with no options take a quicker one, which must not show. */
async function warmGate(options) {
  const gate = createGate({ limits: ["10/s"], ...options });
  for (let count = 0; count < 3; count++) await gate.run(() => {});
  return gate;
}

const running = async (gate) => (await gate.stats()).running;

describe.each([
  ["run", (gate, work) => gate.run(work)],
  ["wrap", (gate, work) => gate.wrap(work)()],
])("%s with no options", (_name, call) => {
  test("delivers every kind of ending, and counts it once", async () => {
    const gate = await warmGate();
    const events = [];
    gate.on("started", (event) => events.push(event));
    const error = new Error("work failed");
    const fail = () => {
      throw error;
    };
    const works = [() => 1, fail, () => delay(10).then(() => 2), () => delay(20).then(fail)];
    const calls = works.map((work) => watch(call(gate, work)));
    gate.on("finished", (event) => events.push(event));
    expect(await running(gate)).toBe(2);
    await advance(20);
    expect(calls).toMatchObject([{ value: 1 }, { error }, { value: 2, at: 10 }, { error, at: 20 }]);
    const common = { key: undefined, cost: { requests: 1 }, priority: 0 };
    expect(events).toEqual([
      ...times(4, () => ({ ...common, waitedMs: 0 })),
      ...[false, true].map((failed) => ({ ...common, failed, throttled: false })),
    ]);
    expect(await running(gate)).toBe(0);
  });

  test("waits when the limit is used up, and is charged to no other limit meanwhile", async () => {
    const gate = await warmGate({ limits: ["100/min", "5/s"] });
    const calls = times(3, () => watch(call(gate, now)));
    expect(await remaining(gate)).toEqual([95, 0]);
    await advance(1000);
    expect(results(calls)).toEqual([0, 0, 1000]);
  });

  test("does not overtake a costly call", async () => {
    const gate = await warmGate();
    const calls = [watch(gate.run(now, { cost: 8 })), watch(call(gate, now))];
    await advance(1000);
    expect(results(calls)).toEqual([1000, 1000]);
  });

  test("heeds a pause by another gate on the store", async () => {
    const shared = { name: "api", store: memoryStore() };
    const gate = await warmGate(shared);
    await createGate(shared).pause(300);
    const paused = watch(call(gate, now));
    await advance(300);
    expect(paused.value).toBe(300);
  });

  test("heeds new limits", async () => {
    const gate = await warmGate();
    gate.setLimits([concurrency({ limit: 1 })]);
    const calls = times(3, () => watch(call(gate, () => delay(10).then(now))));
    await advance(30);
    expect(results(calls)).toEqual([10, 20, 30]);
    gate.setLimits([slidingWindow({ limit: 1, per: "1s", perKey: true })]);
    await expect(call(gate, now)).rejects.toThrow("needs a key");
  });

  test("counts for the breaker", async () => {
    const gate = await warmGate({ breaker: { failures: 1, coolDown: "1s" } });
    await expect(call(gate, () => Promise.reject(new Error("down")))).rejects.toThrow("down");
    await expect(call(gate, now)).rejects.toMatchObject({ code: "HEADGATE_CIRCUIT_OPEN" });
  });

  test("holds up close while it runs, and is refused after", async () => {
    const gate = await warmGate();
    watch(call(gate, () => delay(50)));
    const closing = watch(gate.close());
    const late = watch(call(gate, now));
    await advance(50);
    expect([closing.at, late.code]).toEqual([50, "HEADGATE_CLOSED"]);
  });
});

describe("the permit of a call with no options", () => {
  test("holds up the result for a settlement that is made late", async () => {
    const gate = await warmGate();
    const call = watch(
      gate.run(async (permit) => {
        await delay(10);
        permit.settle(delay(30).then(() => 4));
        return permit;
      }),
    );
    await advance(40);
    expect([call.at, call.value.cost]).toEqual([40, { requests: 4 }]);
    expect(await remaining(gate)).toEqual([3]);
  });

  test("pauses the gate with a report", async () => {
    const gate = await warmGate();
    await gate.run((permit) => permit.report({ throttled: true, waitMs: 700 }));
    expect((await gate.stats()).pausedForMs).toBe(700);
  });

  test("ends the call once, whether it is released early or late", async () => {
    const gate = await warmGate();
    const early = gate.run((permit) => {
      permit.release();
      return delay(10);
    });
    expect(await running(gate)).toBe(0);
    await advance(10);
    await early;
    const permit = await gate.run(async (own) => own);
    permit.release();
    expect(await running(gate)).toBe(0);
  });

  test("can still settle once the work has ended", async () => {
    const gate = await warmGate();
    const permit = await gate.run((own) => own);
    permit.settle(0);
    expect(await remaining(gate)).toEqual([7]);
  });
});
