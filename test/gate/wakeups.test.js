import { createGate, memoryStore, slidingWindow } from "headgate";
import { expect, test } from "vitest";
import { advance, results, submit, useTimeline } from "./timeline.js";

useTimeline();

const FAR_TOO_MANY = 10_000;

/** A memory store that counts exchanges, and stops waking past a point, so that an endless loop fails and does not hang. */
function countingStore() {
  const memory = memoryStore();
  const store = {
    isShared: false,
    exchanges: 0,
    open(gate, wake) {
      const session = memory.open(gate, (scopeId) => store.exchanges < FAR_TOO_MANY && wake(scopeId));
      const exchange = (request) => {
        store.exchanges++;
        return session.exchange(request);
      };
      return { exchange, shortcut: session.shortcut, close: () => session.close() };
    },
  };
  return store;
}

/** Each gate has a waiting call that would fit under the other's limits. */
async function atOdds(store) {
  const [third, perKey, whole] = [true, true, false].map((isPerKey) =>
    createGate({ name: "api", store, limits: [slidingWindow({ limit: 1, per: "1s", perKey: isPerKey })] }),
  );
  const permit = await third.acquire({ key: "a" });
  await whole.acquire({ key: "a" });
  return { permit, calls: [perKey, whole].map((gate) => submit(gate, { key: "a" })) };
}

test("gates whose limits differ do not wake each other without end", async () => {
  const store = countingStore();
  const { calls } = await atOdds(store);
  await advance(1000);
  expect(results(calls)).toEqual([1000, 1000]);
  expect(store.exchanges).toBeLessThan(200);
});

test("a wake-up that is put off is not lost", async () => {
  const { permit, calls } = await atOdds(countingStore());
  await advance(10);
  permit.settle(0);
  await advance(990);
  expect(results(calls)).toEqual([100, 1000]);
});
