import { PEER_PACKAGES, PEERS } from "./support/limiters.js";
import { startProcess } from "./support/processes.js";
import { ratio, spread, table } from "./support/report.js";
import { isChosen } from "./support/rounds.js";
import { using } from "./support/scenarios.js";
import { startNginx } from "./support/upstreams.js";

export const ROUNDS = 3;

const BARE = "No limiter";
const LIMITERS = [BARE, "throttledFetch", "throttledFetch, with a concurrency limit", ...PEERS];
const WORKER = new URL("workers/throughput.js", import.meta.url);
const RUN_MS = 200;
/** fetch itself takes some 15,000 calls to reach its steady speed. */
const WARM_UP_TURNS = 13;
const TIMED_TURNS = 12;

/** Each worker's calls per second over all of its turns. */
async function takeTurns(workers, turns) {
  const totals = workers.map((worker) => ({ worker, calls: 0, seconds: 0 }));
  for (let turn = 0; turn < turns; turn++) {
    // Nobody always follows the same one.
    for (const total of turn % 2 === 0 ? totals : totals.toReversed()) {
      // A process that has lain idle starts slowly, which would hide some of what a limiter costs.
      await total.worker.ask("run");
      const { calls, seconds } = await total.worker.ask("run");
      total.calls += calls;
      total.seconds += seconds;
    }
  }
  return totals.map(({ calls, seconds }) => calls / seconds);
}

/** A fresh process for each limiter. They take short turns, since the machine drifts by more than the limiters differ. */
async function measureRound(limiters, url) {
  const workers = limiters.map(() => startProcess(WORKER));
  try {
    const job = { url, store: "memory", callers: 16, warmUpMs: 0, durationMs: RUN_MS };
    await Promise.all(workers.map((worker, index) => worker.ask("prepare", { ...job, limiter: limiters[index] })));
    await takeTurns(workers, WARM_UP_TURNS);
    return await takeTurns(workers, TIMED_TURNS);
  } finally {
    await Promise.all(workers.map((worker) => worker.stop("SIGKILL")));
  }
}

export async function measure({ rounds, only }) {
  const limiters = LIMITERS.filter((name) => name === BARE || isChosen(name, only));
  const rates = new Map(limiters.map((name) => [name, []]));
  // nginx answers in microseconds, so nothing hides what the client spends.
  await using(startNginx({ limit: 1e6, burst: 1e6 }), async ({ url }) => {
    for (let round = 1; round <= rounds; round++) {
      for (const [index, rate] of (await measureRound(limiters, url)).entries()) {
        rates.get(limiters[index]).push(rate);
        console.error(`${round}/${rounds} ${limiters[index]}: perSecond ${Math.round(rate)}`);
      }
    }
  });
  const rows = [...rates].map(([name, samples]) => [name, spread(samples), ratio(samples, rates.get(BARE))]);
  return { table: table(["Limiter", "Fetches per s", "÷ bare `fetch`"], rows), packages: PEER_PACKAGES };
}
