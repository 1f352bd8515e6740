import { startRedis } from "../test/support/redis.js";
import { runFleet } from "./support/fleet.js";
import { percent, spread, table } from "./support/report.js";
import { interleave } from "./support/rounds.js";
import { using } from "./support/scenarios.js";
import { atDistance, startExpress, startNginx, startStrictLog } from "./support/upstreams.js";

export const ROUNDS = 1;

const DURATION_MS = 15_000;
const replyMs = [300, 900];
const PEER = "Bottleneck, Redis, 5% margin";
const HEADGATE = "Headgate, Redis";
const peerClient = new URL("support/peer-client.js", import.meta.url);

/** Each upstream, the limit that it publishes, and a longer run if it needs one. nginx's burst is the calls that it allows beyond the first. */
const UPSTREAMS = {
  "nginx, 20/s in a bucket of 4": [() => startNginx({ limit: 20, burst: 3, replyMs }), "20/s"],
  "nginx, 600/min in a bucket of 10": [() => startNginx({ limit: 10, burst: 9, replyMs }), "600/min"],
  "Strict log, 40/s, 0–30 ms of jitter": [() => startStrictLog({ limit: 40, jitterMs: 30, replyMs }), "40/s"],
  "express-rate-limit, 40/s, with headers": [() => startExpress({ limit: 40, headers: "draft-7", replyMs }), "40/s"],
  "Strict log, 20/s, TLS 30 ms away; replies take 2–9 s": [
    () => atDistance(startStrictLog({ limit: 20, jitterMs: 10, replyMs: [2000, 9000] }), 30),
    "20/s",
    120_000,
  ],
};

function measureOne(title, limiter) {
  const [start, published, durationMs = DURATION_MS] = UPSTREAMS[title];
  return using(startRedis(), (redis) =>
    using(start(), async (upstream) => {
      const { limit, perMs } = upstream;
      const setUp = limiter === HEADGATE ? { limits: [published] } : { client: peerClient, peer: PEER, limit, perMs };
      const { refused, used } = await runFleet(upstream, { ...setUp, store: redis.url, durationMs });
      return { refused, used };
    }),
  );
}

export async function measure(plan) {
  const samples = await interleave(plan, Object.keys(UPSTREAMS), [HEADGATE, PEER], measureOne);
  const rows = Object.keys(UPSTREAMS).flatMap((title) =>
    [HEADGATE, PEER].map((limiter) => [
      title,
      limiter,
      spread(samples(title, limiter, "refused"), String),
      spread(samples(title, limiter, "used"), percent),
    ]),
  );
  return {
    table: table(["Upstream", "Limiter", "429s", "Quota used"], rows),
    packages: ["bottleneck", "express-rate-limit"],
  };
}
