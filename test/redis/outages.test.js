import { channel } from "node:diagnostics_channel";
import { setTimeout as sleep } from "node:timers/promises";
import { budget, concurrency, fixedWindow, slidingCounter, throttledFetch, tokenBucket } from "headgate";
import { redisStore } from "headgate/redis";
import { Redis } from "ioredis";
import { describe, test } from "vitest";
import { AGES, admitted, remaining } from "../stores/helpers.js";
import { startSite, stopwatch, until } from "../support/redis-site.js";

const UNAVAILABLE = { code: "HEADGATE_STORE_UNAVAILABLE" };

describe.concurrent("faults fail closed", () => {
  const outages = {
    stalled: [({ server }) => server.signal("SIGSTOP"), ({ server }) => server.signal("SIGCONT")],
    unreachable: [({ proxy }) => proxy.refuse(), ({ proxy }) => Object.assign(proxy, { isRefusing: false })],
    "out of memory": [1, 0].map((bytes) => (site) => site.server.call("config", "set", "maxmemory", bytes)),
  };

  test.for(Object.keys(outages))("Redis %s", async (outage, context) => {
    const { expect } = context;
    const [begin, end] = outages[outage];
    const site = await startSite(context);
    const gate = site.gate(["10/hour"]);
    await gate.run(() => {});
    await begin(site);
    let ran = 0;
    const timed = async (options, boundMs) => {
      const watch = stopwatch();
      const { code, name } = await gate.run(() => ran++, options).catch((error) => error);
      return [name === "HeadgateError" ? code : name, watch.overMs(boundMs)];
    };
    const calls = [timed({ signal: AbortSignal.timeout(300) }, 400), timed({ maxWait: 500 }, 600), timed({}, 32_000)];
    expect(await Promise.all(calls)).toEqual([
      ["TimeoutError", 0],
      [expect.stringMatching(/WAIT_TOO_LONG|STORE_UNAVAILABLE/), 0],
      [UNAVAILABLE.code, 0],
    ]);
    expect(ran).toBe(0);
    await end(site);
    await until(() => gate.run(() => ++ran).catch(() => false));
    expect(await remaining(gate)).toEqual([8]);
  });
});

describe.concurrent("a request takes effect once", () => {
  test("though a copy of it arrives after later ones", async (context) => {
    const { gate, proxy } = await startSite(context);
    const one = gate(["10/hour"]);
    await one.record(1);
    proxy.once("delay");
    await one.record(2);
    await one.record(3);
    await proxy.delayed[0]();
    context.expect(await remaining(one)).toEqual([4]);
  });

  test("though a copy of it arrives when its worker is long gone", async (context) => {
    const { gate, proxy, server } = await startSite(context);
    const one = gate(["10/hour"]);
    await one.record(1);
    proxy.once("delay");
    await one.record(2);
    await sleep(5100);
    await one.close();
    context.expect(await server.call("keys", "*worker*")).toEqual([]);
    await proxy.delayed[0]();
    context.expect(await remaining(gate(["10/hour"]))).toEqual([7]);
  });

  test("though the user's client resends it too", async (context) => {
    const { gate, proxy } = await startSite(context);
    const client = new Redis(proxy.url).on("error", () => {});
    context.onTestFinished(() => client.disconnect());
    const one = gate(["10/hour"], { store: redisStore(client) });
    await one.record(1);
    proxy.once("lose reply");
    await one.record(2);
    await one.record(3);
    await client.ping();
    context.expect(await remaining(one)).toEqual([4]);
  });
});

