import { setTimeout as sleep } from "node:timers/promises";
import { startRedis } from "../test/support/redis.js";
import { judgeContention, LIMITS, machineNow } from "./support/contention.js";
import { connectRedis } from "./support/limiters.js";
import { startProcess } from "./support/processes.js";
import { readRedis, redisVersion } from "./support/redis-gauges.js";
import { percent, plain, spread, table, whole } from "./support/report.js";
import { inFreshProcesses, interleave } from "./support/rounds.js";
import { using } from "./support/scenarios.js";

export const ROUNDS = 1;

const BRIEF = { warmUpMs: 3000, durationMs: 6000 };
// Each of 1,000 workers gets a call every two seconds.
const LONG = { warmUpMs: 4000, durationMs: 20_000 };
const FLEETS = {
  "4 on Redis": { workers: 4, processes: 4, ...BRIEF },
  "16 on Redis": { workers: 16, processes: 16, ...BRIEF },
  "64 on Redis": { workers: 64, processes: 64, ...BRIEF },
  "1,000 on Redis": { workers: 1000, processes: 4, ...LONG },
  "4 simulated": { workers: 4, ...LONG },
  "16 simulated": { workers: 16, ...LONG },
  "64 simulated": { workers: 64, ...LONG },
  "1,000 simulated": { workers: 1000, ...LONG },
};
const FIGURES = [
  ["Limit used", "used", percent],
  ["Least share", "least", percent],
  ["Largest share", "most", percent],
  ["Exchanges per call", "exchanges", plain],
  ["Redis commands per call", "commands", plain],
  ["Redis CPU per call, µs", "microseconds", whole],
];

async function runOnRedis(url, limitName, { workers, processes, warmUpMs, durationMs }) {
  const client = await connectRedis(url);
  const script = new URL("workers/contender.js", import.meta.url);
  const children = Array.from({ length: processes }, () => startProcess(script));
  const askAll = (name, argument) => Promise.all(children.map((child) => child.ask(name, argument)));
  const readAfter = async (ms) => {
    await sleep(ms);
    const { exchanges, commands, microseconds } = await readRedis(client);
    return { at: machineNow(), exchanges, commands, microseconds };
  };
  try {
    await askAll("ready");
    await askAll("start", { url, limitName, workers: workers / processes });
    const readings = [await readAfter(warmUpMs), await readAfter(durationMs)];
    return judgeContention(limitName, (await askAll("logs")).flat(), ...readings);
  } finally {
    client.disconnect();
    await Promise.all(children.map((child) => child.stop("SIGKILL")));
  }
}

async function measureOne(limitName, fleetName) {
  const fleet = FLEETS[fleetName];
  if (fleet.processes) return using(startRedis(), ({ url }) => runOnRedis(url, limitName, fleet));
  return (await inFreshProcesses("simulated-fleet.js", { ...fleet, limitName }))[0];
}

export async function measure(plan) {
  const [limits, fleets] = [Object.keys(LIMITS), Object.keys(FLEETS)];
  const samples = await interleave(plan, limits, fleets, measureOne);
  const rows = limits.flatMap((limit) =>
    fleets.map((fleet) => [
      limit,
      fleet,
      ...FIGURES.map(([, figure, format]) => spread(samples(limit, fleet, figure), format)),
    ]),
  );
  return {
    table: table(["Limit", "Workers", ...FIGURES.map(([title]) => title)], rows),
    packages: ["ioredis"],
    servers: [await using(startRedis(), redisVersion)],
  };
}
