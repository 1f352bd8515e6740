import { HEADERS, OVERSTATED, simulate } from "./matrix/simulation.js";
import { seededRandom } from "./matrix/virtual-clock.js";
import { median, percent, table } from "./support/report.js";

export const ROUNDS = 1;

const rate = (limit, perMs, share = 1) => ({ limit, perMs, share });
/** A cell takes as long as it has calls, so the fast rates run on a seeded `share` of their cells. */
const RATES = [
  rate(3, 1000),
  rate(20, 1000, 0.5),
  rate(100, 1000, 0.15),
  rate(180, 60_000, 0.5),
  rate(600, 60_000, 0.15),
];
const MIDDLE_RATES = [rate(25, 5000), rate(100, 10_000), rate(150, 30_000)];
const AXES = {
  enforcement: ["log", "fixed", "bucket", "sliced"],
  replyMs: [
    [0, 10],
    [300, 900],
    [2000, 9000],
  ],
  says: ["nothing", "Retry-After", "quota headers"],
};
const PARTIAL_HEADERS = {
  enforcement: [...AXES.enforcement, "counter"],
  says: Object.keys(HEADERS).filter((says) => !AXES.says.includes(says)),
};
const MIDDLE_WINDOWS = {
  share: 0.5,
  rates: MIDDLE_RATES,
  axes: { enforcement: ["log", "fixed", "counter"], says: [...AXES.says, "a reset in epoch seconds"] },
};
const TWO_LIMITS = {
  rates: [
    { ...rate(100, 60_000), alsoPerSecond: 10 },
    { ...rate(300, 60_000, 0.3), alsoPerSecond: 10 },
  ],
  axes: { enforcement: ["log", "fixed", "bucket", "counter"] },
};
const LONG_WAITS = { says: Object.keys(OVERSTATED) };
export const DISTANT = { transitMs: [120, 150] };
const SLOW_REFUSALS = { refusesSlowly: true };
const LATE_RANDOM = { randomShare: [0.05, 0.2], randomFromMs: [45_000, 90_000] };
const USUAL_REPLIES = { replyMs: [[300, 900]] };
const TOLD = { used: 0.93, refused: 0.015 };
const UNTOLD = { used: 0.85, refused: 0.03 };

/** Each row of the summary: what its cells share, and the figures that each should reach. */
export const GROUPS = [
  { title: "The published limit", given: {}, target: TOLD },
  {
    title: "The same, with 300 ms of jitter",
    given: { transitMs: [15, 315] },
    target: { used: 0, refused: 0.015 },
    share: 0.5,
  },
  { title: "Twice the limit", given: { told: 2 }, target: UNTOLD },
  { title: "Nothing", given: { told: 0 }, target: UNTOLD },
  { title: "The published limit; 5% refused at random", given: { randomShare: 0.05 }, target: UNTOLD, share: 0.5 },
  { title: "The published limit; 20% refused at random", given: { randomShare: 0.2 }, target: UNTOLD, share: 0.5 },
  { title: "The published limit; partial headers", given: {}, target: TOLD, share: 0.3, axes: PARTIAL_HEADERS },
  { title: "Nothing; partial headers", given: { told: 0 }, target: UNTOLD, share: 0.3, axes: PARTIAL_HEADERS },
  { title: "The published limit; overstated waits", given: {}, target: TOLD, share: 0.3, axes: LONG_WAITS },
  { title: "Nothing; overstated waits", given: { told: 0 }, target: UNTOLD, share: 0.3, axes: LONG_WAITS },
  { title: "The published limit; windows of 5–30 s", given: {}, target: TOLD, ...MIDDLE_WINDOWS },
  { title: "Nothing; windows of 5–30 s", given: { told: 0 }, target: UNTOLD, ...MIDDLE_WINDOWS },
  { title: "Twice the limit; 10% refused at random", given: { told: 2, randomShare: 0.1 }, target: UNTOLD, share: 0.4 },
  { title: "Nothing; 10% refused at random", given: { told: 0, randomShare: 0.1 }, target: UNTOLD, share: 0.4 },
  { title: "The published limit; 16 workers", given: { workers: 16 }, target: TOLD, share: 0.4 },
  { title: "The published limit; a distant upstream", given: DISTANT, target: TOLD, share: 0.4 },
  { title: "Nothing; a distant upstream", given: { ...DISTANT, told: 0 }, target: UNTOLD, share: 0.4 },
  { title: "The published limit; slow refusals", given: SLOW_REFUSALS, target: TOLD, axes: USUAL_REPLIES },
  { title: "Nothing; slow refusals", given: { ...SLOW_REFUSALS, told: 0 }, target: UNTOLD, axes: USUAL_REPLIES },
  { title: "The published limit; new connections", given: { opensConnections: true }, target: TOLD, share: 0.6 },
  { title: "The published limit; random refusals later", given: {}, target: UNTOLD, share: 0.15, axes: LATE_RANDOM },
  { title: "The published limit; calls have a key", given: { key: "model" }, target: TOLD, share: 0.5 },
  { title: "Nothing; calls have a key", given: { key: "model", told: 0 }, target: UNTOLD, share: 0.4 },
  {
    title: "The published limit; a key, and 10% refused at random",
    given: { key: "model", randomShare: 0.1 },
    target: UNTOLD,
    share: 0.5,
  },
  { title: "Ten times the limit", given: { told: 10 }, target: UNTOLD, share: 0.4 },
  { title: "Two published limits", given: {}, target: TOLD, ...TWO_LIMITS },
  {
    title: "The published limit; 16 workers and new connections",
    given: { workers: 16, opensConnections: true },
    target: TOLD,
    share: 0.6,
  },
  { title: "The published limit; 60 ms of jitter", given: { transitMs: [20, 80] }, target: TOLD, share: 0.6 },
];

