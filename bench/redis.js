import { startRedis } from "../test/support/redis.js";
import { redisVersion } from "./support/redis-gauges.js";
import { best, plain, ratio, spread, table } from "./support/report.js";
import { inFreshProcesses, interleave } from "./support/rounds.js";
import { using } from "./support/scenarios.js";

export const ROUNDS = 3;

const FLEXIBLE = ["rate-limiter-flexible", "rate-limiter-flexible, auto-pipelined"];
const BARE = "An empty script";
const LIMITERS = ["Headgate", "Bottleneck", ...FLEXIBLE, BARE];
const LOADS = {
  "1 caller": { callers: 1 },
  "256 callers": { callers: 256 },
  "256 keys": { callers: 256, perKey: true, only: ["Headgate", ...FLEXIBLE] },
};
const PER_CALL = { column: "256 callers", format: plain, pick: Math.min };
const FIGURES = [
  { title: "1 caller, per s", column: "1 caller", figure: "perSecond" },
  { title: "256 callers, per s", column: "256 callers", figure: "perSecond" },
  { title: "256 callers: Redis CPU per call, µs", figure: "cpu", ...PER_CALL },
  { title: "256 callers: commands per call", figure: "commands", ...PER_CALL },
  { title: "256 callers, a key each, per s", column: "256 keys", figure: "perSecond" },
];

function measureOne(limiter, column) {
  const { only = LIMITERS, ...load } = LOADS[column];
  if (!only.includes(limiter)) return undefined;
  return using(startRedis(), async ({ url }) => {
    const job = { limiter, isLimiter: limiter !== BARE, store: url, ...load, warmUpMs: 2000, durationMs: 2000 };
    const [{ perSecond, redisMicroseconds, redisCommands }] = await inFreshProcesses("throughput.js", job);
    return { perSecond, cpu: redisMicroseconds, commands: redisCommands };
  });
}

export async function measure(plan) {
  const samples = await interleave(plan, LIMITERS, Object.keys(LOADS), measureOne);
  const rows = LIMITERS.map((limiter) => [
    limiter,
    ...FIGURES.map(({ column, figure, format }) => spread(samples(limiter, column, figure), format)),
  ]);
  const against = (title, peers) => [
    `Headgate ÷ ${title}`,
    ...FIGURES.map(({ column, figure, pick }) => {
      const theirs = peers.map((peer) => samples(peer, column, figure));
      return ratio(samples("Headgate", column, figure), best(theirs, pick));
    }),
  ];
  return {
    table: table(
      ["Limiter", ...FIGURES.map(({ title }) => title)],
      [...rows, against("Bottleneck", ["Bottleneck"]), against("rate-limiter-flexible at its best", FLEXIBLE)],
    ),
    packages: ["ioredis", "bottleneck", "rate-limiter-flexible"],
    servers: [await using(startRedis(), redisVersion)],
  };
}
