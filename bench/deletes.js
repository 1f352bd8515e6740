// The latency that a foreground client sees on a Postgres table: idle, during one big DELETE, and during the
// hard-delete example. The server has Postgres's default settings, with fsync on.
import { execFile } from "node:child_process";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";
import pg from "pg";
import { open } from "../examples/hard-delete/postgres.js";
import { startPostgres } from "./support/postgres.js";
import { plain, ratio, spread, table } from "./support/report.js";
import { interleave } from "./support/rounds.js";

export const ROUNDS = 3;

const EXAMPLE = fileURLToPath(new URL("../examples/hard-delete/hard-delete.js", import.meta.url));
const CALLS_PER_SECOND = 400;
const DOOMED_ROWS = 1_000_000;
const COLUMN = "Postgres";
const IDLE = "Idle";

async function runExample(postgres) {
  const cwd = mkdtempSync(join(tmpdir(), "headgate-deletes-"));
  try {
    await promisify(execFile)(process.execPath, [EXAMPLE, "--spread-over", "1min", postgres.url], { cwd });
  } finally {
    rmSync(cwd, { recursive: true, force: true });
  }
}

const CASES = {
  [IDLE]: () => sleep(10_000),
  "The hard-delete example, spread over 1 min": runExample,
  "One big `DELETE`": (postgres) => postgres.query("DELETE FROM demo_events WHERE deleted_at IS NOT NULL"),
};

/**
 * Reads and writes by turns, on any row, doomed or not, until `work` ends. Calls go out on a schedule whether or not
 * earlier ones have returned, so that a stall counts against every call that it would delay.
 */
async function latenciesDuring(pool, work) {
  const calls = [];
  const call = async (isWrite) => {
    const text = isWrite
      ? "UPDATE demo_events SET body = md5(body) WHERE id = $1"
      : "SELECT body FROM demo_events WHERE id = $1";
    const sentAt = performance.now();
    await pool.query(text, [1 + Math.floor(Math.random() * 2 * DOOMED_ROWS)]);
    return performance.now() - sentAt;
  };
  const startedAt = performance.now();
  const timer = setInterval(() => {
    const due = ((performance.now() - startedAt) / 1000) * CALLS_PER_SECOND;
    while (calls.length < due) calls.push(call(calls.length % 2 === 1));
  }, 1);
  await work().finally(() => clearInterval(timer));
  return { seconds: (performance.now() - startedAt) / 1000, latencies: await Promise.all(calls) };
}

async function measureOne(postgres, name) {
  const pool = new pg.Pool({ connectionString: postgres.url, max: 10, idleTimeoutMillis: 0 }).on("error", () => {});
  const events = await open(postgres.url, {});
  try {
    await postgres.query("DROP TABLE IF EXISTS demo_events");
    await events.seed(DOOMED_ROWS);
    await postgres.query("VACUUM demo_events");
    await postgres.query("CHECKPOINT");
    // Opens every connection and warms it up.
    await Promise.all(Array.from({ length: 10 }, () => pool.query("SELECT pg_sleep(0.05) FROM demo_events LIMIT 1")));
    await latenciesDuring(pool, () => sleep(1000));

    const { seconds, latencies } = await latenciesDuring(pool, () => CASES[name](postgres));
    if (name !== IDLE && (await events.countDoomed()) !== 0) throw new Error(`${name} left doomed rows`);
    latencies.sort((a, b) => a - b);
    const at = (share) => latencies[Math.ceil(share * latencies.length) - 1];
    return { seconds, p50: at(0.5), p99: at(0.99), max: at(1) };
  } finally {
    await Promise.all([pool.end(), events.close()]);
  }
}

export async function measure(plan) {
  const postgres = await startPostgres();
  try {
    const samples = await interleave(plan, Object.keys(CASES), [COLUMN], (name) => measureOne(postgres, name));
    const rows = Object.keys(CASES).map((name) => [
      name,
      ...["seconds", "p50", "p99", "max"].map((figure) => spread(samples(name, COLUMN, figure), plain)),
      ratio(samples(name, COLUMN, "p99"), samples(IDLE, COLUMN, "p99")),
    ]);
    const [{ server_version: version }] = await postgres.query("SHOW server_version");
    return {
      table: table(["Beside the client", "Seconds", "p50, ms", "p99, ms", "Slowest, ms", "p99 ÷ idle"], rows),
      servers: [`Postgres ${version.split(" ")[0]}`],
      packages: ["pg"],
    };
  } finally {
    await postgres.stop();
  }
}
