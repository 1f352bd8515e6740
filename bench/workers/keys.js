import assert from "node:assert/strict";
import { createHistogram } from "node:perf_hooks";
import { setTimeout as sleep } from "node:timers/promises";
import { createGate } from "headgate";
import { openStore } from "../../test/support/open-store.js";
import { readLimit } from "../support/headgate-client.js";
import { connectRedis } from "../support/limiters.js";
import { answer } from "../support/processes.js";
import { readRedis } from "../support/redis-gauges.js";
import { heapUsed, secondsFor } from "./gauges.js";

const KEYS = 1_000_000;
const CALLS_A_DAY = 1000;
const PER_SECOND = 11_600;
const HOLD_SECONDS = 10;
const AT_ONCE = 1000;

let job;
let redis;

async function openGate() {
  const limits = [readLimit({ [job.algorithm]: { limit: CALLS_A_DAY, per: "24h", perKey: true } })];
  const gate = createGate({ name: "keys", store: await openStore(job.store), limits, maxWait: "30s" });
  return { gate, call: (index) => gate.run(() => {}, { key: `user-${String(index).padStart(7, "0")}` }) };
}

async function callEach(call, keys) {
  for (let first = 0; first < keys; first += AT_ONCE) {
    await Promise.all(Array.from({ length: Math.min(AT_ONCE, keys - first) }, (_, index) => call(first + index)));
  }
}

/** Offers calls on schedule, however slow the answers, and times each from when it was due. */
async function holdRate(call) {
  const delays = createHistogram();
  const total = PER_SECOND * HOLD_SECONDS;
  const startedAt = performance.now();
  const dueAt = (index) => startedAt + (index * 1000) / PER_SECOND;
  for (let sent = 0; delays.count < total; await sleep(1)) {
    for (const now = performance.now(); sent < total && dueAt(sent) <= now; sent++) {
      const due = dueAt(sent);
      // A leaky bucket has forgotten a key by the time that its next call fits, so that call is a new key's.
      const key = job.algorithm === "leakyBucket" ? KEYS + sent : Math.floor(Math.random() * KEYS);
      void call(key).then(() => delays.record(Math.ceil((performance.now() - due) * 1000) + 1));
    }
  }
  return { held: (total * 1000) / (performance.now() - startedAt), delayMs: delays.percentile(99) / 1000 };
}

/** The bytes that the keys take of the heap, which was `emptyHeap` without them. */
const weighHeap = (emptyHeap, keys) => (heapUsed() - emptyHeap) / keys;

/** What deleting each key frees, which leaves out the script and the connections. */
async function weighRedis() {
  const [keys, full] = [await redis.dbsize(), await readRedis(redis)];
  await redis.flushall("SYNC");
  return (full.bytes - (await readRedis(redis)).bytes) / keys;
}

async function millionKeys() {
  const { gate, call } = await openGate();
  const emptyHeap = heapUsed();
  const fastest = KEYS / (await secondsFor(() => callEach(call, KEYS)));
  const heapPerKey = weighHeap(emptyHeap, KEYS);
  const steady = await holdRate(call);
  await gate.close();
  return { ...steady, fastest, heap: heapPerKey * KEYS, bytes: redis ? await weighRedis() : heapPerKey };
}

/** A day's calls made in a rush, each at a time of its own: the largest that a key's state gets. */
async function fullKeys(keys) {
  const { gate, call } = await openGate();
  const emptyHeap = heapUsed();
  const callRounds = async (rounds) => {
    for (let round = 0; round < rounds; round++) await callEach(call, keys);
  };
  await callRounds(0.9 * CALLS_A_DAY);
  const fastestFull = (0.1 * CALLS_A_DAY * keys) / (await secondsFor(() => callRounds(0.1 * CALLS_A_DAY)));
  const { limits } = await gate.stats({ key: "user-0000000" });
  assert.ok(limits[0].remaining <= 1, "a day's calls use up a key's limit");
  const heapPerKey = weighHeap(emptyHeap, keys);
  await gate.close();
  return { fastestFull, fullBytes: redis ? await weighRedis() : heapPerKey };
}

answer({
  async prepare(given) {
    job = given;
    if (job.store !== "memory") redis = await connectRedis(job.store);
    // Compiled code would otherwise count as the keys' weight.
    else if (job.isFull) await fullKeys(200);
  },
  run: () => (job.isFull ? fullKeys(redis ? 100 : 2000) : millionKeys()),
});
