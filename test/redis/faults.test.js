import { setTimeout as sleep } from "node:timers/promises";
import { concurrency } from "headgate";
import { describe, test } from "vitest";
import { isRedis6 } from "../support/redis.js";
import { hostNow, startFleet, startSite, stopwatch, until } from "../support/redis-site.js";

const QUOTA = { limit: 15, perMs: 1000, slots: 3 };
const LIMITS = ["15/s", ["concurrency", { limit: 3 }]];
const ENDLESS = { workMs: Number.POSITIVE_INFINITY };
const LEASE_MS = 6000;

async function setUp(context, options, limits = LIMITS) {
  const site = await startSite(context, options);
  return { ...site, fleet: await startFleet(context, { url: site.url, limits }) };
}

/** Two busy workers, under way. */
async function underLoad(context, options, limits) {
  const site = await setUp(context, options, limits);
  await site.fleet.start({}, {});
  await site.fleet.flows(5);
  return site;
}

/** One worker holds two slots for good, and a busy one uses the third. */
async function withHolder(context) {
  const site = await setUp(context);
  const { fleet } = site;
  const [holder] = await fleet.start({ ...ENDLESS, callers: 2 });
  await until(() => fleet.log.length === 2);
  fleet.live.delete(holder);
  await fleet.start({});
  await fleet.flows(5);
  return { ...site, holder };
}

describe.concurrent("workers", () => {
  test("a healthy call keeps its slot for three leases", async (context) => {
    const { fleet } = await setUp(context);
    const [holder] = await fleet.start({ ...ENDLESS, callers: 3 });
    await until(() => fleet.log.length === 3);
    await fleet.start({});
    await sleep(3 * LEASE_MS);
    context.expect(fleet.log).toHaveLength(3);
    await holder.kill();
    await fleet.flows(20);
    await fleet.judge(QUOTA);
  });

  test("a killed worker's slots are back within 10 s", async (context) => {
    const { fleet } = await setUp(context);
    const [holder] = await fleet.start({ ...ENDLESS, callers: 3 });
    await until(() => fleet.log.length === 3);
    await fleet.start({});
    await holder.kill();
    const watch = stopwatch();
    context.expect(watch.overMs(10_000, await fleet.flows(20))).toBe(0);
    await fleet.judge(QUOTA);
  });

  test("a worker frozen past its lease frees nobody else's slot when it goes on", async (context) => {
    const { fleet } = await setUp(context);
    const [frozen] = await fleet.start({ ...ENDLESS, callers: 3 });
    await until(() => fleet.log.length === 3);
    frozen.signal("SIGSTOP");
    for (const { end } of fleet.log) end();
    await fleet.start({ ...ENDLESS, callers: 3 });
    await until(() => fleet.log.length === 6);
    frozen.signal("SIGCONT");
    await sleep(2000);
    context.expect(fleet.log).toHaveLength(6);
    const ending = setInterval(() => fleet.log.map(({ end }) => end()), 20);
    context.onTestFinished(() => clearInterval(ending));
    await fleet.flows();
    await fleet.judge(QUOTA);
  });

  test("grants that went stale while a worker was frozen are not used in a bunch", async (context) => {
    const { fleet, proxy } = await setUp(context, {}, ["15/s"]);
    const [frozen] = await fleet.start({ callers: 15 });
    await fleet.flows(16);
    // Frozen with a request on its way, so that the grants wait in its socket.
    await until(() => hostNow() - fleet.log.at(-1).at > 500);
    await new Promise((resolve) => {
      proxy.onScript = () => void resolve(frozen.signal("SIGSTOP"));
    });
    proxy.onScript = () => {};
    const [other] = await fleet.start({ callers: 15 });
    const since = hostNow() + LEASE_MS;
    await until(() => fleet.callsSince(since, other).length > 0);
    frozen.signal("SIGCONT");
    await fleet.flows();
    await fleet.judge({ ...QUOTA, slots: 30 });
  });

  test("clocks ten minutes apart have no effect", async (context) => {
    const { fleet } = await setUp(context, {}, [...LIMITS, ["fixedWindow", { limit: 1000, per: "day" }]]);
    await fleet.start({ clockSkewMs: 300_000 }, { clockSkewMs: -300_000 });
    await fleet.flows(25);
    await fleet.judge(QUOTA);
  });
});

