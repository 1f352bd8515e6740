import { createReadStream } from "node:fs";
import { Readable, Writable } from "node:stream";
import { createGate, HeadgateError } from "headgate";
import { throttle } from "headgate/undici";
import * as undici from "undici";
import { describe, expect, vi } from "vitest";
import { ok, refuse, reply, slots, test, untilIdle } from "./support.js";

const { Agent, Pool, interceptors, request } = undici;
const agent = (options) => new Agent().compose(throttle(options));

describe.concurrent("the interceptor", () => {
  test.for([
    ["a record", () => ({ a: ["1", "2"], b: undefined })],
    ["a list", () => ["a", "1", "a", "2"]],
    ["an iterator", () => new Map([["a", ["1", "2"]]]).entries()],
  ])("sends headers given as %s on every try", async ([, headers], { serve }) => {
    const { url, seen } = await serve(refuse(), ok);
    const key = vi.fn((request) => request.headers.get("a"));
    await request(url, { headers: headers(), dispatcher: agent({ key }) });
    expect([key.mock.results[0].value, ...seen.map(({ headers }) => headers.a)]).toEqual(["1, 2", "1, 2", "1, 2"]);
  });

  test.for([
    ["a Node stream", () => Readable.from(["a", "b"])],
    ["an iterator", () => ["a", "b"].values()],
  ])("sends %s once", async ([, body], { serve }) => {
    const { url, seen } = await serve(refuse(), ok);
    const options = { method: "POST", body: body(), headers: { "content-length": "2" }, dispatcher: agent() };
    expect((await request(url, options)).statusCode).toBe(429);
    expect(seen.map(({ body }) => body)).toEqual(["ab"]);
  });

  test("rejects a waiting call whose body fails", async ({ serve }) => {
    const gate = createGate();
    await gate.pause();
    const { url } = await serve(ok);
    const body = createReadStream(new URL("no-such-file", import.meta.url));
    const pending = request(url, { method: "POST", body, dispatcher: agent({ gate }) });
    await expect(pending).rejects.toMatchObject({ code: "ENOENT" });
  });

  test("passes on early hints and trailers", async ({ serve }) => {
    const { url } = await serve((response) => {
      response.writeEarlyHints({ link: "</a.css>; rel=preload" });
      response.write("ok");
      response.addTrailers({ checksum: "7" });
      response.end();
    });
    const onInfo = vi.fn();
    const { body, trailers } = await request(url, { onInfo, dispatcher: agent() });
    expect([onInfo.mock.calls[0][0].statusCode, await body.text(), trailers]).toEqual([103, "ok", { checksum: "7" }]);
  });

  test("passes on a response with a header that `Headers` would refuse", async () => {
    const headers = { "x-city": "東京" };
    const upstream = (_options, handler) => {
      const controller = { abort() {}, pause() {}, resume() {} };
      handler.onRequestStart(controller);
      handler.onResponseStart(controller, 200, headers);
      handler.onResponseEnd(controller, {});
    };
    const seen = await new Promise((resolve, reject) => {
      throttle()(upstream)(
        { origin: "http://vendor.test", path: "/", method: "GET" },
        { onResponseStart: (_, _status, fields) => resolve(fields), onResponseError: (_, error) => reject(error) },
      );
    });
    expect(seen).toEqual(headers);
  });

  test("works on a Pool, under stream, with a call's own options", async ({ serve }) => {
    const { url, seen } = await serve(refuse(), reply(200, {}, Buffer.alloc(1_000_000)));
    const gate = createGate({ limits: ["10/hour"] });
    let bytes = 0;
    const write = (chunk, _encoding, done) => {
      bytes += chunk.length;
      setImmediate(done);
    };
    const options = { path: "//a", query: { q: "b&c" }, method: "GET", throttle: { cost: 3 } };
    await new Pool(url).compose(throttle({ gate })).stream(options, () => new Writable({ write }));
    expect([bytes, seen[1].url, (await gate.stats()).limits[0].remaining]).toEqual([1_000_000, "//a?q=b%26c", 4]);
  });

  test("sees every try of a retry interceptor that is composed after it", async ({ serve }) => {
    const { url } = await serve(reply(500), reply(500), ok);
    const gate = createGate({ limits: ["10/hour"] });
    const dispatcher = new Agent().compose(throttle({ gate }), interceptors.retry({ minTimeout: 1 }));
    expect(await (await request(url, { dispatcher })).body.text()).toBe("ok");
    expect((await gate.stats()).limits[0].remaining).toBe(7);
  });

  test("does not send a POST again after a redirect that was followed inside it", async ({ serve }) => {
    const { url, seen } = await serve(reply(303, { location: "/receipt" }), refuse(), ok);
    const dispatcher = new Agent().compose(interceptors.redirect({ maxRedirections: 1 }), throttle());
    const { statusCode, context } = await request(url, { method: "POST", body: "pay", dispatcher });
    expect([statusCode, context.history.length, seen.length]).toEqual([429, 2, 2]);
  });

  test("frees the slot when undici refuses the request, or a handler throws", async ({ serve }) => {
    const { url } = await serve(ok);
    const gate = slots(1);
    const dispatcher = agent({ gate });
    await expect(request(url, { headersTimeout: -1, dispatcher })).rejects.toThrow(/headersTimeout/);
    await expect(undici.stream(url, { dispatcher }, () => JSON.parse("{"))).rejects.toThrow(SyntaxError);
    await untilIdle(gate);
  });

  test("gives a refusal to undici's own fetch as the cause", async ({ serve }) => {
    const gate = createGate();
    await gate.close();
    const error = await undici.fetch((await serve(ok)).url, { dispatcher: agent({ gate }) }).catch((error) => error);
    expect(HeadgateError.find(error).code).toBe("HEADGATE_CLOSED");
  });
});
