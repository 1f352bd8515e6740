// A request that waits for a new connection reaches the upstream late, so its window must end later too.
// Slow: opens connections through a proxy that delays them.
import { readFileSync } from "node:fs";
import { createGate, throttledFetch } from "headgate";
import { throttle } from "headgate/undici";
import { Agent, request } from "undici";
import { expect, test } from "vitest";
import { scratchFolder, startGateway, startUpstream } from "../../gateway/support.js";
import { startDistantTls, writeCertificate } from "../../support/distant-tls.js";
import { describeStores } from "../../support/stores.js";

const ONE_WAY_MS = 400;
/** A first call is answered after six legs. Counted from its start, its window would end after 61.2 s. */
const SOONEST_END_MS = 60_000 + 6 * ONE_WAY_MS - 100;

async function startDistantUpstream(context) {
  const certificate = writeCertificate(scratchFolder(context));
  const front = await startDistantTls((await startUpstream(context)).port, certificate, ONE_WAY_MS);
  const agent = new Agent({ connect: { ca: readFileSync(certificate.cert) } });
  context.onTestFinished(() => agent.destroy().then(() => void front.close()));
  return { url: `https://127.0.0.1:${front.address().port}/`, agent, cert: certificate.cert };
}

async function windowEndMs(gate, call) {
  const startedAt = performance.now();
  await call();
  const { limits } = await gate.stats();
  return performance.now() - startedAt + limits[0].resetMs;
}

describeStores("a fetch on a new connection", (site) => {
  test("is counted from when it could leave", async (context) => {
    const { url, agent } = await startDistantUpstream(context);
    const gate = site.fleet({ limits: ["1/min"] })();
    const endMs = await windowEndMs(gate, () => throttledFetch({ gate })(url, { dispatcher: agent }));
    expect(endMs).toBeGreaterThan(SOONEST_END_MS);
    expect((await gate.stats()).limits[0].remaining).toBe(0);
  });
});

test.concurrent.for([
  [
    "a fetch with a body",
    (gate, url, dispatcher) => throttledFetch({ gate })(url, { dispatcher, method: "POST", body: "{}" }),
  ],
  ["the interceptor", (gate, url, agent) => request(url, { dispatcher: agent.compose(throttle({ gate })) })],
])("%s is counted from when it could leave, and only once", async ([, send], context) => {
  const { url, agent } = await startDistantUpstream(context);
  const gate = createGate({ limits: ["5/min"] });
  expect(await windowEndMs(gate, () => send(gate, url, agent))).toBeGreaterThan(SOONEST_END_MS);
  expect((await gate.stats()).limits[0].remaining).toBe(4);
});

test.concurrent("the gateway counts a call from when it could leave", async (context) => {
  const { url, cert } = await startDistantUpstream(context);
  const gateway = await startGateway(context, [url, "--limit", "1/min"], { env: { NODE_EXTRA_CA_CERTS: cert } });
  const startedAt = performance.now();
  await gateway.send("/");
  const { status, headers } = await gateway.send("/", { headers: { "headgate-max-wait": "0s" } });
  expect(status).toBe(429);
  expect(performance.now() - startedAt + 1000 * headers["retry-after"]).toBeGreaterThan(SOONEST_END_MS);
});
