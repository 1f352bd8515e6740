import { once } from "node:events";
import { createServer } from "node:http";
import { startRedis } from "../test/support/redis.js";
import { courseOf, GAUGES, MINUTES, risingGauges } from "./support/flatness.js";
import { withSqliteFile } from "./support/fleet.js";
import { table, whole } from "./support/report.js";
import { inFreshProcesses, isChosen } from "./support/rounds.js";
import { using } from "./support/scenarios.js";

export const ROUNDS = 1;

const BARE = "Bare `fetch`";

/** Refuses one call in twenty, with or without naming a wait, drops one in a hundred, and is slow to answer the rest. */
function misbehave(request, response) {
  const luck = Math.random();
  request.resume();
  if (luck < 0.01) return void response.destroy();
  if (luck < 0.06) return void response.writeHead(429, luck < 0.035 ? { "retry-after": "1" } : {}).end("Slow down");
  if (request.url.startsWith("/regular")) {
    response.setHeader("ratelimit", `limit=100, remaining=${Math.floor(luck * 100)}, reset=1`);
  }
  setTimeout(() => response.write("x".repeat(2000)), Math.random() * 40);
  setTimeout(() => response.end(), 40 + Math.random() * 40);
}

async function startUpstream() {
  const server = createServer(misbehave).listen(0, "127.0.0.1");
  await once(server, "listening");
  return { url: `http://127.0.0.1:${server.address().port}`, stop: () => server.close().closeAllConnections() };
}

function rowOf(name, { samples, counts }) {
  const rising = risingGauges(samples);
  // Bare fetch is there to compare with, and is not on trial.
  if (rising.length > 0 && name !== BARE) {
    console.error(`Not flat on ${name}: ${rising.join(", ")}`);
    process.exitCode = 1;
  }
  return [
    name,
    ...[counts.calls, counts.keys, counts.throttled, counts.aborted].map(whole),
    ...GAUGES.map(
      (gauge) =>
        courseOf(samples, gauge)
          ?.map((value) => gauge.format(value))
          .join(" → ") ?? "–",
    ),
    rising.join(", ") || "none",
  ];
}

/** Side by side, since the load is light and nothing is timed. */
async function soak(stores, url, only) {
  const names = Object.keys(stores).filter((name) => isChosen(name, only));
  const results = await inFreshProcesses(
    "soak.js",
    ...names.map((name) => ({ ...stores[name], url, minutes: MINUTES })),
  );
  return names.map((name, index) => rowOf(name, results[index]));
}

export async function measure({ only }) {
  const rows = await using(startUpstream(), (upstream) =>
    using(startRedis(), (redis) =>
      withSqliteFile((file) => {
        const stores = { Memory: { store: "memory" }, SQLite: { store: file }, Redis: { store: redis.url } };
        return soak({ ...stores, [BARE]: { store: "memory", isBare: true } }, upstream.url, only);
      }),
    ),
  );
  const header = ["Store", "Calls", "Keys", "429s", "Aborts", ...GAUGES.map(({ title }) => title), "Rising"];
  return { table: table(header, rows) };
}
