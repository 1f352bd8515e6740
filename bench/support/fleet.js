import { mkdtemp, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { judge } from "./judge.js";
import { runWorkers } from "./processes.js";

/**
 * Has worker processes call an upstream as fast as their client lets them, and judges the run by the upstream's log.
 *
 * - `callers` is each worker's number of loops, or a list with one number per worker.
 * - A run lasts `durationMs`, or until each worker has made `calls`.
 * - `client` is the URL of a module whose default export turns the remaining options into a fetch. The default is
 *   Headgate (see headgate-client.js), on a fresh SQLite file unless `store` says otherwise.
 *
 * Resolves with what `judge` gives, the `log`, `startedAt`, and `statuses`: each worker's replies, counted by status.
 */
export function runFleet(upstream, { workers = 4, callers = 64, signal, client, ...options }) {
  return withSqliteFile(async (store) => {
    const jobs = (Array.isArray(callers) ? callers : Array(workers).fill(callers)).map((loops, index, all) => ({
      store,
      ...options,
      client: String(client ?? new URL("headgate-client.js", import.meta.url)),
      url: `${upstream.url}?worker=${index}`,
      callers: loops,
      workers: all.length,
    }));
    const results = await runWorkers(new URL("fleet-worker.js", import.meta.url), jobs, { signal, env: upstream.env });
    const log = await upstream.log();
    const ends = results.map((result) => result.endedAt);
    const endedAt = options.calls ? Math.max(...ends) : Math.min(...ends);
    const startedAt = Math.min(...results.map((result) => result.startedAt));
    return { ...judge(log, upstream, endedAt), log, startedAt, statuses: results.map((result) => result.statuses) };
  });
}

/** Lends `work` the path of a file that does not exist yet, and removes it afterwards. */
export async function withSqliteFile(work) {
  const directory = await mkdtemp(join(tmpdir(), "headgate-fleet-"));
  try {
    return await work(join(directory, "quota.db"));
  } finally {
    await rm(directory, { recursive: true, force: true });
  }
}