describe.concurrent("the network", () => {
  test.for(["lose reply", "swallow reply"])("%s: calls are charged once, and no slot leaks", async (fate, context) => {
    const { fleet, proxy, gate } = await underLoad(context, {}, [...LIMITS, "1000/hour"]);
    let lost = 0;
    proxy.onScript = () => (proxy.scripts % 10 === 0 && ++lost ? fate : undefined);
    await until(() => lost >= 6);
    proxy.onScript = () => {};
    await fleet.flows();
    await fleet.judge(QUOTA);
    const observer = gate([concurrency({ limit: 3 }), "1000/hour"]);
    const remaining = async () => (await observer.stats()).limits.map((limit) => limit.remaining);
    await context.expect.poll(remaining, { timeout: 4000 }).toEqual([3, 1000 - fleet.log.length]);
  });

  test("with pub/sub cut, calls go on", async (context) => {
    const { fleet, proxy, server } = await underLoad(context);
    const channels = async () => (await server.call("pubsub", "channels")).length;
    await until(async () => (await channels()) === 2);
    proxy.cutSubscribers();
    await fleet.flows(20);
    context.expect(await channels()).toBe(0);
    proxy.refusesSubscribers = false;
    await until(async () => (await channels()) === 2);
    await fleet.judge(QUOTA);
  });

  test("with pub/sub and INFO forbidden, calls go on", async (context) => {
    const config = [
      `user default on nopass ~headgate:* ${isRedis6() ? "" : "resetchannels"} +@all -@pubsub -@dangerous`,
    ];
    const { fleet } = await underLoad(context, { config });
    await fleet.flows(20);
    await fleet.judge(QUOTA);
  });
});

describe.concurrent("Redis", () => {
  const faults = {
    "restarted empty": ({ restart }) => restart(),
    "restarted with its data": ({ restart }) => restart(),
    "restarted from an old snapshot": async ({ server, fleet, restart }) => {
      await server.call("save");
      await fleet.flows();
      await restart();
    },
    FLUSHALL: ({ server }) => server.call("flushall"),
    "SCRIPT FLUSH": ({ server }) => server.call("script", "flush"),
  };

  test.for(Object.keys(faults))("%s: calls flow again within 2 s", async (fault, context) => {
    const config = fault.endsWith("its data") ? ["appendonly yes", "appendfsync no"] : [];
    const site = await setUp(context, { config });
    const { fleet } = site;
    // One slot is held throughout, and must not be handed out again.
    const [holder] = await fleet.start({ ...ENDLESS, callers: 1 });
    await until(() => fleet.log.length === 1);
    fleet.live.delete(holder);
    await fleet.start({}, {});
    await fleet.flows(5);
    await faults[fault](site);
    const watch = stopwatch();
    // Calls that were granted just before are no sign of recovery.
    context.expect(watch.overMs(2000, await fleet.flows(10, watch.startedAt + 300))).toBe(0);
    await fleet.judge(QUOTA);
  });

  test("running calls keep their slots when the first reply after an outage is that of a repeat", async (context) => {
    const { fleet, proxy, holder } = await withHolder(context);
    holder.signal("SIGSTOP");
    // The holder's lease ends within the outage, while the store still has the lost reply.
    await sleep(2500);
    proxy.onScript = () => {
      proxy.onScript = () => {};
      proxy.isRefusing = true;
      return "lose reply";
    };
    await sleep(4000);
    proxy.isRefusing = false;
    await fleet.flows(3);
    holder.signal("SIGCONT");
    await fleet.flows(20);
    await fleet.judge(QUOTA);
  });

  test("after a stall longer than a lease, running calls still have their slots", async (context) => {
    const { fleet, server, holder } = await withHolder(context);
    server.signal("SIGSTOP");
    await sleep(LEASE_MS + 1500);
    holder.signal("SIGSTOP");
    server.signal("SIGCONT");
    // The holder is the last to get through.
    await fleet.flows(3);
    holder.signal("SIGCONT");
    await fleet.flows(20);
    await fleet.judge(QUOTA);
  });
});
