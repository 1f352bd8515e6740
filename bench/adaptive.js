import { runFleet } from "./support/fleet.js";
import { best, median, percent, ratio, spread, table, whole } from "./support/report.js";
import { interleave } from "./support/rounds.js";
import { using } from "./support/scenarios.js";
import { startShifting } from "./support/shifting.js";

export const ROUNDS = 1;

/** The search counts against an adaptive limit. A fixed one has none, so a short run does, less its cold start. */
const SEARCHING = { skippedMs: 0, countedMs: 20_000 };
const STEADY = { skippedMs: 1500, countedMs: 4000 };
const SERVER = { slots: 16, workMs: 60, drag: 0.01, timeoutMs: 500 };
const ADAPTIVE = { min: 1, max: 200 };
const FIXED = Object.fromEntries(
  [8, 16, 18, 20, 24, 48, 200].map((limit) => [`Fixed at ${limit}`, { limit, workers: 1 }]),
);
const SETTINGS = {
  ...FIXED,
  "1 to 200, one process": { limit: ADAPTIVE, workers: 1 },
  "1 to 200, four on SQLite": { limit: ADAPTIVE, workers: 4 },
};
const COLUMN = "struggling server";

/** Latency is the server's, so it leaves out the wait at the gate. */
async function measureOne({ limit, workers }) {
  const { skippedMs, countedMs } = limit === ADAPTIVE ? SEARCHING : STEADY;
  const durationMs = skippedMs + countedMs;
  const job = { workers, callers: 200 / workers, durationMs, limits: [{ concurrency: { limit } }] };
  const { log, startedAt } = await using(startShifting("struggling", SERVER), (upstream) =>
    runFleet(upstream, workers === 1 ? { ...job, store: "memory" } : job),
  );
  const ended = log.filter(({ at, ms }) => at + ms >= startedAt + skippedMs && at + ms < startedAt + durationMs);
  const good = ended.filter(({ status }) => status === 200);
  return {
    goodput: (good.length * 1000) / countedMs,
    latency: good.reduce((sum, { ms }) => sum + ms, 0) / Math.max(1, good.length),
    failed: 1 - good.length / ended.length,
  };
}

export async function measure(plan) {
  const taken = await interleave(plan, Object.keys(SETTINGS), [COLUMN], (setting) => measureOne(SETTINGS[setting]));
  const samples = (setting, figure) => taken(setting, COLUMN, figure);
  const most = median(best(Object.keys(FIXED).map((setting) => samples(setting, "goodput"))));
  const bestFixed = Object.keys(FIXED).find((setting) => median(samples(setting, "goodput")) === most);
  const rows = Object.keys(SETTINGS).map((setting) => [
    setting,
    ...["goodput", "latency"].flatMap((figure) => [
      spread(samples(setting, figure), whole),
      ratio(samples(setting, figure), samples(bestFixed, figure)),
    ]),
    spread(samples(setting, "failed"), percent),
  ]);
  return {
    table: table(
      ["Concurrency", "Successes per s", "÷ best fixed", "Mean latency, ms", "÷ best fixed", "Failed"],
      rows,
    ),
  };
}
