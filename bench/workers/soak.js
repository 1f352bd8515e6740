import { createHook } from "node:async_hooks";
import { getEventListeners, setMaxListeners } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import { getHeapCodeStatistics } from "node:v8";
import { concurrency, createGate, HeadgateError, slidingWindow, throttledFetch, tokenBucket } from "headgate";
import { openStore } from "../../test/support/open-store.js";
import { connectRedis } from "../support/limiters.js";
import { answer } from "../support/processes.js";
import { heapUsed } from "./gauges.js";

const CALLS_PER_SECOND = 40;
const SAMPLE_EVERY_MS = 5000;
const FINALIZER_TURNS = 10;

// Node's own list of active resources leaves out timers that do not keep the process alive.
const timers = new Set();
createHook({ init: (id, type) => type === "Timeout" && timers.add(id), destroy: (id) => timers.delete(id) }).enable();

const { signal: lifelong } = new AbortController();
setMaxListeners(0, lifelong);
const counts = { calls: 0, keys: 0, throttled: 0, aborted: 0, refused: 0, dropped: 0, ended: 0 };
const pick = (choices) => choices[Math.floor(Math.random() * choices.length)];

/** One call in five is for one of ten regular keys. The other keys get a few calls each, and never come back. */
function nextKey() {
  if (Math.random() < 0.2) return `regular-${Math.floor(Math.random() * 10)}`;
  if (Math.random() < 0.25) counts.keys++;
  return `passing-${counts.keys}`;
}

const BODY_USES = [(response) => response.text(), (response) => response.body.cancel(), () => {}];

async function callOnce(send, url) {
  const key = nextKey();
  const signal = Math.random() < 0.3 ? AbortSignal.timeout(Math.floor(Math.random() * 150)) : lifelong;
  const throttle = { key, priority: pick([0, 0, 1]), maxWait: pick([300, 5000, 5000]) };
  counts.calls++;
  try {
    await pick(BODY_USES)(await send(`${url}/${key}`, { method: "POST", body: key, signal, throttle }));
  } catch (error) {
    if (signal.aborted) counts.aborted++;
    else if (HeadgateError.find(error)?.code === "HEADGATE_WAIT_TOO_LONG") counts.refused++;
    else if (error.cause?.code === "UND_ERR_SOCKET" || error.cause?.code === "ECONNRESET") counts.dropped++;
    else throw error;
  }
  counts.ended++;
}

async function createKeyCounter(store) {
  if (store === "memory") return () => undefined;
  if (store.startsWith("redis://")) {
    const client = await connectRedis(store);
    return () => client.dbsize();
  }
  const { default: Database } = await import("better-sqlite3");
  const database = new Database(store);
  return () => database.prepare("SELECT (SELECT count(*) FROM scopes) + (SELECT count(*) FROM wakeups)").pluck().get();
}

function countListeners() {
  const onProcess = process.eventNames().reduce((sum, name) => sum + process.listenerCount(name), 0);
  return onProcess + getEventListeners(lifelong, "abort").length;
}

/** `code` is machine code and bytecode, which grow for as long as the compiler finds more to do. */
async function weighHeap() {
  // fetch lets go of signals and bodies in finalizers, which run after a collection: one registry's in each turn.
  globalThis.gc();
  for (let turn = 0; turn < FINALIZER_TURNS; turn++) await sleep(1);
  const heap = heapUsed();
  const statistics = getHeapCodeStatistics();
  const code = statistics.code_and_metadata_size + statistics.bytecode_and_metadata_size;
  return { heap, code, data: heap - code };
}

async function countedFetch(...request) {
  const response = await fetch(...request);
  if (response.status === 429) counts.throttled++;
  return response;
}

let job;
answer({
  prepare(given) {
    job = given;
  },

  async run() {
    const limits = [
      slidingWindow({ limit: 3, per: "500ms", perKey: true }),
      tokenBucket({ limit: 1000, per: "1s", unit: "tokens", perKey: true }),
      concurrency({ limit: 2, perKey: true }),
      concurrency({ limit: 16 }),
    ];
    const gate = createGate({ name: "soak", store: await openStore(job.store), limits, cost: { tokens: 200 } });
    const options = { gate, fetch: countedFetch, timeout: "30s", settle: () => ({ tokens: 100 }) };
    const send = job.isBare ? countedFetch : throttledFetch(options);
    await gate.stats();
    const countKeys = await createKeyCounter(job.store);
    const startedAt = performance.now();
    // By the clock, so that the load is the same in every minute even on a busy machine.
    const load = setInterval(() => {
      while (counts.calls < ((performance.now() - startedAt) * CALLS_PER_SECOND) / 1000) void callOnce(send, job.url);
    }, 1000 / CALLS_PER_SECOND);
    const samples = [];
    for (;;) {
      await sleep(SAMPLE_EVERY_MS);
      const minute = Math.ceil((performance.now() - startedAt) / 60_000);
      if (minute > job.minutes) break;
      const gauges = { ...(await weighHeap()), timers: timers.size, listeners: countListeners() };
      samples.push({ minute, ...gauges, storedKeys: await countKeys() });
    }
    clearInterval(load);
    // A call that was lost would hang here.
    for (const giveUpAt = performance.now() + 90_000; counts.ended < counts.calls; await sleep(100)) {
      if (performance.now() > giveUpAt) throw new Error(`${counts.calls - counts.ended} calls never ended`);
    }
    await gate.close();
    return { samples, counts };
  },
});
