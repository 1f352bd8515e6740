import { once } from "node:events";
import { createServer } from "node:http";
import { metrics, SpanStatusCode } from "@opentelemetry/api";
import { PrometheusExporter } from "@opentelemetry/exporter-prometheus";
import { MeterProvider, MetricReader } from "@opentelemetry/sdk-metrics";
import { InMemorySpanExporter, NodeTracerProvider, SimpleSpanProcessor } from "@opentelemetry/sdk-trace-node";
import { budget, concurrency, createGate, memoryStore, slidingWindow, throttledFetch } from "headgate";
import { instrument } from "headgate/otel";
import { redisStore } from "headgate/redis";
import { beforeEach, expect, onTestFinished, test, vi } from "vitest";
import { startRedis } from "../support/redis.js";

const OF_GATE = { "headgate.gate.name": "vendor" };
const spans = new InMemorySpanExporter();
const tracerProvider = new NodeTracerProvider({ spanProcessors: [new SimpleSpanProcessor(spans)] });
tracerProvider.register();
beforeEach(() => spans.reset());

class Reader extends MetricReader {
  async onForceFlush() {}
  async onShutdown() {}
}

function startMetrics() {
  const reader = new Reader();
  return {
    meterProvider: new MeterProvider({ readers: [reader] }),
    async collect() {
      const { resourceMetrics, errors } = await reader.collect();
      expect(errors).toEqual([]);
      const all = resourceMetrics.scopeMetrics.flatMap((scope) => scope.metrics);
      return Object.fromEntries(all.map(({ descriptor, dataPoints }) => [descriptor.name, dataPoints]));
    },
  };
}

function instrumented(options) {
  const { meterProvider, collect } = startMetrics();
  const gate = createGate({ name: "vendor", ...options });
  return { gate, collect, stop: instrument(gate, { meterProvider }) };
}

const valuesOf = (points, label) =>
  Object.fromEntries(points.map(({ attributes, value }) => [attributes[label], value]));
const toMs = ([seconds, nanos]) => seconds * 1000 + nanos / 1e6;

test("reports queue depth, calls running, what remains, 429s and spend, and no key", async () => {
  const limits = [
    concurrency({ limit: 1, name: "slots" }),
    budget({ limit: 10, unit: "usd", name: "money" }),
    slidingWindow({ limit: 5, per: "1h", perKey: true }),
  ];
  const { gate, collect } = instrumented({ limits, store: memoryStore(), cost: { usd: 2 } });
  const key = "customer-secret";
  await gate.run((permit) => permit.settle({ usd: 0.5 }), { key });
  await gate.run((permit) => permit.report({ throttled: true, waitMs: 1 }), { key: `${key}-2` });
  await gate.acquire({ key });
  for (const _ of [1, 2]) gate.acquire({ key }).catch(() => {});
  const found = await collect();
  expect(found["headgate.call.queued"]).toMatchObject([{ value: 2, attributes: OF_GATE }]);
  expect(found["headgate.call.running"]).toMatchObject([{ value: 1 }]);
  expect(found["headgate.call.throttled"]).toMatchObject([{ value: 1 }]);
  expect(valuesOf(found["headgate.limit.remaining"], "headgate.limit.name")).toEqual({ slots: 0, money: 7.5 });
  expect(valuesOf(found["headgate.budget.spent"], "headgate.unit")).toEqual({ usd: 0.5 });
  expect(valuesOf(found["headgate.call.cost"], "headgate.unit")).toEqual({ requests: 1, usd: 0.5 });
  expect(JSON.stringify(found)).not.toContain(key);
  await gate.close();
});

test("a 429 is no spend, even with no budget to give it back", async () => {
  const { gate, collect } = instrumented({});
  const replies = [new Response(null, { status: 429, headers: { "retry-after-ms": "1" } }), new Response("ok")];
  const vendorFetch = throttledFetch({ gate, cost: { usd: 5 }, fetch: async () => replies.shift() });
  await (await vendorFetch("http://vendor.test/")).text();
  await gate.flush();
  expect(valuesOf((await collect())["headgate.call.cost"], "headgate.unit")).toEqual({ requests: 1, usd: 5 });
});

