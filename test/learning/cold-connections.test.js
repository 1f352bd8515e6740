import { createGate, memoryStore } from "headgate";
import { describe, expect, test } from "vitest";
import { simulate } from "../../bench/matrix/simulation.js";
import { perSecond } from "./cells.js";
import { advance, sleep, useVirtualTime } from "./simulation.js";

test.each([
  [8, 1],
  [16, 3],
  [64, 10],
])("%i workers that take turns at %i calls a second use the whole limit", async (workers, limit) => {
  const { settled } = await simulate(perSecond(limit, "log", { workers, callers: workers }));
  expect(settled.used).toBeGreaterThan(0.95);
  expect(settled.refused).toBe(0);
});

describe("a worker whose connections take 300 ms to open", () => {
  useVirtualTime();

  function fleet(workers, limits) {
    const [store, arrivals] = [memoryStore(), []];
    const sends = Array.from({ length: workers }, () => {
      const gate = createGate({ name: "vendor", store, limits });
      let answeredAt = Number.NEGATIVE_INFINITY;
      const send = async (permit) => {
        await sleep(performance.now() - answeredAt > 4000 ? 300 : 10);
        arrivals.push(performance.now());
        await sleep(500);
        answeredAt = performance.now();
        permit.report({});
      };
      return (options) => gate.run(send, { countFrom: "arrival", ...options });
    });
    const shortestSpanOfEleven = () => Math.min(...arrivals.slice(10).map((at, index) => at - arrivals[index]));
    return { sends, arrivals, shortestSpanOfEleven };
  }

  test("is given the time after a long limit has held it", async () => {
    const { sends, arrivals, shortestSpanOfEleven } = fleet(4, ["10/s", "100/min"]);
    for (let call = 0; call < 300; call++) void sends[call % 4]();
    await advance(180_000);
    expect(arrivals).toHaveLength(300);
    expect(shortestSpanOfEleven()).toBeGreaterThanOrEqual(1000);
  });

  test("is given the time after a quiet spell that began with a call giving up", async () => {
    const { sends, arrivals, shortestSpanOfEleven } = fleet(1, ["10/s"]);
    const first = Promise.allSettled(Array.from({ length: 11 }, () => sends[0]({ maxWait: 100 })));
    await advance(60_000);
    expect((await first).at(-1).reason.code).toBe("HEADGATE_WAIT_TOO_LONG");
    for (let call = 0; call < 30; call++) void sends[0]();
    await advance(10_000);
    expect(arrivals).toHaveLength(40);
    expect(shortestSpanOfEleven()).toBeGreaterThanOrEqual(1000);
  });
});