describe.concurrent("after data is lost", () => {
  const options = { limit: 100, per: AGES };
  const limits = {
    slidingWindow: "100/hour",
    tokenBucket: tokenBucket(options),
    intervalBucket: tokenBucket({ ...options, refill: "interval" }),
    fixedWindow: fixedWindow(options),
    slidingCounter: slidingCounter(options),
    budget: budget({ limit: 100, unit: "requests" }),
  };

  test.for(Object.keys(limits))("%s has the most that was known, and what was used since", async (kind, context) => {
    const { gate, server, proxy } = await startSite(context);
    const [first, second] = [gate([limits[kind]]), gate([limits[kind]])];
    await first.record(10);
    await second.record(20);
    proxy.refuse();
    await server.call("flushall");
    await gate([limits[kind]], { store: redisStore(server.url) }).record(5);
    proxy.isRefusing = false;
    for (const worker of [first, second, first]) await worker.stats();
    context.expect(await remaining(first)).toEqual([65]);
  });

  test("what survived in a snapshot is not counted twice", async (context) => {
    const { gate, server, restart } = await startSite(context);
    const one = gate(["100/hour", limits.budget]);
    await one.record(10);
    await server.call("save");
    await one.record(20);
    await restart();
    context.expect(await remaining(one)).toEqual([70, 70]);
  });

  test("what a newcomer used of a snapshot stays on top of what is restored", async (context) => {
    const { gate, server, proxy, restart } = await startSite(context);
    const one = gate(["100/hour", limits.budget]);
    await one.record(10);
    await server.call("save");
    await one.record(20);
    proxy.refuse();
    await restart();
    await gate(["100/hour", limits.budget], { store: redisStore(server.url) }).record(5);
    proxy.isRefusing = false;
    context.expect(await remaining(one)).toEqual([65, 65]);
  });

  test("a worker that saw nothing later than the snapshot brings back no refunded charge", async (context) => {
    const { gate, server, restart } = await startSite(context);
    const [payer, witness] = [gate(["100/hour"]), gate(["100/hour"])];
    const permit = await payer.acquire({ cost: 50 });
    await witness.stats();
    permit.settle(10);
    await payer.flush();
    await server.call("save");
    await payer.record(1);
    await restart();
    context.expect([await remaining(payer), await remaining(witness)]).toEqual([[89], [89]]);
  });

  test("each of many keys gets its usage back", async (context) => {
    const { gate, server } = await startSite(context);
    const one = gate([fixedWindow({ ...options, perKey: true })]);
    const keys = Array.from({ length: 1200 }, (_, key) => key);
    await Promise.all(keys.map((key) => one.record(1 + (key % 7), { key })));
    await server.call("flushall");
    const left = await Promise.all(keys.map((key) => remaining(one, key)));
    context.expect(left).toEqual(keys.map((key) => [99 - (key % 7)]));
  });

  test("an idle worker puts back the gate's pause", async (context) => {
    const { gate, server } = await startSite(context);
    await gate(["10/s"]).pause();
    await server.call("flushall");
    await until(() => server.call("exists", "headgate:{vendor}:lasting"));
    context.expect((await gate(["10/s"]).stats()).pausedForMs).toBe(Number.POSITIVE_INFINITY);
  });

  test("an idle worker puts back the usage of a long window after a restart", async (context) => {
    const { gate, server, restart } = await startSite(context);
    await gate(["100/hour"]).record(30);
    await restart();
    await until(() => server.call("exists", "headgate:{vendor}"));
    await context.expect.poll(() => remaining(gate(["100/hour"])), { timeout: 10_000 }).toEqual([70]);
  });

  test("slots are kept, though the user's client is slow to reconnect", async (context) => {
    const { gate, url, restart } = await startSite(context);
    const client = new Redis(url, { retryStrategy: () => 60_000 }).on("error", () => {});
    context.onTestFinished(() => client.disconnect());
    const slot = [concurrency({ limit: 1 })];
    const other = gate(slot);
    await other.stats();
    const permit = await gate(slot, { store: redisStore(client) }).acquire();
    await restart();
    await context.expect(other.acquire({ maxWait: 3000 })).rejects.toMatchObject({ code: "HEADGATE_WAIT_TOO_LONG" });
    permit.release();
    await other.run(() => {});
  });

  test("data that has merely expired holds nothing up", async (context) => {
    const { gate, server } = await startSite(context);
    const one = gate(["2/s"]);
    await one.run(() => {});
    await until(async () => (await server.call("exists", "headgate:{vendor}")) === 0);
    context.expect(await admitted(one, 1)).toBe(1);
  });
});