/** The README's rows. */
export const HEADLINES = {
  "A strict log, 40/s": { enforcement: "log", limit: 40, perMs: 1000 },
  "A fixed window, 40/s": { enforcement: "fixed", limit: 40, perMs: 1000 },
  "20/s, in a bucket of 4": { enforcement: "bucket", limit: 20, perMs: 1000, burst: 4 },
  "600/min, enforced as 10 a second": { enforcement: "sliced", limit: 600, perMs: 60_000, slices: 60 },
  "180/min, enforced as 30 per 10 s; replies take 2–9 s": {
    enforcement: "sliced",
    limit: 180,
    perMs: 60_000,
    replyMs: [2000, 9000],
  },
  "40/s, and 5% refused at random": { enforcement: "log", limit: 40, perMs: 1000, randomShare: 0.05 },
  "40/s, and 20% refused at random": { enforcement: "log", limit: 40, perMs: 1000, randomShare: 0.2 },
};

function cellsOf({ given, share = 1, rates = RATES, axes }, random) {
  let cells = rates;
  for (const [axis, values] of Object.entries({ ...AXES, ...axes }))
    cells = cells.flatMap((cell) => values.map((value) => ({ ...cell, [axis]: value })));
  return cells
    .filter((cell) => (cell.enforcement !== "sliced" || cell.perMs > 1000) && random() < cell.share * share)
    .map((cell) => ({ ...cell, ...given, seed: Math.floor(random() * 2 ** 31) }));
}

async function run(cell, client) {
  const { used, refused, settled, lost } = await simulate({ ...cell, client });
  return { cell, used, refused, settled: settled.refused, lost };
}

const meets =
  (target) =>
  ({ used, refused }) =>
    used >= target.used && refused <= target.refused;

function summarize({ title, target }, client, results) {
  const column = (name) => results.map((result) => result[name]);
  return [
    title,
    client,
    `${results.filter(meets(target)).length} of ${results.length}`,
    `${percent(median(column("used")))}, ${percent(Math.min(...column("used")))}`,
    `${percent(median(column("refused")))}, ${percent(Math.max(...column("refused")))}`,
    percent(median(column("settled"))),
    String(column("lost").reduce((sum, lost) => sum + lost, 0)),
  ];
}

export async function measure({ only = "" }) {
  const [headlines, summary] = [[], []];
  for (const [title, cell] of Object.entries(HEADLINES).filter(([title]) => title.includes(only))) {
    const results = [await run(cell, "Headgate"), await run(cell, "Bottleneck")];
    headlines.push([
      title,
      ...results.map(({ used, refused, lost }) => `${percent(used)}, ${percent(refused)}, ${lost}`),
    ]);
  }
  for (const [index, group] of GROUPS.entries()) {
    if (!group.title.includes(only)) continue;
    const cells = cellsOf(group, seededRandom(index + 1));
    // Bottleneck has no way to find a limit that it is not told.
    for (const client of group.given.told === 0 ? ["Headgate"] : ["Headgate", "Bottleneck"]) {
      const results = [];
      for (const cell of cells) results.push(await run(cell, client));
      summary.push(summarize(group, client, results));
      if (client !== "Headgate") continue;
      for (const { cell, used, refused } of results.filter((result) => !meets(group.target)(result)))
        console.log(`Missed: ${percent(used)} used, ${percent(refused)} refused, in ${JSON.stringify(cell)}`);
    }
  }
  const header = [
    "Told",
    "Limiter",
    "Cells on target",
    "Used: median, least",
    "429s: median, most",
    "429s once settled",
    "Lost",
  ];
  return {
    table: `${table(["Upstream", "Headgate", "Bottleneck"], headlines)}\n\n${table(header, summary)}`,
    packages: ["bottleneck"],
  };
}
