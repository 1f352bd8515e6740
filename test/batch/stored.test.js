import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { hostname } from "node:os";
import { fileURLToPath } from "node:url";
import { memoryStore } from "headgate";
import { drain, processAll } from "headgate/batch";
import { redisStore } from "headgate/redis";
import { expect, test } from "vitest";
import { headgate, start } from "../cli/support.js";
import { openStore } from "../support/open-store.js";
import { openClient } from "../support/redis-drivers.js";
import { hostNow, startSite, stopwatch } from "../support/redis-site.js";
import { startCluster } from "../support/redis-topologies.js";
import { describeStores, sharedStores } from "../support/stores.js";
import { failureOf, range, sleep, until } from "./support.js";

const WORKER = fileURLToPath(new URL("worker.js", import.meta.url));
const MANY = 100_000;
const refusal = (text) => ({ code: "HEADGATE_BAD_CHECKPOINT", message: expect.stringContaining(text) });
const failAt = (last) => (item) => item === last && Promise.reject(new Error("enough"));

function jobsAt(address) {
  const checkpointNamed = async (name = randomUUID()) => ({ store: await openStore(address()), name });
  const jobOf = async (name) => JSON.parse((await headgate(address(), "status", name, "--json")).stdout).jobs[0];

  async function startRun(context, name) {
    const run = start(context, WORKER, "stored", address(), name, `${MANY}`);
    await until(() => run.lines.length > 100);
    await until(async () => (await jobOf(name)).processed > 0);
    return run;
  }

  return { checkpointNamed, jobOf, startRun };
}

describeStores(
  "a checkpoint",
  ({ address }) => {
    const { checkpointNamed, jobOf, startRun } = jobsAt(address);

    test("resumes a drain at its cursor, whatever its name holds, and goes when the drain ends", async () => {
      const checkpoint = await checkpointNamed(`${randomUUID()} '"; --}{%*\0\ud800é`);
      const cursor = { id: 2n ** 70n, text: "\0\ud800'é" };
      const first = ({ cursor: seen }) => (seen ? Promise.reject(new Error("enough")) : { count: 3, cursor });
      await expect(drain(first, { checkpoint })).rejects.toThrow("enough");
      const seen = [];
      const last = (step) => ({ count: seen.push(step.cursor) && 0 });
      expect([await drain(last, { checkpoint }), await drain(last, { checkpoint })]).toEqual([
        { processed: 3 },
        { processed: 0 },
      ]);
      expect(seen).toEqual([cursor, undefined]);
    });

    test("refuses a second run while the first lives, and after a kill lets one take over and skip nothing", async (context) => {
      const checkpoint = await checkpointNamed();
      const first = await startRun(context, checkpoint.name);
      const second = processAll(range(MANY), () => expect.unreachable(), { checkpoint });
      expect(await failureOf(second)).toMatchObject(refusal(`another run is using it (process ${first.child.pid}`));
      first.child.kill("SIGKILL");
      await once(first.child, "close");
      const sinceKill = stopwatch();
      const items = [];
      let tookOverAt;
      const work = (item) => {
        tookOverAt ??= hostNow();
        items.push(item);
      };
      const runs = await Promise.allSettled(range(3).map(() => processAll(range(MANY), work, { checkpoint })));
      expect(runs.flatMap(({ value }) => value ?? [])).toEqual([{ processed: MANY, failed: 0 }]);
      expect(sinceKill.overMs(10_000, tookOverAt)).toBe(0);
      expect(items[0]).toBeGreaterThan(0);
      expect(new Set(items).size).toBe(items.length);
      expect(new Set([...first.lines, ...items]).size).toBe(MANY);
    });

    test("the command shows a running job's progress and finish, and will not clear it", async (context) => {
      const name = randomUUID();
      const { child } = await startRun(context, name);
      const job = await jobOf(name);
      expect(job).toMatchObject({ name, state: "running", total: MANY, worker: { host: hostname(), pid: child.pid } });
      expect(job.processed).toBeGreaterThan(0);
      expect(job.etaMs).toBe(Math.round((MANY - job.processed) / (job.perSecond / 1000)));
      const lines = `job ${name}: running on .*\n {2}█░+ [\\d,]+/100,000, [\\d.]+/s, finishes in about \\d`;
      expect((await headgate(address(), "status")).stdout).toMatch(new RegExp(lines));
      const refused = { code: 4, stderr: expect.stringContaining("is running") };
      expect(await headgate(address(), "clear", name, "--force")).toMatchObject(refused);
    });

    test("the command clears a finished job, and an unfinished one only by force", async () => {
      const checkpoint = await checkpointNamed();
      const { name } = checkpoint;
      const run = (work) => processAll(range(5), work, { checkpoint, concurrency: 1 });
      await expect(run(failAt(3))).rejects.toThrow("enough");
      expect(await headgate(address(), "clear", name)).toMatchObject({
        code: 4,
        stderr: expect.stringContaining("--force"),
      });
      expect(await jobOf(name)).toMatchObject({ state: "stopped", processed: 3, worker: null, etaMs: null });
      expect(await headgate(address(), "clear", name, "--force")).toMatchObject({ code: 0 });

      const items = [];
      await run((item) => items.push(item));
      expect(await failureOf(run(() => {}))).toMatchObject(refusal("headgate clear"));
      expect((await headgate(address(), "status", name)).stdout).toMatch(/finished .* ago\n {2}█{16} 5\/5\n$/);
      expect(await headgate(address(), "clear", name)).toEqual({
        code: 0,
        stdout: `job ${name}: cleared\n`,
        stderr: "",
      });
      expect(await headgate(address(), "clear", name)).toMatchObject({ code: 3 });
      await run((item) => items.push(item));
      expect(items).toEqual([...range(5), ...range(5)]);
    });
  },
  sharedStores,
);