describe.concurrent("whenDown", () => {
  const onQuarter = ({ gate, openStore }, limits) => gate(limits, { store: openStore({ whenDown: { share: 0.25 } }) });

  test("runs on its share of what was left, and tells Redis afterwards", async (context) => {
    const site = await startSite(context);
    const gate = onQuarter(site, ["100/hour"]);
    await gate.record(20);
    site.proxy.refuse();
    await gate.run(() => {});
    context.expect(1 + (await admitted(gate, 40))).toBe(20);
    const observer = site.gate(["100/hour"], { store: redisStore(site.server.url) });
    site.proxy.isRefusing = false;
    await until(async () => (await remaining(observer))[0] === 60);
    context.expect(await admitted(gate, 100)).toBe(60);
  });

  test("does not charge again for a call that gets its connection meanwhile", async (context) => {
    const site = await startSite(context);
    const gate = onQuarter(site, ["100/min"]);
    const observer = site.gate(["100/min"], { store: redisStore(site.server.url) });
    await gate.record(20);
    const send = async () => {
      const request = {};
      channel("undici:request:create").publish({ request });
      site.proxy.refuse();
      await Promise.all([gate.run(() => {}), sleep(500)]);
      channel("undici:client:sendHeaders").publish({ request });
      return new Response("ok");
    };
    await throttledFetch({ gate, fetch: send })("https://vendor.test/");
    await gate.flush();
    site.proxy.isRefusing = false;
    await until(async () => (await remaining(observer))[0] < 79);
    context.expect(await remaining(observer)).toEqual([78]);
  });

  test("counts the slots that it held before, and hands Redis those that it took meanwhile", async (context) => {
    const site = await startSite(context);
    const slots = [concurrency({ limit: 8 })];
    const gate = onQuarter(site, slots);
    const permits = [await gate.acquire()];
    site.proxy.refuse();
    permits.push(await gate.acquire());
    context.expect(await gate.tryAcquire()).toBeNull();
    const third = gate.acquire();
    site.proxy.isRefusing = false;
    permits.push(await third);
    context.expect(await remaining(site.gate(slots))).toEqual([5]);
    for (const permit of permits) permit.release();
  });

  test.for(["refuses", "stalls"])(
    "says once that Redis is down and once that it is up, if it %s",
    async (fault, context) => {
      const site = await startSite(context);
      const gate = onQuarter(site, ["100/hour"]);
      await gate.stats();
      const heard = [];
      for (const name of ["storeDown", "storeUp"]) gate.on(name, (event) => heard.push(event));
      if (fault === "refuses") site.proxy.refuse();
      else site.server.signal("SIGSTOP");
      for (let call = 0; call < 3; call++) await gate.run(() => {});
      context.expect(heard).toMatchObject([{ error: UNAVAILABLE }]);
      site.proxy.isRefusing = false;
      site.server.signal("SIGCONT");
      await until(() => heard.length > 1);
      await gate.run(() => {});
      context.expect(heard).toHaveLength(2);
      context.expect(heard[1].downMs).toBeGreaterThan(1000);
    },
  );

  test("works from the start, and passes on a pause", async (context) => {
    const site = await startSite(context);
    site.proxy.refuse();
    const gate = onQuarter(site, ["8/hour"]);
    context.expect(await admitted(gate, 5)).toBe(2);
    await gate.pause("1h");
    site.proxy.isRefusing = false;
    const observer = site.gate(["8/hour"]);
    await until(async () => (await observer.stats()).pausedForMs > 3_000_000);
  });

  test.for([
    ["a budget", budget({ limit: 100, unit: "requests" })],
    ["a limit too small to divide", concurrency({ limit: 2 })],
  ])("does not apply to %s", async ([, limit], context) => {
    const site = await startSite(context);
    site.proxy.refuse();
    await context.expect(onQuarter(site, [limit]).acquire()).rejects.toMatchObject(UNAVAILABLE);
  });
});
