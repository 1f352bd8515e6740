import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";
import fc from "fast-check";
import { budget, concurrency } from "headgate";
import { expect, test } from "vitest";
import { describeStores, sharedStores } from "../support/stores.js";
import { race, startWorker } from "./start-worker.js";

const EXHAUSTED = "HEADGATE_BUDGET_EXHAUSTED";
const HOLDERS_LIMITS = [concurrency({ limit: 2 }), budget({ limit: 100, unit: "usd" })];

/** A vendor that keeps its own count. `onCall` gets the caller's process id before the reply is sent. */
async function startVendor({ onTestFinished }, onCall = () => {}) {
  const vendor = { calls: 0 };
  const server = createServer(async (request, response) => {
    await onCall(Number(request.url.slice(1)), ++vendor.calls);
    setTimeout(() => response.end("ok"), 20);
  });
  // After a stall, it could close an idle connection just as a worker uses it again.
  server.keepAliveTimeout = 0;
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => server.close().closeAllConnections());
  return Object.assign(vendor, { url: `http://127.0.0.1:${server.address().port}` });
}

function defineTests(site) {
  const fresh = (settings) => ({ address: site.address(), name: randomUUID(), ...settings });

  test("a killed worker's slots are back within 10 s, and its reservations count as spent", async (context) => {
    const settings = fresh({ job: "hold" });
    const worker = startWorker(context, settings);
    await worker.next();
    const gate = site.gate({ name: settings.name, limits: HOLDERS_LIMITS });
    expect(await gate.tryAcquire({ cost: { usd: 1 } })).toBeNull();
    await worker.kill();
    await gate.run(() => {}, { cost: { usd: 1 }, maxWait: "10s" });
    expect((await gate.stats()).limits).toMatchObject([{ remaining: 2 }, { spent: 61, reserved: 0 }]);
    await expect(gate.acquire({ cost: { usd: 40 } })).rejects.toMatchObject({ code: EXHAUSTED });
  });

  test("a long call keeps its slot and its reservation past a lease", async (context) => {
    const settings = fresh({ job: "hold" });
    const worker = startWorker(context, settings);
    await worker.next();
    const gate = site.gate({ name: settings.name, limits: HOLDERS_LIMITS, cost: { usd: 1 } });
    await expect(gate.acquire({ maxWait: "10s" })).rejects.toMatchObject({ code: "HEADGATE_WAIT_TOO_LONG" });
    expect((await gate.stats()).limits[1]).toMatchObject({ spent: 0, reserved: 60 });
    worker.proceed();
    await gate.run(() => {});
  });

  test("a worker that stalls past its lease is not given its own slot again", async (context) => {
    expect(await startWorker(context, fresh({ job: "stall" })).next()).toEqual({ admitted: 0 });
  });

  test("usage outlives the processes that made it, which exit without closing their gates", async (context) => {
    const settings = fresh({ limit: "30/hour", calls: 10 });
    expect([await race(context, 2, settings), await race(context, 2, settings)]).toEqual([20, 10]);
  });

  test("four processes make exactly 20 calls at $5 under $100, and none after a restart", async (context) => {
    const vendor = await startVendor(context);
    const settings = fresh({ job: "spend", vendor: vendor.url });
    for (const _run of ["first", "restarted"]) {
      const ends = await Promise.all([1, 2, 3, 4].map(() => startWorker(context, settings).next()));
      expect(ends).toEqual(Array(4).fill([EXHAUSTED]));
      expect(vendor.calls).toBe(20);
    }
  });

  test("with workers killed at random, the vendor never sees more than 20", async (context) => {
    const [fatalCalls] = fc.sample(fc.uniqueArray(fc.integer({ min: 1, max: 12 }), { minLength: 4, maxLength: 4 }), {
      seed: 5,
      numRuns: 1,
    });
    const started = [];
    const killed = new Set();
    const vendor = await startVendor(context, async (pid, call) => {
      if (!fatalCalls.includes(call) || killed.has(pid)) return;
      killed.add(pid);
      started.push(startWorker(context, settings));
      await started.find((worker) => worker.pid === pid).kill();
    });
    const settings = fresh({ job: "spend", vendor: vendor.url });
    started.push(...[1, 2, 3, 4].map(() => startWorker(context, settings)));
    for (const worker of started) expect(await worker.next()).toEqual(killed.has(worker.pid) ? null : [EXHAUSTED]);
    expect(killed.size).toBeGreaterThan(0);
    expect(vendor.calls).toBeLessThanOrEqual(20);
    // A worker dies in one call, and its other caller may have reserved one that it never sent.
    expect(vendor.calls).toBeGreaterThanOrEqual(20 - killed.size);
  });
}

describeStores("processes", defineTests, sharedStores);
