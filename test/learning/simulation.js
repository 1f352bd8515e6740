// Slow: each test simulates minutes of a fleet's traffic.
import { createGate, memoryStore } from "headgate";
import { afterEach, beforeEach } from "vitest";
import { installVirtualClock } from "../../bench/matrix/virtual-clock.js";

let clock;

export const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

/** Runs each test of the file on a virtual clock, with the same random numbers every time. */
export function useVirtualTime() {
  beforeEach(() => {
    clock = installVirtualClock(Number(process.env.SEED ?? 1));
  });
  afterEach(() => clock.restore());
}

/** Starts the virtual clock again, for one of several trials in a test. */
export function restartClock(seed) {
  clock.restore();
  clock = installVirtualClock(seed);
}

export const advance = (ms) => clock.advance(ms);

export const between = (least, most) => least + Math.random() * (most - least);

/** Keeps `callers` loops of `call(gate)` busy for `ms`, spread over the workers' gates. Returns the gates' last stats. */
export async function drive({ workers = 1, sharesStore = true, callers = 200, ms, limits, onGate }, call) {
  const shared = sharesStore ? memoryStore() : undefined;
  const gates = Array.from({ length: workers }, () =>
    createGate({ name: "vendor", store: shared ?? memoryStore(), limits }),
  );
  if (onGate) gates.forEach(onGate);
  const errors = [];
  let isOver = false;
  for (let caller = 0; caller < callers; caller++) {
    (async () => {
      while (!isOver) await call(gates[caller % workers]);
    })().catch((error) => isOver || errors.push(error));
  }
  await advance(ms);
  const stats = await gates[0].stats();
  isOver = true;
  for (const gate of gates) void gate.close();
  if (errors.length > 0) throw errors[0];
  return stats;
}

/**
 * Calls a model from upstreams.js as `throttledFetch` would. `unseen` is another client, which makes `calls` calls
 * every `everyMs`. `replyMs` may be a function of the time.
 * In the result, `during(from, to)` counts the calls that arrived in that span.
 */
export async function simulate(upstream, { transitMs = [1, 3], replyMs = [1, 3], thinkMs, cost, unseen, ...load }) {
  const start = performance.now();
  const now = () => performance.now() - start;
  const arrivals = [];
  const replyMsAt = typeof replyMs === "function" ? replyMs : () => replyMs;
  let lost = 0;
  if (unseen) {
    const callUnseen = () => {
      for (let call = 0; call < unseen.calls; call++) upstream(now());
      setTimeout(callUnseen, unseen.everyMs);
    };
    setTimeout(callUnseen, unseen.everyMs);
  }
  const send = async (permit) => {
    await sleep(between(...transitMs));
    const feedback = upstream(now(), cost);
    arrivals.push({ at: now(), isRefused: feedback.throttled });
    // A refusal takes no work.
    await sleep(between(...(feedback.throttled ? transitMs : replyMsAt(now()))));
    permit.report(feedback);
    return feedback.throttled;
  };
  const stats = await drive(load, async (gate) => {
    if (await gate.run(send, { retries: 5, countFrom: "arrival", cost })) lost++;
    if (thinkMs) await sleep(thinkMs);
  });
  const during = (from = 0, to = load.ms) => {
    const calls = arrivals.filter(({ at }) => at >= from && at < to);
    const refused = calls.filter(({ isRefused }) => isRefused).length;
    const accepted = calls.length - refused;
    return { accepted, refused, refusedShare: refused / calls.length, perSecond: (accepted * 1000) / (to - from) };
  };
  return { ...during(), during, lost, learned: stats.limits.filter(({ learned }) => learned) };
}

/** Noise with a median of 1, whose logarithm has the standard deviation `sigma`. */
function logNormal(sigma) {
  return Math.exp(sigma * Math.sqrt(-2 * Math.log(Math.random())) * Math.cos(2 * Math.PI * Math.random()));
}

/**
 * Calls a server whose `answer(load, now)` gives the latency of a call that finds `load` calls in progress,
 * itself included, and what goes wrong with it, if anything.
 */
export async function simulateLoad(answer, { sigma = 0, ...load }) {
  const start = performance.now();
  const now = () => performance.now() - start;
  const calls = [];
  let running = 0;
  const send = async (permit) => {
    const { ms, ...feedback } = answer(++running, now());
    const call = { load: running, latencyMs: ms * logNormal(sigma), isGood: !feedback.failed && !feedback.throttled };
    await sleep(call.latencyMs);
    running--;
    calls.push({ ...call, at: now() });
    permit.report(feedback);
  };
  const stats = await drive(load, (gate) => gate.run(send));
  const during = (from = 0, to = load.ms) => {
    const ended = calls.filter(({ at }) => at >= from && at < to);
    const good = ended.filter(({ isGood }) => isGood);
    return {
      goodput: (good.length * 1000) / (to - from),
      latencyMs: good.reduce((sum, { latencyMs }) => sum + latencyMs, 0) / good.length,
      failedShare: 1 - good.length / ended.length,
      mostLoad: ended.reduce((most, call) => Math.max(most, call.load), 0),
    };
  };
  return { ...during(), during, size: stats.limits[0].limit };
}
