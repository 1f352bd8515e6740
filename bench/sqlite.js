import { withSqliteFile } from "./support/fleet.js";
import { ratio, spread, table, whole } from "./support/report.js";
import { inFreshProcesses, interleave } from "./support/rounds.js";

export const ROUNDS = 3;

const BARE = "Bare one-row transactions";
const ROWS = {
  "Headgate, 64 callers each": { limiter: "Headgate", callers: 64 },
  "Headgate, 1 caller each": { limiter: "Headgate", callers: 1 },
  "rate-limiter-flexible, 64 callers each": { limiter: "rate-limiter-flexible", callers: 64 },
  [BARE]: { limiter: BARE, callers: 1 },
};
const COLUMN = "four processes";

function measureOne(row) {
  return withSqliteFile(async (store) => {
    const job = { ...ROWS[row], isLimiter: row !== BARE, store, warmUpMs: 700, durationMs: 1500 };
    const workers = await inFreshProcesses("throughput.js", job, job, job, job);
    const calls = workers.reduce((sum, worker) => sum + worker.calls, 0);
    const perSecond = calls / Math.max(...workers.map(({ seconds }) => seconds));
    // The others never yield to the event loop here: each run is one long stall.
    if (job.limiter !== "Headgate") return { perSecond };
    return { perSecond, stallMs: Math.max(...workers.map(({ stallMs }) => stallMs)) };
  });
}

export async function measure(plan) {
  const samples = await interleave(plan, Object.keys(ROWS), [COLUMN], measureOne);
  const rows = Object.keys(ROWS).map((row) => [
    row,
    spread(samples(row, COLUMN, "perSecond")),
    ratio(samples(row, COLUMN, "perSecond"), samples(BARE, COLUMN, "perSecond")),
    spread(samples(row, COLUMN, "stallMs"), whole),
  ]);
  return {
    table: table(["Four processes, one file", "Per s", "÷ bare transactions", "Longest event-loop stall, ms"], rows),
    packages: ["better-sqlite3", "rate-limiter-flexible"],
  };
}
