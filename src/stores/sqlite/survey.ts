import { statSync } from "node:fs";
import type { Survey } from "../presence.js";
import { LOCK_TIMEOUT_MS, openDatabase } from "./driver.js";
import { SqliteJobTable, sqliteJobAdmin } from "./jobs.js";
import { formatOf, NOT_HEADGATE } from "./schema.js";
import { GATE_IS_KNOWN } from "./worker-registry.js";

/** Opens a Headgate database that exists, and never makes or upgrades one. It waits for locks, blocking the event loop. */
export function surveySqlite(path: string): Survey & { close(): void } {
  if (!statSync(path, { throwIfNoEntry: false })?.isFile()) throw new Error("there is no such file");
  const database = openDatabase(path);
  try {
    database.exec(`PRAGMA busy_timeout = ${LOCK_TIMEOUT_MS}`);
    const format = formatOf(database);
    if (format === 0) throw new Error(NOT_HEADGATE);
    // Upgrading the file would stop the workers that use it.
    if (format === 1) {
      throw new Error(
        "it is still in format 1, which workers of 0.2 use; use npx headgate@0.2, or start a worker of this release first",
      );
    }
  } catch (error) {
    database.close();
    throw error;
  }
  const column = (sql: string, ...values: (string | number)[]) =>
    database
      .prepare<{ value: string }>(sql)
      .all(...values)
      .map(({ value }) => value);
  const jobTable = new SqliteJobTable(path);
  return {
    jobs: sqliteJobAdmin(database, jobTable),
    async gateNames() {
      const now = Date.now();
      const names = column(`SELECT gate AS value FROM gates WHERE ${GATE_IS_KNOWN}`, now, now, now);
      return names.map((name) => JSON.parse(name));
    },
    async find(name) {
      const [gate, now] = [JSON.stringify(name), Date.now()];
      const sql = `SELECT description AS value FROM gates WHERE gate = ? AND ${GATE_IS_KNOWN}`;
      const [description] = column(sql, gate, now, now, now);
      const processes = column(
        "SELECT process AS value FROM live_workers WHERE gate = ? AND expires_at > ?",
        gate,
        now,
      );
      return description === undefined ? undefined : { description, processes };
    },
    close() {
      jobTable.close();
      database.close();
    },
  };
}