test("each wait is timed in seconds, and gets a span under its own caller's", async () => {
  vi.useFakeTimers();
  onTestFinished(() => vi.useRealTimers());
  const { gate, collect } = instrumented({ limits: ["1/2s"] });
  const tracer = tracerProvider.getTracer("test");
  const callUnder = (name, options) =>
    tracer.startActiveSpan(name, (span) =>
      gate.run(() => span.spanContext().spanId, options).catch(() => span.spanContext().spanId),
    );
  const leaving = new AbortController();
  const startedAt = Date.now();
  const calls = [callUnder("first"), callUnder("second"), callUnder("third", { signal: leaving.signal })];
  await vi.advanceTimersByTimeAsync(500);
  leaving.abort();
  await vi.advanceTimersByTimeAsync(1600);
  const [, second, third] = await Promise.all(calls);
  await callUnder("fourth", { maxWait: 0 });
  const waits = spans.getFinishedSpans().map((span) => ({
    name: span.name,
    parent: span.parentSpanContext.spanId,
    times: [toMs(span.startTime) - startedAt, toMs(span.duration)],
    outcome: [span.status.code, span.attributes["error.type"]],
  }));
  expect(waits).toEqual([
    { name: "headgate.wait", parent: third, times: [0, 500], outcome: [SpanStatusCode.ERROR, "AbortError"] },
    { name: "headgate.wait", parent: second, times: [0, 2000], outcome: [SpanStatusCode.UNSET, undefined] },
  ]);
  const points = (await collect())["headgate.wait.duration"];
  expect(
    points.map(({ attributes, value }) => [
      attributes["headgate.held_by"],
      attributes["error.type"],
      value.count,
      value.sum,
    ]),
  ).toEqual([
    [undefined, undefined, 1, 0],
    ["limit", "AbortError", 1, 0.5],
    ["limit", undefined, 1, 2],
    ["limit", "HEADGATE_WAIT_TOO_LONG", 1, 0],
  ]);
});

test("metrics and spans name the limit or pause that holds a call, and never its key", async () => {
  vi.useFakeTimers();
  onTestFinished(() => vi.useRealTimers());
  const { gate, collect } = instrumented({
    limits: [slidingWindow({ limit: 1, per: "10s", perKey: true, name: "each" })],
  });
  const BY_LIMIT = { ...OF_GATE, "headgate.held_by": "limit", "headgate.limit.name": "each" };
  const BY_PAUSE = { ...OF_GATE, "headgate.held_by": "pause" };
  const pointsOf = (found, name) => found[name].map(({ attributes, value }) => [attributes, value.count ?? value]);
  await gate.pause("5s", { key: "secret-c" });
  const calls = ["a", "a", "b", "b", "c"].map((key) => gate.run(() => {}, { key: `secret-${key}` }));
  await vi.advanceTimersByTimeAsync(3000);
  const during = await collect();
  expect(pointsOf(during, "headgate.call.held")).toEqual([
    [BY_LIMIT, 2],
    [BY_PAUSE, 1],
  ]);
  expect(pointsOf(during, "headgate.wait.oldest")).toEqual([[OF_GATE, 3]]);

  await vi.advanceTimersByTimeAsync(8000);
  await Promise.all(calls);
  const after = await collect();
  expect(pointsOf(after, "headgate.call.held")).toEqual([
    [BY_LIMIT, 0],
    [BY_PAUSE, 0],
  ]);
  expect(pointsOf(after, "headgate.wait.oldest")).toEqual([[OF_GATE, 0]]);
  expect(pointsOf(after, "headgate.wait.duration")).toEqual([
    [OF_GATE, 2],
    [BY_PAUSE, 1],
    [BY_LIMIT, 2],
  ]);
  expect(spans.getFinishedSpans().map(({ attributes }) => attributes)).toEqual([BY_PAUSE, BY_LIMIT, BY_LIMIT]);
  expect(JSON.stringify([during, after])).not.toContain("secret");
});

