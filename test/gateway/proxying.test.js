import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { createServer as createSecureServer } from "node:https";
import { createServer as createTcpServer } from "node:net";
import { text } from "node:stream/consumers";
import { fileURLToPath } from "node:url";
import { gzipSync } from "node:zlib";
import { describe, expect, test } from "vitest";
import { writeCertificate } from "../support/distant-tls.js";
import { freePort } from "../support/redis.js";
import { holding, ONE_SLOT, scratchFolder, startGateway, startPair, startUpstream, until } from "./support.js";

/** A gateway before an upstream that writes its own bytes, which Node's server would refuse or change. */
async function startRawPair(context, handle) {
  const server = createTcpServer((socket) => {
    context.onTestFinished(() => socket.destroy());
    socket.on("error", () => {}).once("data", (head) => handle(socket.pause(), String(head).split(" ")[1].slice(1)));
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  context.onTestFinished(() => server.close());
  return startGateway(context, [`http://127.0.0.1:${server.address().port}`, "--limit", "1000/s"]);
}

describe("what passes through", () => {
  test("a header's bytes beyond ASCII, whether the body comes with the head or later", async (context) => {
    const value = 'attachment; filename="résumé 日本.pdf"';
    const head = `HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 2\r\nContent-Disposition: ${value}\r\n\r\n`;
    const gateway = await startRawPair(context, (socket, path) => socket.write(path === "whole" ? `${head}ok` : head));
    for (const path of ["/whole", "/later"]) {
      const { statusCode, headers } = (await gateway.open(path)).on("error", () => {});
      expect([statusCode, headers["content-length"]]).toEqual([200, "2"]);
      expect(Buffer.from(headers["content-disposition"], "latin1").toString()).toBe(value);
    }
  });

  test("bytes, compressed or not, and the target as it was written", async (context) => {
    const [sent, returned] = [randomBytes(3e6), gzipSync(randomBytes(3e6))];
    const { gateway, seen, upstream } = await startPair(context, ({ response }) =>
      response.writeHead(201, "Made", { "content-encoding": "gzip", "set-cookie": ["a=1", "b=2"] }).end(returned),
    );
    const target = "/a%2Fb//c{d}?q=%7e+'x'&q=../..";
    const reply = await gateway.send(`/api${target}`, {
      body: sent,
      headers: { "X-Twice": ["1", "2"], "transfer-encoding": "chunked" },
    });
    expect(seen[0].url).toBe(target);
    expect(seen[0].rawHeaders).toEqual([
      ...["Host", `127.0.0.1:${upstream.port}`, "X-Twice", "1", "X-Twice", "2"],
      ...["Content-Length", "3000000", "Connection", "keep-alive"],
    ]);
    expect(seen[0].body.equals(sent)).toBe(true);
    expect(reply.bytes.equals(returned)).toBe(true);
    expect(reply.response).toMatchObject({ statusCode: 201, statusMessage: "Made" });
    expect(reply.headers).toMatchObject({ "content-encoding": "gzip", "set-cookie": ["a=1", "b=2"] });
    expect(reply.headers["headgate-waited-ms"]).toMatch(/^\d+$/);
  });

  test("a stream's head and chunks as they arrive, then its trailers", async (context) => {
    const { gateway, seen } = await startPair(context, ({ response }) => response.flushHeaders());
    const reply = await gateway.open("/api/events");
    const chunks = reply[Symbol.asyncIterator]();
    for (const event of ["one", "two"]) {
      seen[0].response.write(event);
      expect(String((await chunks.next()).value)).toBe(event);
    }
    seen[0].response.addTrailers({ checksum: "abc" });
    seen[0].response.end();
    expect((await chunks.next()).done).toBe(true);
    expect(reply.trailers).toEqual({ checksum: "abc" });
  });

  test("no hop-by-hop header and none of the gateway's own, in either direction", async (context) => {
    const hops = {
      connection: "x-hop",
      "x-hop": "1",
      "proxy-authorization": "a",
      "proxy-authenticate": "b",
      te: "trailers",
    };
    const { gateway, seen } = await startPair(
      context,
      ({ response }) => response.writeHead(200, { ...hops, "x-kept": "1" }).end(),
      {
        headers: { Authorization: "Bearer real" },
      },
    );
    const own = {
      "headgate-key": "k",
      "headgate-cost": "2",
      "headgate-priority": "-1",
      "headgate-max-wait": "5s",
      "headgate-token": "t",
    };
    const reply = await gateway.send("/api/", {
      headers: { ...hops, ...own, upgrade: "h2c", authorization: "Bearer unused" },
    });
    expect(seen[0].headers).toEqual({
      host: expect.any(String),
      authorization: "Bearer real",
      connection: "keep-alive",
    });
    expect(Object.keys(reply.headers).filter((name) => /^(x-|proxy|te$)/.test(name))).toEqual(["x-kept"]);
  });

  test("redirects, and responses with no body", async (context) => {
    const { gateway, seen } = await startPair(context, ({ url, response }) =>
      response.writeHead(Number(url.slice(1)), { location: "/200", "content-length": url === "/200" ? 5 : 0 }).end(),
    );
    expect(await gateway.send("/api/307")).toMatchObject({ status: 307, headers: { location: "/api/200" } });
    expect(await gateway.send("/api/200", { method: "HEAD" })).toMatchObject({
      text: "",
      headers: { "content-length": "5" },
    });
    expect((await gateway.send("/api/204", { method: "POST" })).status).toBe(204);
    expect(seen.map(({ url, headers }) => [url, headers["content-length"]])).toEqual([
      ["/307", undefined],
      ["/200", undefined],
      ["/204", "0"],
    ]);
  });

  test("redirects and links under the upstream's base URL lead back to the gateway", async (context) => {
    const { url, port } = await startUpstream(context, ({ headers: { "x-to": to }, response }) =>
      response.writeHead(302, { Location: to, Link: `<${to}>; rel="next", <${to}>; rel="last"` }).end(),
    );
    const gateway = await startGateway(context, { upstreams: { api: { url: `${url}/v1/` } } });
    const atRoot = await startGateway(context, [`${url}/v1`]);
    const unchanged = [
      `${url}/v10`,
      `${url}/`,
      `https://127.0.0.1:${port}/v1`,
      `${url}0/v1`,
      "/v2/a",
      "next",
      "?page=2",
    ];
    for (const [to, expected, through = gateway, headers] of [
      [`${url}/v1/a%2Fb?page=2&q=$&,{}#end`, `${gateway.url}/api/a%2Fb?page=2&q=$&,{}#end`],
      [`${url}/v1?page=2`, `${gateway.url}/api?page=2`],
      [`//127.0.0.1:${port}/v1/a`, `${gateway.url}/api/a`],
      ["/v1/a", "/api/a"],
      [`${url}/v1/a`, "https://localhost/api/a", gateway, { host: "localhost", "x-forwarded-proto": "https" }],
      [`${url}/v1/a`, `${atRoot.url}/a`, atRoot],
      ["/v1?page=2", "/?page=2", atRoot],
      ["/v1//a", `${atRoot.url}//a`, atRoot],
      ...unchanged.map((same) => [same, same]),
    ]) {
      expect((await through.send("/api/", { headers: { ...headers, "x-to": to } })).headers).toMatchObject({
        location: expected,
        link: `<${expected}>; rel="next", <${expected}>; rel="last"`,
      });
    }
  });

  test("a response that the upstream cuts short is not passed off as whole", async (context) => {
    const { gateway, seen } = await startPair(context, ({ response }) => response.write("half"));
    const reply = await gateway.open("/api/");
    seen[0].response.destroy();
    await expect(text(reply)).rejects.toThrow("aborted");
    expect(await until(() => gateway.log[0])).toMatchObject({ status: 200, error: "HEADGATE_UPSTREAM_UNREACHABLE" });
  });

  test("one upstream is served at the root, over TLS whose certificate is checked", async (context) => {
    const { key, cert } = writeCertificate(scratchFolder(context));
    const create = (handle) => createSecureServer({ key: readFileSync(key), cert: readFileSync(cert) }, handle);
    const { port, seen } = await startUpstream(context, undefined, create);
    const args = [`https://127.0.0.1:${port}/v1/`, "--limit", "2/h"];
    const doubting = await startGateway(context, args);
    expect(await doubting.send("/")).toMatchObject({ status: 502, text: expect.stringContaining("SELF_SIGNED") });
    const gateway = await startGateway(context, args, { env: { NODE_EXTRA_CA_CERTS: cert } });
    const statuses = [];
    for (const path of ["/things?a", "/", "/third"]) statuses.push((await gateway.send(path)).status);
    expect(statuses).toEqual([200, 200, 429]);
    expect(seen.map(({ url }) => url)).toEqual(["/v1/things?a", "/v1/"]);
  });
});

describe("when the upstream says no", () => {
  const refusing =
    (times) =>
    ({ response }, count) =>
      response.writeHead(count > times ? 200 : 429, { "retry-after-ms": "100" }).end(`try ${count}`);

  test("the request is resent with its body", async (context) => {
    const { gateway, seen } = await startPair(context, refusing(2));
    const body = randomBytes(200_000);
    const reply = await gateway.send("/api/", { body });
    expect(reply).toMatchObject({ status: 200, text: "try 3" });
    expect(seen.map((call) => call.body.equals(body))).toEqual([true, true, true]);
    expect(Number(reply.headers["headgate-waited-ms"])).toBeGreaterThanOrEqual(190);
    expect(await gateway.metric("throttled_total")).toBe(2);
    expect(await until(() => gateway.log[0])).toMatchObject({ tries: 3 });
  });

  test("the last refusal goes back, and tells an SDK not to start over", async (context) => {
    const { gateway } = await startPair(context, refusing(9), { retries: 1 });
    const reply = await gateway.send("/api/", { headers: { "x-stainless-retry-count": "0" } });
    expect(reply).toMatchObject({
      status: 429,
      text: "try 2",
      error: undefined,
      headers: { "x-should-retry": "false" },
    });
  });

  test("502 if it cannot be reached, which spends no budget", async (context) => {
    const api = { url: `http://127.0.0.1:${await freePort()}`, limits: [{ budget: { limit: 1, unit: "requests" } }] };
    const gateway = await startGateway(context, { store: "memory", upstreams: { api } });
    for (const _ of [1, 2]) {
      const reply = await gateway.send("/api/");
      expect(reply).toMatchObject({
        status: 502,
        error: "HEADGATE_UPSTREAM_UNREACHABLE",
        text: expect.stringContaining("ECONNREFUSED"),
      });
      expect(reply.headers["x-should-retry"]).toBeUndefined();
    }
  });

  test("a call that it hangs up on may have been billed, so its cost stands", async (context) => {
    const limits = [{ budget: { limit: 1, unit: "requests" } }];
    const { gateway } = await startPair(context, ({ response }) => response.destroy(), { limits }, { store: "memory" });
    expect([(await gateway.send("/api/")).status, (await gateway.send("/api/")).status]).toEqual([502, 402]);
  });

  test("502 for a head that is not valid HTTP, and the gateway goes on", async (context) => {
    const heads = ["200 OK\r\nX-Spaced : 1", "200 OK\r\n: nameless", "099 Low", "200 a\x01b", "200 OK"];
    const gateway = await startRawPair(context, (socket, index) =>
      socket.end(`HTTP/1.1 ${heads[index]}\r\nConnection: close\r\nContent-Length: 0\r\n\r\n`),
    );
    const statuses = [];
    for (const index of heads.keys()) statuses.push((await gateway.send(`/${index}`)).status);
    expect(statuses).toEqual([502, 502, 502, 502, 200]);
  });

  test("an upload that it refuses without reading is given up, so it does not keep the gateway from exiting", async (context) => {
    const gateway = await startRawPair(context, (socket) =>
      socket.write("HTTP/1.1 401 Unauthorized\r\nContent-Length: 2\r\n\r\nno"),
    );
    expect(await gateway.send("/", { body: Buffer.alloc(30e6) })).toMatchObject({ status: 401, text: "no" });
    gateway.child.kill("SIGTERM");
    expect(await gateway.exited).toBe(0);
  });

  test("504 once the timeout has passed", async (context) => {
    const { gateway, seen } = await startPair(context, holding, { timeout: "3s" });
    expect(await gateway.send("/api/hold")).toMatchObject({ status: 504, error: "HEADGATE_UPSTREAM_TIMEOUT" });
    await until(() => seen[0].isCut);
  });

  test("a slow answer outlasts the time that an idle connection is kept", async (context) => {
    const { gateway } = await startPair(context, ({ response }) => setTimeout(() => response.end("late"), 4500));
    expect((await gateway.send("/api/")).text).toBe("late");
  });
});

describe("when the upstream drops a connection that was kept open", () => {
  /** Resets a connection at its second request, as a server does that has just timed it out. */
  function resettingReused() {
    const used = new WeakSet();
    return ({ response, body }) => {
      if (used.has(response.socket)) return response.socket.resetAndDestroy();
      used.add(response.socket);
      response.end(body);
    };
  }

  test.for([
    ["GET", {}, undefined],
    ["PUT", {}, "sent"],
    ["POST", { "idempotency-key": "1" }, "sent"],
  ])("a %s with %j is sent again, and counts again", async ([method, headers, body], context) => {
    const options = { limits: ["10/h"], breaker: { failures: 1, coolDown: "1h" } };
    const { gateway, seen } = await startPair(context, resettingReused(), options);
    const sendUntilReset = async () => {
      const before = seen.length;
      expect(await gateway.send("/api/", { method, headers, body })).toMatchObject({ status: 200, text: body ?? "" });
      return seen.length === before + 2;
    };
    await until(sendUntilReset);
    expect(await gateway.metric("limit_remaining")).toBe(10 - seen.length);
  });

  test("a POST that it may have acted on is not", async (context) => {
    const { gateway, seen } = await startPair(context, resettingReused());
    let calls = 0;
    await until(async () => (await gateway.send(`/api/${++calls}`, { body: "" })).status === 502);
    expect(seen).toHaveLength(calls);
  });

  test("a call that fails on a new connection too gets 502", async (context) => {
    const handle = ({ url, response }) => (url === "/fatal" ? response.destroy() : response.end());
    const { gateway, seen } = await startPair(context, handle);
    await gateway.send("/api/");
    expect((await gateway.send("/api/fatal")).status).toBe(502);
    expect(seen.length).toBeLessThanOrEqual(3);
  });

  test("the other idle connections are given up too", async (context) => {
    const resetting = resettingReused();
    const handle = (call, count) => (count <= 3 ? count === 3 && seen.forEach(resetting) : resetting(call));
    const { gateway, seen } = await startPair(context, handle);
    await Promise.all([1, 2, 3].map(() => gateway.send("/api/")));
    expect((await gateway.send("/api/")).status).toBe(200);
  });

  test.for(["destroy", "resetAndDestroy"])(
    "no call is sent on one whose %s reached the gateway while it was busy",
    async (close, context) => {
      const sockets = [];
      const { url, seen } = await startUpstream(context, ({ response }) => {
        sockets.push(response.socket);
        response.end();
      });
      const nodeArgs = ["--require", fileURLToPath(new URL("block-on-signal.cjs", import.meta.url))];
      const gateway = await startGateway(context, [url, "--limit", "9/h"], { nodeArgs });
      const post = "POST / HTTP/1.1\r\nHost: localhost\r\nContent-Length: 0\r\n\r\n";
      const client = gateway.connect(post);
      await once(client, "data");
      gateway.child.kill("SIGUSR2");
      await until(() => gateway.notes.includes("blocked"));
      await new Promise((resolve) => client.write(post, resolve));
      await once(sockets[0][close](), "close");
      gateway.child.stdin.end();
      expect(String(await once(client, "data"))).toMatch(/^HTTP\/1.1 200 /);
      expect(seen).toHaveLength(2);
    },
  );
});

describe("clients that misbehave", () => {
  const GET = (path) => `GET ${path} HTTP/1.1\r\nHost: localhost\r\n\r\n`;
  const POST = (headers) => `POST /api/ HTTP/1.1\r\nHost: localhost\r\n${headers}\r\n\r\n`;

  test("one that leaves while it waits costs nothing, and one that leaves later cancels its call", async (context) => {
    const { gateway, seen } = await startPair(context, holding, { limits: [...ONE_SLOT.limits, "2/h"] });
    const running = gateway.connect(GET("/api/hold"));
    await until(() => seen.length === 1);
    const waiting = gateway.connect(GET("/api/first") + GET("/api/pipelined"));
    await gateway.untilWaiting(2);
    waiting.destroy();
    await gateway.untilWaiting(0);
    running.destroy();
    await until(() => seen[0].isCut);
    expect((await gateway.send("/api/last")).status).toBe(200);
    expect(seen.map(({ url }) => url)).toEqual(["/hold", "/last"]);
    await until(() => gateway.log.length === 4);
    expect(gateway.log.map(({ status }) => status)).toEqual([499, 499, 499, 200]);
  });

  test("one that leaves in the middle of a stream cancels it", async (context) => {
    const { gateway, seen } = await startPair(context, ({ response }) => response.write("one"));
    (await gateway.open("/api/")).destroy();
    await until(() => seen[0].isCut);
    expect(await until(() => gateway.log[0])).toMatchObject({ status: 200, error: "HEADGATE_CLIENT_LEFT" });
  });

  test("one that stops reading loses its slot, and the gateway does not take in its response meanwhile", async (context) => {
    let written = 0;
    function endless({ url, response }) {
      if (url !== "/endless") return response.end("ok");
      const pour = () => {
        do written += 65_536;
        while (response.write(Buffer.alloc(65_536)));
      };
      response.on("drain", pour);
      pour();
    }
    const { gateway, seen } = await startPair(context, endless, ONE_SLOT, { clientTimeout: "1s" });
    gateway.connect(GET("/api/endless")).pause();
    await until(() => seen.length === 1);
    expect((await gateway.send("/api/next")).status).toBe(200);
    await until(() => seen[0].isCut);
    expect(await until(() => gateway.log[0])).toMatchObject({ path: "/api/endless", error: "HEADGATE_CLIENT_TIMEOUT" });
    expect(written).toBeLessThan(50e6);
  });

  test("one that sends slowly holds no slot, and gets 408", async (context) => {
    const { gateway, seen } = await startPair(context, undefined, ONE_SLOT, { clientTimeout: "1s" });
    const slow = gateway.connect(POST("Content-Length: 100000"));
    const trickle = setInterval(() => slow.write("x"), 50);
    context.onTestFinished(() => clearInterval(trickle));
    const reply = once(slow, "data");
    expect((await gateway.send("/api/next", { headers: { "headgate-max-wait": "0" } })).status).toBe(200);
    expect(String(await reply)).toMatch(/^HTTP\/1.1 408 /);
    expect(seen.map(({ url }) => url)).toEqual(["/next"]);
    expect(await gateway.metric("buffered_bytes")).toBe(0);
  });

  test("400 for a header whose name is not valid", async (context) => {
    const { gateway } = await startPair(context);
    for (const header of ["X-Spaced : 1", ": nameless"])
      expect(await gateway.raw(POST(`Connection: close\r\n${header}`))).toMatch(/^HTTP\/1.1 400 /);
  });

  test("413 past maxBody, whether or not the length is stated, and before a body that is held back", async (context) => {
    const { gateway, seen } = await startPair(context, undefined, {}, { maxBody: "1kB" });
    expect((await gateway.send("/api/", { body: Buffer.alloc(1000) })).status).toBe(200);
    for (const headers of [{}, { "transfer-encoding": "chunked" }]) {
      for (const bytes of [1001, 20e6])
        expect((await gateway.send("/api/", { body: Buffer.alloc(bytes), headers })).error).toBe(
          "HEADGATE_BODY_TOO_LARGE",
        );
    }
    expect(await gateway.raw(POST("Content-Length: 1001\r\nExpect: 100-continue"))).toMatch(/^HTTP\/1.1 413 /);
    const polite = gateway.connect(POST("Content-Length: 2\r\nExpect: 100-continue"));
    expect(String(await once(polite, "data"))).toMatch(/^HTTP\/1.1 100 /);
    expect(seen).toHaveLength(1);
  });

  test("429 past maxBuffered, until there is room again", async (context) => {
    const { gateway, seen } = await startPair(context, holding, {}, { maxBuffered: 1500 });
    const body = Buffer.alloc(1000);
    const first = gateway.send("/api/hold", { body });
    await until(() => seen.length === 1);
    expect(await gateway.send("/api/", { body })).toMatchObject({
      status: 429,
      error: "HEADGATE_QUEUE_FULL",
      headers: { "retry-after": "1" },
    });
    seen[0].response.end();
    await first;
    expect((await gateway.send("/api/", { body })).status).toBe(200);
  });
});
