import { once } from "node:events";
import { createServer } from "node:http";
import { setTimeout as sleep } from "node:timers/promises";
import { startDistantTls } from "../../test/support/distant-tls.js";
import { passThrough } from "./pass-through.js";
import { answer } from "./processes.js";

const entries = [];
let readLog = () => entries;

const now = () => performance.timeOrigin + performance.now();
const between = (least, most) => least + Math.random() * (most - least);

function note(request, status, at = now()) {
  entries.push({ at, status, worker: new URL(request.url, "http://upstream").searchParams.get("worker") });
}

async function accept(response, replyMs) {
  if (replyMs) await sleep(between(...replyMs));
  response.end("ok");
}

async function listen(handler) {
  const server = createServer({ keepAliveTimeout: 60_000 }, handler).listen({
    host: "127.0.0.1",
    backlog: 4096,
    port: 0,
  });
  await once(server, "listening");
  return server.address().port;
}

answer({
  log: () => readLog(),

  async distantTls({ port, certificate, oneWayMs }) {
    return (await startDistantTls(port, certificate, oneWayMs)).address().port;
  },

  async nginx({ replyMs, ...limit }) {
    const backendPort = replyMs ? await listen((_request, response) => accept(response, replyMs)) : limit.backendPort;
    const { runNginx } = await import("./nginx.js");
    const nginx = await runNginx({ ...limit, backendPort });
    readLog = nginx.log;
    return nginx.port;
  },

  strictLog({ limit, perMs, jitterMs, replyMs, backendPort }) {
    const passOn = backendPort && passThrough(backendPort);
    const accepted = [];
    return listen(async (request, response) => {
      if (jitterMs > 0) await sleep(between(0, jitterMs));
      const at = now();
      while (accepted[0] <= at - perMs) accepted.shift();
      const hasRoom = accepted.length < limit;
      note(request, hasRoom ? 200 : 429, at);
      if (hasRoom) {
        accepted.push(at);
        return passOn ? passOn(request, response) : accept(response, replyMs);
      }
      response.setHeader("retry-after", Math.ceil((accepted[0] + perMs - at) / 1000));
      response.writeHead(429).end("Too many requests");
    });
  },

  async express({ limit, perMs, headers, replyMs }) {
    const [{ default: express }, { rateLimit }] = await Promise.all([import("express"), import("express-rate-limit")]);
    const limiter = rateLimit({
      limit,
      windowMs: perMs,
      legacyHeaders: headers === "legacy",
      standardHeaders: headers.startsWith("draft") && headers,
      handler(request, response) {
        note(request, 429);
        response.status(429).send("Too many requests");
      },
    });
    return listen(
      express().use(limiter, (request, response) => {
        note(request, 200);
        return accept(response, replyMs);
      }),
    );
  },
});
