import { startRedis } from "../test/support/redis.js";
import { drawChart } from "./support/chart.js";
import { runFleet } from "./support/fleet.js";
import { PEER_PACKAGES } from "./support/limiters.js";
import { PEER_CLIENTS } from "./support/peer-client.js";
import { median, percent, spread, table, whole } from "./support/report.js";
import { interleave } from "./support/rounds.js";
import { SCENARIOS, using } from "./support/scenarios.js";

export const ROUNDS = 3;

const HEADGATE = "Headgate, Redis";
const LIMITERS = [HEADGATE, ...Object.keys(PEER_CLIENTS)];
const UPSTREAMS = Object.keys(SCENARIOS);
/** The peers are not told nginx's burst. These are not either. */
const WITHOUT_BURST = {
  "Headgate, Redis, `burst: 2`": [{ tokenBucket: { limit: 100, per: "1s", burst: 2 } }],
  "Headgate, Redis, `leakyBucket`": [{ leakyBucket: { limit: 100, per: "1s" } }],
  'Headgate, Redis, `"100/s"`': ["100/s"],
};
const DURATION_MS = 4500;
const CAPTION = {
  title: "Four workers on one quota: how much of it they use, and the 429s they draw",
  subtitle: `Each limiter (a row) is told the published limit of each server (a column), with no margin unless named. 429s are counted over ${DURATION_MS / 1000} s.`,
  notes: [
    "Redis: the workers share one limiter. A quarter each: they share nothing, and each is given a quarter of the limit.",
    "Strict log: a server that counts the calls of the last second exactly. Quota used is a measured rate, so it can read just over 100%.",
  ],
};
const client = new URL("support/peer-client.js", import.meta.url);

const appliesTo = (scenario) => (limiter) => scenario.startsWith("nginx") || !(limiter in WITHOUT_BURST);

function measureOne(limiter, scenario) {
  if (!appliesTo(scenario)(limiter)) return undefined;
  const { start } = SCENARIOS[scenario];
  const limits = limiter === HEADGATE ? SCENARIOS[scenario].limits : WITHOUT_BURST[limiter];
  return using(startRedis(), (redis) =>
    using(start(), async (upstream) => {
      const { limit, perMs } = upstream;
      const setUp = limits ? { limits } : { client, peer: limiter, limit, perMs };
      const { refused, used } = await runFleet(upstream, { ...setUp, store: redis.url, durationMs: DURATION_MS });
      return { refused, used };
    }),
  );
}

export async function measure(plan) {
  const all = LIMITERS.toSpliced(1, 0, ...Object.keys(WITHOUT_BURST));
  const samples = await interleave(plan, all, UPSTREAMS, measureOne);
  const rows = UPSTREAMS.flatMap((upstream) =>
    all
      .filter(appliesTo(upstream))
      .map((limiter) => [
        limiter,
        upstream,
        spread(samples(limiter, upstream, "refused"), whole),
        spread(samples(limiter, upstream, "used"), percent),
      ]),
  );
  return {
    table: table(["Limiter", "Upstream", "429s", "Quota used"], rows),
    chart: drawChart(CAPTION, LIMITERS, UPSTREAMS, (limiter, upstream) => ({
      used: median(samples(limiter, upstream, "used")),
      refused: median(samples(limiter, upstream, "refused")),
    })),
    packages: [...PEER_PACKAGES, "express-rate-limit"],
  };
}