test("the slow starts after many 429s make one time series", async () => {
  vi.useFakeTimers();
  onTestFinished(() => vi.useRealTimers());
  const { gate, collect } = instrumented({ limits: ["1000/hour"] });
  const names = new Set();
  gate.on("started", ({ heldBy }) => heldBy?.limit?.startsWith("ramp") && names.add(heldBy.limit));
  const slowCall = () => gate.run(() => new Promise((resolve) => setTimeout(resolve, 500)));
  for (let round = 0; round < 3; round++) {
    await gate.run((permit) => permit.report({ throttled: true, waitMs: 1000 }));
    const calls = Promise.all([slowCall(), slowCall(), slowCall()]);
    await vi.advanceTimersByTimeAsync(30_000);
    await calls;
  }
  const series = Object.keys(valuesOf((await collect())["headgate.wait.duration"], "headgate.limit.name"));
  expect(names.size).toBeGreaterThan(1);
  expect(series.filter((name) => name.startsWith("ramp"))).toEqual(["ramp-up"]);
});

test("the Prometheus exporter serves the metrics under the names in the manual", async () => {
  const exporter = new PrometheusExporter({ preventServerStart: true });
  const server = createServer((request, response) => exporter.getMetricsRequestHandler(request, response));
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => server.close());
  const gate = createGate({ name: "vendor", limits: ["1/h"] });
  instrument(gate, { meterProvider: new MeterProvider({ readers: [exporter] }) });
  for (const _ of [1, 2, 3]) gate.run(() => {}).catch(() => {});
  const text = await (await fetch(`http://127.0.0.1:${server.address().port}/metrics`)).text();
  expect(text).toMatch(
    /^headgate_call_held\{headgate_gate_name="vendor",headgate_held_by="limit",headgate_limit_name=.*\} 2$/m,
  );
  expect(text).toMatch(/^headgate_wait_oldest\{headgate_gate_name="vendor".*\} [\d.]+$/m);
  await gate.close();
});

test("reports nothing once it is stopped", async () => {
  const { gate, collect, stop } = instrumented({ limits: ["1/20ms"] });
  stop();
  stop();
  await Promise.all([gate.run(() => {}), gate.run(() => {})]);
  expect([await collect(), spans.getFinishedSpans()]).toEqual([{}, []]);
});

test("finds an SDK that starts later", async () => {
  const gate = createGate({ limits: ["5/hour"] });
  onTestFinished(instrument(gate));
  const { meterProvider, collect } = startMetrics();
  metrics.setGlobalMeterProvider(meterProvider);
  onTestFinished(() => metrics.disable());
  await gate.run(() => {});
  expect(await collect()).toMatchObject({
    "headgate.limit.remaining": [{ value: 4 }],
    "headgate.wait.duration": [{ value: { count: 1 } }],
  });
});

test("still reports the queue while the store does not answer", async () => {
  const redis = await startRedis();
  onTestFinished(redis.stop);
  const { gate, collect } = instrumented({ store: redisStore(redis.url), limits: ["5/hour"] });
  await gate.run(() => {});
  redis.signal("SIGSTOP");
  const call = gate.run(() => {});
  const found = await collect();
  redis.signal("SIGCONT");
  expect(found["headgate.call.queued"]).toMatchObject([{ value: 1 }]);
  expect(found).not.toHaveProperty(["headgate.limit.remaining"]);
  await call;
  await gate.close();
});

test.each([
  [{}, {}, "needs a gate"],
  [createGate(), { meter: {} }, "no option 'meter'"],
  [createGate(), { meterProvider: {} }, "meterProvider"],
  [createGate(), { minSpanWait: "soon" }, "minSpanWait"],
])("bad arguments are refused: %#", (gate, options, message) => {
  expect(() => instrument(gate, options)).toThrow(message);
});
