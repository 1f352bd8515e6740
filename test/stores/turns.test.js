import { concurrency, createGate, leakyBucket, memoryStore, tokenBucket } from "headgate";
import { afterEach, expect, test, vi } from "vitest";

afterEach(() => vi.useRealTimers());

test("workers that take turns at an even pace leave no gap unused", async () => {
  vi.useFakeTimers();
  const options = { name: "vendor", store: memoryStore(), limits: [leakyBucket({ limit: 100, per: "1s" })] };
  const gates = Array.from({ length: 4 }, () => createGate(options));
  let started = 0;
  for (const gate of gates) {
    for (let call = 0; call < 100; call++) gate.run(() => started++).catch(() => {});
  }
  // Any exchange makes a worker work out its wait afresh, wherever the round stands.
  for (let step = 0; step < 200; step++) {
    await vi.advanceTimersByTimeAsync(5);
    for (const gate of gates) await gate.resume();
  }
  const whileAsking = started;
  await vi.advanceTimersByTimeAsync(2000);
  expect([whileAsking, started]).toEqual([101, 301]);
  await Promise.all(gates.map((gate) => gate.close()));
});

test("workers that wait for a slot, and then for a rate, keep to the rate", async () => {
  vi.useFakeTimers({ now: 0 });
  const limits = [tokenBucket({ limit: 5, per: "1s", burst: 1 }), concurrency({ limit: 1 })];
  const options = { name: "vendor", store: memoryStore(), limits };
  const gates = [createGate(options), createGate(options)];
  const starts = [];
  const work = () => {
    starts.push(Date.now());
    return new Promise((resolve) => setTimeout(resolve, 40));
  };
  for (let call = 0; call < 10; call++) void gates[call % 2].run(work);
  await vi.advanceTimersByTimeAsync(10_000);
  expect(starts).toEqual(Array.from({ length: 10 }, (_, call) => call * 200));
});
