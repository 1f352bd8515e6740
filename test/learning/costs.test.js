// Calls of mixed cost, against upstreams that limit either calls or what they cost.
// Slow: simulates twenty minutes of traffic.
import { expect, test } from "vitest";
import { between, drive, restartClock, sleep, useVirtualTime } from "./simulation.js";
import { bucket } from "./upstreams.js";

useVirtualTime();

const RUN_MS = 1_200_000;
const TOKENS_A_SECOND = 1000;

/** Returns whether the bucket had room for the amount. */
function roomIn(burst, perSecond) {
  const upstream = bucket({ limit: perSecond, burst });
  return (requests) => !upstream(performance.now(), { requests }).throttled;
}

/** By default calls cost 100 to 8,000 tokens, most of them few. No refusal states a wait. */
async function simulateMixedCosts(limits, accepts, nextCost = () => Math.round(100 * 80 ** Math.random())) {
  const sum = { sent: 0, refused: 0, lost: 0, tokens: 0 };
  const stats = await drive({ workers: 3, callers: 30, ms: RUN_MS, limits }, async (gate) => {
    const tokens = nextCost();
    const send = async (permit) => {
      await sleep(between(15, 45));
      const throttled = !accepts(tokens);
      sum.sent++;
      if (throttled) sum.refused++;
      else sum.tokens += tokens;
      await sleep(throttled ? between(15, 45) : between(1000, 5000));
      permit.report({ throttled });
      return throttled;
    };
    if (await gate.run(send, { cost: { tokens }, retries: 5, countFrom: "arrival" })) sum.lost++;
  });
  return {
    used: sum.tokens / ((TOKENS_A_SECOND * RUN_MS) / 1000),
    refused: sum.refused / sum.sent,
    lost: sum.lost,
    callsPerSecond: ((sum.sent - sum.refused) * 1000) / RUN_MS,
    learned: stats.limits.filter(({ learned }) => learned).map(({ name }) => name),
  };
}

test.each([[[]], [["500/min"]], [["120k tokens/min"]]])(
  "few calls are lost to an unknown limit on tokens, told %j",
  async (limits) => {
    const run = await simulateMixedCosts(limits, roomIn(60_000, TOKENS_A_SECOND));
    expect(run.used).toBeGreaterThan(0.9);
    expect(run.refused).toBeLessThan(0.3);
    // Of about 700 calls, a few large ones can use up their tries.
    expect(run.lost).toBeLessThan(15);
  },
);

test("a small bucket of tokens that cheap calls keep passing is not taken for random refusals", async () => {
  const nextCost = () => (Math.random() < 0.1 ? 8000 : 200);
  let lost = 0;
  for (let seed = 1; seed <= 12; seed++) {
    restartClock(seed);
    lost += (await simulateMixedCosts([], roomIn(12_000, TOKENS_A_SECOND), nextCost)).lost;
  }
  // Of about 13,000 calls. Were the refusals ignored, far more of the large ones would use up their tries.
  expect(lost).toBeLessThan(370);
});

test("of two stated limits, calls are spaced at the one that refusals point to", async () => {
  const run = await simulateMixedCosts(["500/min", "60k tokens/min"], roomIn(20_000, TOKENS_A_SECOND));
  expect(run.learned).toEqual(["learned spacing in tokens"]);
  expect(run.used).toBeGreaterThan(0.8);
  expect(run.refused).toBeLessThan(0.05);
  expect(run.lost).toBe(0);
});

test.each([
  [[], "learned rate"],
  [["33/min", "60k tokens/min"], "learned spacing"],
])("a limit on calls is not taken for one on their cost, told %j", async (limits, name) => {
  const acceptsCall = roomIn(3, 33 / 60);
  const run = await simulateMixedCosts(limits, () => acceptsCall(1));
  expect(run.learned.filter((one) => one.startsWith("learned"))).toEqual([name]);
  expect(run.refused).toBeLessThan(0.05);
  expect(run.lost).toBe(0);
});

test("a limit on calls keeps its rate when calls grow a hundredfold", async () => {
  const [acceptsCall, growAt] = [roomIn(3, 3), performance.now() + RUN_MS / 4];
  const nextCost = () => between(100, 400) * (performance.now() < growAt ? 1 : 100);
  const run = await simulateMixedCosts([], () => acceptsCall(1), nextCost);
  expect(run.callsPerSecond).toBeGreaterThan(2.85);
});

test("random refusals are still ignored under a limit on tokens, if calls differ little in cost", async () => {
  const accepts = roomIn(6000, TOKENS_A_SECOND);
  const run = await simulateMixedCosts(
    [],
    (tokens) => Math.random() > 0.1 && accepts(tokens),
    () => between(100, 200),
  );
  expect(run.used).toBeGreaterThan(0.85);
});

test.each([
  ["refuses large calls more often", (tokens) => Math.random() > tokens / 60_000],
  ["always refuses the very largest", (tokens) => tokens < 7800],
])("a stated rate is kept if the upstream %s", async (_title, accepts) => {
  const run = await simulateMixedCosts(["300/min"], accepts);
  expect(run.callsPerSecond).toBeGreaterThan(0.85 * 5);
});
