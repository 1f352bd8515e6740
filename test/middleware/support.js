import { once } from "node:events";
import express from "express";
import { createGate, slidingWindow } from "headgate";
import { limitRequests } from "headgate/middleware";
import { vi } from "vitest";

export const until = (check) => vi.waitUntil(check, { timeout: 20_000, interval: 5 });
export const perClient = (limit, per) => slidingWindow({ limit, per, perKey: true });
export const byUser = (request) => request.get("user");
export const statusesOf = async (replies) => (await Promise.all(replies)).map(({ status }) => status);

/** Express with one guarded route, which answers at once, or for `/hold` when the test ends the response in `held`. */
export async function serve({ onTestFinished }, gateOrOptions, options = {}, prepare = () => {}) {
  const gate = gateOrOptions.run ? gateOrOptions : createGate(gateOrOptions);
  const site = { gate, served: 0, held: [], errors: [] };
  const app = express().set("env", "test");
  prepare(app);
  app.use(limitRequests({ gate, ...options }), (request, response) => {
    site.served++;
    if (request.path === "/hold") site.held.push(response);
    else response.status(request.path === "/fail" ? 500 : 200).send("done");
  });
  app.use((error, _request, _response, next) => {
    site.errors.push(error);
    next(error);
  });
  const server = app.listen(0, "127.0.0.1");
  // After a stall, it could close an idle connection just as the client uses it again.
  server.keepAliveTimeout = 0;
  await once(server, "listening");
  onTestFinished(() => {
    server.close().closeAllConnections();
    return gate.close();
  });
  site.port = server.address().port;
  site.url = `http://127.0.0.1:${site.port}`;
  site.get = async (headers, path = "/", signal = undefined) => {
    const response = await fetch(site.url + path, { headers, signal });
    return { status: response.status, headers: Object.fromEntries(response.headers), body: await response.text() };
  };
  site.queues = (count) => until(async () => (await gate.stats()).queued === count);
  return site;
}
