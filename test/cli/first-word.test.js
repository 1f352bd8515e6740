import { join } from "node:path";
import Database from "better-sqlite3";
import { budget, createGate } from "headgate";
import { sqliteStore } from "headgate/sqlite";
import { expect, onTestFinished, test } from "vitest";
import { scratchFolder } from "../batch/support.js";

test("a gate is in the SQLite file by the time of its first reply, though another writer comes between", async () => {
  const path = join(scratchFolder(), "usage.db");
  const sqlite = sqliteStore(path);
  const rival = new Database(path);
  onTestFinished(() => rival.close());
  const open = (...args) => {
    const session = sqlite.open(...args);
    async function exchange(request) {
      const reply = await session.exchange(request);
      rival.exec("BEGIN IMMEDIATE");
      setImmediate(() => rival.exec("COMMIT"));
      return reply;
    }
    return { ...session, exchange };
  };
  const gate = createGate({
    name: "vendor",
    store: { isShared: true, open },
    limits: [budget({ limit: 9, unit: "usd" })],
  });
  await gate.record({ usd: 1 });
  // The process could exit here, and the command would then never find the spend.
  const known = rival.prepare("SELECT gate FROM gates").pluck().all();
  await gate.close();
  expect(known).toEqual(['"vendor"']);
});
