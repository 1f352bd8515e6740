import { PEER_PACKAGES, PEERS } from "./support/limiters.js";
import { best, compact, ratio, spread, table, whole } from "./support/report.js";
import { inFreshProcesses, interleave } from "./support/rounds.js";

export const ROUNDS = 5;

const OURS = ["Headgate", "Headgate, with `wrap`"];
const QUEUES = [...OURS, ...PEERS];
const LIMITERS = [...QUEUES, "Only a clock and an ending"];

// Bottleneck takes milliseconds a call, so it gets fewer.
const COLUMNS = {
  "One at a time, per s": { workload: "oneAtATime", calls: 500_000, Bottleneck: { calls: 100 } },
  "100,000 at once, per s": { workload: "atOnce", calls: 100_000, Bottleneck: { calls: 300 } },
  "Bytes per waiting call": {
    workload: "heap",
    calls: 100_000,
    settleMs: 100,
    only: QUEUES,
    Bottleneck: { calls: 1000, settleMs: 2000 },
  },
  "Aborting 100,000, per s": { workload: "abort", calls: 100_000, only: ["Headgate", "p-queue"] },
};

export async function measure(plan) {
  const columns = Object.keys(COLUMNS);
  const samples = await interleave(plan, LIMITERS, columns, async (limiter, column) => {
    const { only = LIMITERS, ...job } = COLUMNS[column];
    if (only.includes(limiter)) return (await inFreshProcesses("memory.js", { ...job, ...job[limiter], limiter }))[0];
  });
  const isBytes = (column) => COLUMNS[column].workload === "heap";
  const rows = LIMITERS.map((limiter) => [
    limiter,
    ...columns.map((column) => spread(samples(limiter, column, "value"), isBytes(column) ? whole : compact)),
  ]);
  const ratios = OURS.map((ours) => [
    `${ours} ÷ the best peer`,
    ...columns.map((column) => {
      const peers = PEERS.map((peer) => samples(peer, column, "value"));
      return ratio(samples(ours, column, "value"), best(peers, isBytes(column) ? Math.min : Math.max));
    }),
  ]);
  return {
    table: table(["Limiter", ...columns], [...rows, ...ratios]),
    packages: PEER_PACKAGES,
  };
}
