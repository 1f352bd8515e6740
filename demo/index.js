import { randomUUID } from "node:crypto";
import { parseArgs } from "node:util";
import { createGate } from "headgate";
import { runFleet } from "../bench/support/fleet.js";
import { using } from "../bench/support/scenarios.js";
import { startStrictLog } from "../bench/support/upstreams.js";
import { openStore } from "../test/support/open-store.js";
import { printResults, showProgress } from "./display.js";

const USAGE = "Usage: npm run demo -- [redis://host:port] [--seconds N]";
const LIMIT = 50;
const WORKERS = 4;
const CALLERS = 32;

function readArguments() {
  const { values, positionals } = parseArgs({
    allowPositionals: true,
    options: { seconds: { type: "string", default: "8" } },
  });
  const [redisUrl, ...extra] = positionals;
  if (extra.length > 0 || !/^rediss?:\/\//i.test(redisUrl ?? "redis://"))
    throw new Error(`The only argument is a Redis URL, which starts with redis:// or rediss://\n${USAGE}`);
  const seconds = Number(values.seconds);
  if (!(seconds >= 3 && seconds <= 600)) throw new Error(`--seconds must be a number from 3 to 600\n${USAGE}`);
  return { redisUrl, durationMs: seconds * 1000 };
}

async function checkRedis(url, name) {
  const gate = createGate({ name, store: await openStore(url), limits: [`${LIMIT}/s`] });
  await gate.stats().finally(() => gate.close());
}

function runRound(title, options) {
  return using(startStrictLog({ limit: LIMIT }), async (upstream) => {
    const fleet = runFleet(upstream, { workers: WORKERS, callers: CALLERS, ...options });
    await showProgress(title, upstream, { workers: WORKERS, durationMs: options.durationMs, until: fleet });
    return { title, ...(await fleet) };
  });
}

async function demonstrate({ redisUrl, durationMs }, signal) {
  // A name of its own, so that the demo touches nothing else in the reader's Redis.
  const name = `demo-${randomUUID()}`;
  if (redisUrl) await checkRedis(redisUrl, name);
  console.log(`A local API allows ${LIMIT} calls in any second, behind 0–40 ms of network jitter.`);
  console.log(`${WORKERS} worker processes, with ${CALLERS} callers each, want more than that.`);

  const common = { durationMs, signal };
  const client = new URL("../bench/support/retry-client.js", import.meta.url);
  const store = redisUrl && { store: redisUrl };
  printResults([
    await runRound("Without Headgate (obeying Retry-After)", { ...common, client }),
    await runRound(`With Headgate ("${LIMIT}/s", on ${redisUrl ? "Redis" : "SQLite"})`, {
      ...common,
      ...store,
      name,
      limits: [`${LIMIT}/s`],
    }),
  ]);
}

const interruption = new AbortController();
for (const signal of ["SIGINT", "SIGTERM", "SIGHUP"]) process.on(signal, () => interruption.abort());
// The reader of a pipe has left.
process.stdout.on("error", () => interruption.abort());

try {
  await demonstrate(readArguments(), interruption.signal);
} catch (error) {
  console.error(interruption.signal.aborted ? "\nStopped." : error.message);
  process.exitCode = interruption.signal.aborted ? 130 : 1;
}
