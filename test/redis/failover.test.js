import { budget, createGate } from "headgate";
import { redisStore } from "headgate/redis";
import { describe, test } from "vitest";
import { openClient, suite } from "../support/redis-drivers.js";
import { startFleet, until } from "../support/redis-site.js";
import { HOST, says, startCluster, startSentinel } from "../support/redis-topologies.js";

const QUOTA = { limit: 15, perMs: 1000, slots: 3 };
const LIMITS = ["15/s", ["concurrency", { limit: 3 }]];
const SPENDING = { limits: [["budget", { limit: 300, unit: "usd" }], "30/s"], cost: { usd: 2 } };

async function busyCluster(context, where) {
  const cluster = await startCluster(context);
  const fleet = await startFleet(context, { ...(where?.(cluster) ?? cluster.where), limits: LIMITS });
  await fleet.start({}, {});
  await fleet.flows(5);
  const channels = () => Promise.all(cluster.nodes.map((node) => node.call("pubsub", "channels", "headgate:*")));
  await until(async () => (await channels()).flat().length === 2);
  return { ...cluster, fleet };
}

/** One worker runs through the failover, and a second joins as soon as there is a new master. */
async function spendAcross({ expect }, fleet, failOver) {
  await fleet.start({});
  await fleet.flows(5);
  await failOver();
  await fleet.start({});
  for (const { finish } of fleet.live) expect((await finish()).refusals).toContain("HEADGATE_BUDGET_EXHAUSTED");
  expect(fleet.log.length).toBeLessThanOrEqual(150);
  // A request that was on its way to the old master may be charged on both.
  expect(fleet.log.length).toBeGreaterThanOrEqual(142);
  const times = fleet.log.map(({ countsAt }) => countsAt).sort((a, b) => a - b);
  expect(Math.min(...times.slice(30).map((time, index) => time - times[index]))).toBeGreaterThanOrEqual(1000);
}

async function failOverByPlan(sentinel, master) {
  await sentinel.call("sentinel", "failover", "main");
  await until(async () => (await sentinel.call("sentinel", "get-master-addr-by-name", "main"))[1] !== `${master.port}`);
}

async function gateOn(context, where, limits) {
  const { client, connected, close } = openClient(suite.driver, where);
  await connected;
  const gate = createGate({ name: "vendor", store: redisStore(client), limits });
  context.onTestFinished(() => gate.close().finally(close));
  return gate;
}

describe.concurrent("a planned failover keeps to $300 and 30 calls a second", () => {
  test("under Sentinel, though the old master still takes writes", async (context) => {
    const { master, sentinels, where } = await startSentinel(context, { replicas: 2 });
    const fleet = await startFleet(context, { ...where, ...SPENDING });
    await spendAcross(context, fleet, () => failOverByPlan(sentinels[0], master));
  });

  test("in a cluster", async (context) => {
    const { replica, where } = await startCluster(context);
    const fleet = await startFleet(context, { ...where, ...SPENDING });
    await spendAcross(context, fleet, async () => {
      await replica.call("cluster", "failover");
      await says(replica, ["role"], "master");
    });
  });
});

describe.concurrent("under Sentinel", () => {
  test("a newcomer to the new master waits for the spend that only the old one saw", async (context) => {
    const { master, replicas, sentinels, where } = await startSentinel(context);
    const limits = [budget({ limit: 10, unit: "usd", perKey: true })];
    const [first, second] = await Promise.all([1, 2].map(() => gateOn(context, where, limits)));
    await first.record({ usd: 1 }, { key: "a" });
    await until(() => replicas[0].call("exists", "headgate:{vendor}"));
    // From here on, the replica hears nothing.
    await replicas[0].call("config", "set", "masterauth", "wrong");
    await master.call("client", "kill", "type", "replica");
    await first.record({ usd: 9 }, { key: "a" });
    await second.record({ usd: 10 }, { key: "b" });
    await failOverByPlan(sentinels[0], master);
    const newcomer = await gateOn(context, where, limits);
    const calls = ["a", "b"].map((key) =>
      newcomer.run(() => "ran", { key, cost: { usd: 1 } }).catch(({ code }) => code),
    );
    context.expect(await Promise.all(calls)).toEqual(Array(2).fill("HEADGATE_BUDGET_EXHAUSTED"));
  });

  test("calls go on without the Sentinel that the client was given, and follow the next", async (context) => {
    const { master, replicas, sentinels, where } = await startSentinel(context, { sentinels: 2 });
    const gate = await gateOn(context, where, ["100/hour"]);
    await gate.run(() => {});
    await sentinels[0].kill();
    await gate.run(() => {});
    await failOverByPlan(sentinels[1], master);
    await until(async () => (await replicas[0].call("client", "list")).includes("cmd=eval"));
    await gate.run(() => {});
    await sentinels[1].kill();
    await gate.run(() => {});
    context.expect((await gate.stats()).limits[0].remaining).toBe(96);
  });
});

describe.concurrent("calls flow again by themselves", () => {
  test.for(["SIGKILL", "SIGSTOP"])("after a Sentinel failover from a master that got %s", async (signal, context) => {
    const { master, replicas, where } = await startSentinel(context);
    const fleet = await startFleet(context, { ...where, limits: LIMITS });
    await fleet.start({}, {});
    await fleet.flows(5);
    master.signal(signal);
    await says(replicas[0], ["role"], "master");
    await fleet.flows();
    await fleet.judge(QUOTA);
  });

  test.for(["SIGKILL", "SIGSTOP"])("after a Cluster failover from a master that got %s", async (signal, context) => {
    const { master, replica, fleet } = await busyCluster(context);
    master.signal(signal);
    await replica.call("cluster", "failover", "takeover");
    await says(replica, ["role"], "master");
    await fleet.flows(20);
    await fleet.judge(QUOTA);
  });

  test("after the loss of the cluster node whose URL the store was given", async (context) => {
    const { master, replica, fleet } = await busyCluster(context, ({ master }) => ({
      driver: "ioredis",
      url: master.url,
    }));
    await master.kill();
    await replica.call("cluster", "failover", "takeover");
    await fleet.flows();
    await fleet.judge(QUOTA);
  });

  test("after the gate's slot has moved, key by key", async (context) => {
    const { master, spare, fleet } = await busyCluster(context);
    const slot = await master.call("cluster", "keyslot", "vendor");
    await spare.call("cluster", "setslot", slot, "importing", master.id);
    await master.call("cluster", "setslot", slot, "migrating", spare.id);
    for (;;) {
      const [key] = await master.call("cluster", "getkeysinslot", slot, 1);
      if (!key) break;
      await master.call("migrate", HOST, spare.port, key, 0, 5000, "replace");
    }
    for (const node of [spare, master]) await node.call("cluster", "setslot", slot, "node", spare.id);
    await fleet.flows();
    context.expect(await spare.call("keys", "*")).toContain("app:headgate:{vendor}");
    await fleet.judge(QUOTA);
  });
});
