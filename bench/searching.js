import { runFleet } from "./support/fleet.js";
import { plain, spread, table } from "./support/report.js";
import { isChosen } from "./support/rounds.js";
import { using } from "./support/scenarios.js";
import { ALONE, between, changing, FOUR, measureGroups, RETRY, refusedShare } from "./support/unknown-limits.js";
import { startNginx } from "./support/upstreams.js";

export const ROUNDS = 3;

const NGINX = {
  title: "nginx, 100/s (429s after 5 s)",
  start: startNginx,
  durationMs: 20_000,
  figures: ({ log }) => ({
    refused: refusedShare(between(log, 5000)),
    used: between(log, 0, 20_000).filter(({ status }) => status === 200).length / 2000,
  }),
};
const CHANGING = changing("Halves, then doubles: a window of 100 a second", 100, 1000, "none");

const GROUPS = [
  [ALONE, FOUR].map((client) => [NGINX, client]),
  [[NGINX, RETRY]],
  [ALONE, FOUR].map((client) => [CHANGING, client]),
];

const UNLIMITED = [
  ALONE,
  { ...RETRY, name: "No limiter, one process" },
  FOUR,
  { ...RETRY, name: "No limiter, four processes", workers: 4 },
];

/** How long a fixed number of calls takes on an upstream that has no limit and answers in 50 ms. */
function timeUnlimited({ name, ...client }) {
  return using(startNginx({ limit: 1e6, burst: 1e6, replyMs: [50, 50] }), async (upstream) => {
    const [callers, calls] = [16, 640].map((count) => count / client.workers);
    const { log } = await runFleet(upstream, { ...client, callers, calls });
    return (log.at(-1).at - log[0].at) / 1000;
  });
}

export async function measure({ rounds, only }) {
  const limited = await measureGroups(GROUPS, { rounds, only });
  const rows = [];
  for (const client of UNLIMITED) {
    if (!isChosen(`no limit, ${client.name}`, only)) continue;
    const seconds = [];
    for (let round = 0; round < rounds; round++) seconds.push(await timeUnlimited(client));
    rows.push([client.name, spread(seconds, plain)]);
  }
  const unlimited = rows.length > 0 ? table(["No limit: 640 calls of 50 ms, 16 at a time", "Seconds"], rows) : "";
  return { table: `${limited}\n\n${unlimited}`, packages: ["express-rate-limit"] };
}
