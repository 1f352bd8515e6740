import { mkdtemp, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { writeCertificate } from "../../test/support/distant-tls.js";
import { startProcess } from "./processes.js";

/**
 * Rate-limited servers on loopback, each in its own process. All take `replyMs: [least, most]` to answer slowly,
 * and resolve with `{ url, limit, perMs, log, stop }`. `log()` gives `{ at, status, worker }` for every call that the
 * server judged, in order of arrival: `at` is epoch ms, and `worker` is the URL's `?worker=`.
 * Given a `backendPort`, nginx and the strict log pass the calls that they accept on to that server.
 */

/** nginx's `limit_req` with `nodelay`. It sends no quota headers and no Retry-After. */
export function startNginx({ limit = 100, burst = 10, replyMs, backendPort } = {}) {
  return start("nginx", { limit, perMs: 1000, burst, replyMs, backendPort });
}

/** Accepts `limit` calls in any span of `perMs`, judging each after a random delay of up to `jitterMs`. */
export function startStrictLog({ limit = 50, perMs = 1000, jitterMs = 40, replyMs, backendPort } = {}) {
  return start("strictLog", { limit, perMs, jitterMs, replyMs, backendPort });
}

/** express-rate-limit. `headers` is "none", "legacy", "draft-6", "draft-7" or "draft-8". */
export function startExpress({ limit = 50, perMs = 1000, headers = "none", replyMs } = {}) {
  return start("express", { limit, perMs, headers, replyMs });
}

/** The same upstream behind TLS, `oneWayMs` away. A worker needs the result's `env` to trust it. */
export async function atDistance(starting, oneWayMs) {
  const [upstream, folder] = await Promise.all([starting, mkdtemp(join(tmpdir(), "headgate-tls-"))]);
  const certificate = writeCertificate(folder);
  const front = await start("distantTls", { port: new URL(upstream.url).port, certificate, oneWayMs });
  return {
    ...upstream,
    url: front.url.replace("http:", "https:"),
    env: { NODE_EXTRA_CA_CERTS: certificate.cert },
    stop: () => Promise.all([front.stop(), upstream.stop(), rm(folder, { recursive: true })]),
  };
}

async function start(kind, options) {
  const server = startProcess(new URL("upstream-process.js", import.meta.url));
  const port = await server.ask(kind, options);
  return {
    url: `http://127.0.0.1:${port}/`,
    limit: options.limit,
    perMs: options.perMs,
    log: () => server.ask("log"),
    stop: () => server.stop(),
  };
}
