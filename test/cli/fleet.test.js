import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import { createGate } from "headgate";
import { test } from "vitest";
import { openStore } from "../support/open-store.js";
import { describeStores, sharedStores } from "../support/stores.js";
import { gatesIn, headgate, startWorker, until } from "./support.js";

const workersOf = async (store, name) => (await gatesIn(store, name))[0].workers.map(({ pid }) => pid).sort();

describeStores(
  "the command",
  ({ address, gate }) => {
    test("pauses four workers within a second, says so, and resumes them without a burst", async (context) => {
      const { expect } = context;
      const name = randomUUID();
      const workers = [1, 2, 3, 4].map(() => startWorker(context, address(), name));
      const allCallAfter = (time) => until(() => workers.every(({ lines }) => lines.at(-1) > time));
      const callsAfter = (time) => workers.flatMap(({ lines }) => lines).filter((at) => at > time);
      await allCallAfter(0);

      const paused = await headgate(address(), "pause", name);
      const pausedAt = Date.now();
      expect(paused).toEqual({ code: 0, stdout: `${name}: paused until resumed, 4 live workers\n`, stderr: "" });
      expect((await headgate(address(), "status")).stdout).toContain(paused.stdout);
      expect(await workersOf(address(), name)).toEqual(workers.map(({ child }) => child.pid).sort());
      await sleep(3000);
      expect(callsAfter(pausedAt + 1000)).toEqual([]);

      const resumedAt = Date.now();
      expect((await headgate(address(), "resume", name)).stdout).toBe(`${name}: open, 4 live workers\n`);
      await allCallAfter(resumedAt);
      await until(() => callsAfter(resumedAt).length > 60);
      const times = callsAfter(resumedAt).sort();
      // A call that starts late can come closer than a second to the 20th after it, but none can start early.
      for (const [index, at] of times.entries())
        expect(at - resumedAt).toBeGreaterThanOrEqual(Math.floor(index / 20) * 1000);
      expect(Math.min(...times.slice(20).map((at, index) => at - times[index]))).toBeGreaterThan(500);
    });

    test("starts a resumed gate's fetches with one call again", async ({ expect }) => {
      const name = randomUUID();
      const busy = gate({ name });
      const remote = { countFrom: "arrival" };
      for (let call = 0; call < 10; call++) await busy.run((permit) => permit.report({}), remote);
      await busy.flush();
      await until(async () => (await gatesIn(address())).some((one) => one.name === name));
      await headgate(address(), "resume", name);
      const permits = await Promise.all([busy.tryAcquire(remote), busy.tryAcquire(remote)]);
      expect(permits.map(Boolean)).toEqual([true, false]);
      permits[0].release();
    });

    test("shows spend long after the only worker has exited abruptly", async (context) => {
      const name = randomUUID();
      await once(startWorker(context, address(), name, "record and exit").child, "exit");
      await sleep(15_000);
      await until(async () => (await workersOf(address(), name)).length === 0);
      const { stdout } = await headgate(address(), "status", name);
      context.expect(stdout).toMatch(/open, no live workers\n.*\n {2}budget usd +█░+ 12.5\/1,000 usd spent\n$/);
    });

    test("pauses a gate that has long been idle, and knows the pause after its worker has closed", async ({
      expect,
    }) => {
      const idle = gate({ limits: ["5/100ms"] });
      await idle.run(() => {});
      await sleep(17_000);
      expect((await headgate(address(), "pause", idle.name, "1h", "30", "min")).stdout).toMatch(
        /for 1h (29|30)min more, 1 live/,
      );
      expect(await idle.tryAcquire()).toBe(null);
      await idle.close();
      expect((await headgate(address(), "resume", idle.name)).stdout).toContain("open, no live workers");
    });

    test("no longer counts a worker whose gate was dropped without being closed", async ({ expect }) => {
      const name = randomUUID();
      const store = await openStore(address());
      await createGate({ name, store, limits: ["5/hour"] }).run(() => {});
      await until(async () => {
        globalThis.gc();
        return (await workersOf(address(), name)).length === 0;
      });
      expect(await workersOf(address(), name)).toEqual([]);
    });
  },
  sharedStores,
);