// A process that is frozen inside a transaction keeps all others out of a SQLite file, so this test has a store to itself.
describeStores(
  "a frozen run",
  ({ address }) => {
    const { checkpointNamed, jobOf, startRun } = jobsAt(address);

    test("saves nothing more once it has lost its lock, and stops", async (context) => {
      const checkpoint = await checkpointNamed();
      const first = await startRun(context, checkpoint.name);
      for (first.child.kill("SIGSTOP"); !(await canWrite(checkpoint.store)); first.child.kill("SIGSTOP")) {
        first.child.kill("SIGCONT");
        await sleep(20);
      }
      await expect(processAll(range(MANY), failAt(50_000), { checkpoint, concurrency: 1 })).rejects.toThrow("enough");
      const started = first.lines.length;
      first.child.kill("SIGCONT");
      await once(first.child, "close");
      expect(first.lines.at(-1)).toMatchObject(refusal("taken over by another run"));
      expect(first.lines.length - 1 - started).toBeLessThanOrEqual(2);
      expect(await jobOf(checkpoint.name)).toMatchObject({ state: "stopped", processed: 50_000 });
    });
  },
  sharedStores,
);

const canWrite = (store) =>
  drain(() => ({ count: 0 }), { checkpoint: { store, name: randomUUID() } }).catch(() => false);

test.each([
  [{ store: memoryStore(), name: "job" }, "must come from sqliteStore()"],
  [{ store: "redis://user:s3cret@cache", name: "job" }, "must come from sqliteStore()"],
  [{ store: redisStore("redis://127.0.0.1:1") }, "checkpoint.name"],
])("a checkpoint with no shared store or no name is refused: %#", async (checkpoint, text) => {
  const { code, message } = await failureOf(drain(() => expect.unreachable(), { checkpoint }));
  expect([code, message]).toEqual(["HEADGATE_INVALID_OPTION", expect.stringContaining(text)]);
  expect(message).not.toContain("s3cret");
});

test.concurrent("on Redis a drain sits out an outage and a lost reply, and stops if its data is lost", async (context) => {
  const site = await startSite(context);
  site.proxy.scriptCommand = /\r\neval\r\n/i;
  const cursors = [];
  let isDown = false;
  async function step({ cursor = 0 }) {
    cursors.push(isDown ? "during the outage" : cursor);
    if (cursor === 1) site.proxy.once("lose reply");
    if (cursor === 2) {
      site.proxy.refuse();
      isDown = true;
      setTimeout(() => (isDown = site.proxy.isRefusing = false), 1000);
    }
    if (cursor === 4) await site.restart();
    return { count: cursor < 9 ? 1 : 0, cursor: cursor + 1 };
  }
  const error = await failureOf(drain(step, { checkpoint: { store: redisStore(site.url), name: "job" } }));
  context.expect([error, cursors]).toMatchObject([refusal("its lock was removed"), range(5)]);
});

test.concurrent("a store that cannot be reached costs no work", async (context) => {
  const site = await startSite(context);
  site.proxy.refuse();
  const job = drain(() => expect.unreachable(), { checkpoint: { store: redisStore(site.url), name: "job" } });
  context.expect(await failureOf(job)).toMatchObject(refusal('The checkpoint "job" cannot be opened'));
});

test.concurrent("on a Redis Cluster, a job goes from one driver's client to the other's, and the command finds it", async (context) => {
  const { where, spare } = await startCluster(context);
  const items = [];
  function run(driver, work) {
    const { client, close } = openClient(driver, where);
    const checkpoint = { store: redisStore(client), name: "job" };
    return processAll(range(5), work, { checkpoint, concurrency: 1 }).finally(close);
  }
  await context.expect(run("node-redis", failAt(3))).rejects.toThrow("enough");
  await run("ioredis", (item) => items.push(item));
  context.expect(items).toEqual([3, 4]);
  context.expect(await failureOf(run("node-redis", () => {}))).toMatchObject(refusal("has finished"));
  const { stdout } = await headgate(`redis://127.0.0.1:${spare.port}?keyPrefix=app:`, "status", "--json");
  context.expect(JSON.parse(stdout).jobs).toMatchObject([{ name: "job", state: "finished", processed: 5 }]);
});
