// What a gate has learned must not outlast its cause.
// Slow: simulates minutes of traffic.
import { createGate, memoryStore } from "headgate";
import { describe, expect, test } from "vitest";
import { ENFORCEMENTS } from "../../bench/matrix/enforcement.js";
import { advance, between, restartClock, simulate, sleep, useVirtualTime } from "./simulation.js";
import { bucket, clockWindow, fixedWindow, restating, rollingWindow } from "./upstreams.js";

useVirtualTime();

const REPLIES = [[[1, 10]], [[300, 900]], [[1000, 3000]]];
const learnedBy = async (gate) => (await gate.stats()).limits.filter((one) => one.learned).map(({ name }) => name);

/** The upstream, with these figures in the quota of its first reply after `at`. */
function wrongOnce(upstream, at, figures) {
  const wrong = [figures];
  return (now) => {
    const reply = upstream(now);
    return now < at ? reply : { ...reply, quotas: [{ ...reply.quotas[0], ...wrong.pop() }] };
  };
}

/** The upstream, with these figures in every quota that it states between two times. */
function wrongDuring(upstream, from, to, figures) {
  return (now) => {
    const reply = upstream(now);
    return now < from || now > to ? reply : { ...reply, quotas: [{ ...reply.quotas[0], ...figures }] };
  };
}

/** Sends `calls` calls at once, and resolves with the seconds that they took. `replyMsOf` is given each reply. */
async function sendBatch(gate, calls, upstream, replyMsOf) {
  const start = performance.now();
  const send = async (permit) => {
    const feedback = upstream(performance.now());
    await sleep(replyMsOf(feedback));
    permit.report(feedback);
  };
  await Promise.all(Array.from({ length: calls }, () => gate.run(send, { retries: 5, countFrom: "arrival" })));
  return (performance.now() - start) / 1000;
}

/** Starts a batch every `everyMs`, and resolves with the times of the refusals. */
async function refusalsOfBatches(gate, upstream, { batches, calls, everyMs, replyMs }) {
  const refusedAt = [];
  const replyMsOf = ({ throttled }) => {
    if (throttled) refusedAt.push(performance.now());
    return throttled ? 20 : between(...replyMs);
  };
  for (let batch = 0; batch < batches; batch++) {
    void sendBatch(gate, calls, upstream, replyMsOf);
    await advance(everyMs);
  }
  return refusedAt;
}

/** Runs batches one after another for `ms`, resting between them, and resolves with the seconds that each took. */
async function secondsOfBatches({ batches, restMs, ms }, send) {
  const seconds = [];
  void (async () => {
    while (seconds.length < batches) {
      seconds.push(await send());
      await sleep(between(...restMs));
    }
  })();
  await advance(ms);
  expect(seconds).toHaveLength(batches);
  return seconds;
}

function slidingCounter(rate = { limit: 100, perMs: 10_000 }) {
  const judge = ENFORCEMENTS.counter(rate);
  return (now) => {
    const { isAccepted, size, remaining, resetAt } = judge(now);
    return { throttled: !isAccepted, quotas: [{ unit: "requests", limit: size, remaining, resetMs: resetAt - now }] };
  };
}

describe.each(REPLIES)("behind replies of %j ms", (replyMs) => {
  const load = { workers: 4, callers: 120, replyMs, ms: 120_000 };

  test.each([
    ["nothing is left for 45 s", 10_000, { remaining: 0, resetMs: 45_000 }, []],
    ["nothing is left for 45 s, as the first reply", 0, { remaining: 0, resetMs: 45_000 }, []],
    ["the window ends in 10 s", 10_000, { resetMs: 10_000 }, []],
    ["the window ends in an hour", 10_000, { remaining: 19, resetMs: 3_600_000 }, ["20/s"]],
  ])("a quota per second is used in full after one reply says that %s", async (_title, at, figures, limits) => {
    const upstream = wrongOnce(fixedWindow({ limit: 20, perMs: 1000, headers: "seconds" }), at, figures);
    const settled = (await simulate(upstream, { ...load, limits })).during(70_000);
    expect(settled.perSecond).toBeGreaterThan(0.93 * 20);
    expect(settled.refused).toBe(0);
  });

  test("a quota that is raised is followed within seconds, though late replies state the old one", async () => {
    const limit = (now) => (now < 10_000 ? 10 : 30);
    const run = await simulate(rollingWindow({ limit, perMs: 1000, headers: "seconds" }), { ...load, ms: 40_000 });
    expect(run.during(20_000).perSecond).toBeGreaterThan(0.93 * 30);
    expect(run.learned).toMatchObject([{ limit: 30 }]);
  });
});

test("the reset of a ban does not pass for the length of the window", async () => {
  const limited = rollingWindow({ limit: 10, perMs: 1000, headers: "seconds" });
  const banned = (resetMs) => ({
    throttled: true,
    waitMs: resetMs,
    quotas: [{ unit: "requests", limit: 10, remaining: 0, resetMs }],
  });
  const upstream = (now) => (now > 10_000 && now < 40_000 ? banned(40_000 - now) : limited(now));
  const run = await simulate(upstream, { replyMs: [300, 900], ms: 90_000 });
  expect(run.during(50_000).perSecond).toBeGreaterThan(0.93 * 10);
});

test("the reset of a ban leaves the window as it was, though no later call finds the quota unused", async () => {
  const limited = fixedWindow({ limit: 50, perMs: 10_000, headers: "epoch" });
  const ban = {
    throttled: true,
    waitMs: 20_000,
    quotas: [{ unit: "requests", limit: 50, remaining: 0, resetMs: 20_000 }],
  };
  const bans = [ban];
  const upstream = (now) => (now > 20_000 && bans.pop()) || limited(now);
  const run = await simulate(upstream, { replyMs: [2000, 5000], ms: 200_000 });
  expect(run.during(100_000).perSecond).toBeGreaterThan(0.9 * 5);
});

test.each([79_000, 120_000])("one reset of %i ms does not lengthen a window of a minute", async (resetMs) => {
  const upstream = wrongOnce(fixedWindow({ limit: 100, perMs: 60_000, headers: "seconds" }), 180_000, { resetMs });
  const run = await simulate(upstream, { callers: 30, replyMs: [4000, 8000], ms: 1_200_000 });
  expect(run.during(300_000).accepted).toBeGreaterThan(0.93 * 1500);
});

test.each([
  ["a sliding counter", slidingCounter, [1, 30], 45_000],
  ["a rolling window", () => rollingWindow({ limit: 100, perMs: 10_000, headers: "seconds" }), [1000, 3000], 20_000],
])(
  "a first reset that is too long is withdrawn, though %s is never found unused again",
  async (_title, limiter, replyMs, resetMs) => {
    const run = await simulate(wrongOnce(limiter(), 0, { resetMs }), { replyMs, ms: 200_000 });
    expect(run.during(100_000).perSecond).toBeGreaterThan(0.93 * 10);
    expect(run.lost).toBe(0);
  },
);

test.each([10_000, 45_000])("a short window is found again after a spell of resets of %i ms", async (resetMs) => {
  const limited = clockWindow({ limit: 10, perMs: 1000, firstEndsAt: 500, headers: "epoch" });
  const upstream = wrongDuring(limited, 30_000, 33_000, { resetMs });
  const run = await simulate(upstream, { callers: 120, replyMs: [2000, 9000], ms: 200_000 });
  expect(run.during(100_000).perSecond).toBeGreaterThan(0.9 * 10);
});

test("a window is not measured again and again when some of its replies state an earlier end", async () => {
  const limited = clockWindow({ limit: 60, perMs: 60_000, firstEndsAt: 60_000, headers: "seconds" });
  const upstream = restating(limited, ({ resetMs }) => Math.max(0, resetMs - (Math.random() < 0.3 ? 5000 : 0)));
  const news = [];
  const onGate = (gate) => gate.on("learned", (event) => news.push(event));
  await simulate(upstream, { callers: 30, replyMs: [1000, 3000], ms: 900_000, onGate });
  expect(news.length).toBeLessThan(10);
});

test("one reset of 0 does not end the count of an hourly quota that is running out", async () => {
  const limited = fixedWindow({ limit: 500, perMs: 3_600_000, headers: "seconds" });
  const upstream = wrongOnce(limited, 30_000, { resetMs: 0 });
  const run = await simulate(upstream, { callers: 5, replyMs: [400, 600], ms: 100_000 });
  expect([run.accepted, run.refused]).toEqual([500, 0]);
});

test("a rate that the first refusals taught gives way to the quota that explains them", async () => {
  const upstream = rollingWindow({ limit: 50, perMs: 10_000, headers: "seconds" });
  const run = await simulate(upstream, { callers: 75, replyMs: [5000, 15_000], ms: 30_000 });
  expect(run.refused).toBeGreaterThan(0);
  expect(run.learned.map(({ name }) => name)).not.toContain("learned rate");
});

test("batches that begin late in a window that follows the clock do not make it seem short", async () => {
  const limited = clockWindow({ limit: 50, perMs: 10_000, firstEndsAt: 10_000, headers: "seconds" });
  const gate = createGate();
  const periods = new Set();
  gate.on("learned", ({ perMs }) => perMs && periods.add(perMs));
  const load = { batches: 20, calls: 75, everyMs: 43_000, replyMs: [500, 900] };
  const refusals = await refusalsOfBatches(gate, limited, load);
  expect([refusals, [...periods]]).toEqual([[], [10_000]]);
});

test.each([5000, 20_000, 35_000, 50_000])(
  "batches behind slow replies do not overdraw a window that first ends at %i ms",
  async (firstEndsAt) => {
    const limited = clockWindow({ limit: 60, perMs: 60_000, firstEndsAt, headers: "seconds" });
    const load = { batches: 18, calls: 90, everyMs: 106_000, replyMs: [5000, 15_000] };
    const refusedAt = await refusalsOfBatches(createGate(), limited, load);
    expect(refusedAt.filter((at) => at > 100_000)).toEqual([]);
  },
);

test("a sliding counter is found again by each batch, wherever in a window it begins", async () => {
  const limited = slidingCounter();
  const gate = createGate({ limits: ["100/10s"] });
  const load = { batches: 6, restMs: [70_000, 130_000], ms: 3_000_000 };
  const seconds = await secondsOfBatches(load, () => sendBatch(gate, 2000, limited, () => 20));
  expect(Math.max(...seconds)).toBeLessThan(260);
});

test("a bucket of a minute keeps its period, though its resets come nearer while replies are on their way", async () => {
  const limited = bucket({ limit: 50, perMs: 60_000, headers: "epoch" });
  const upstream = (now) => {
    const reply = limited(now);
    const [quota] = reply.quotas;
    return reply.throttled ? reply : { ...reply, quotas: [{ ...quota, resetMs: Math.max(0, quota.resetMs - 4000) }] };
  };
  const run = await simulate(upstream, { callers: 30, replyMs: [4000, 5000], ms: 600_000 });
  expect([run.during(60_000).refused, run.learned[0].perMs]).toEqual([0, 60_000]);
});

test("an outage after minutes of accepted calls leaves no rate behind", async () => {
  const upstream = (now) => (now > 90_000 && now < 130_000 ? { throttled: true, waitMs: 2000 } : {});
  const run = await simulate(upstream, { workers: 4, callers: 10, replyMs: [300, 900], ms: 240_000 });
  expect(run.during(185_000).perSecond).toBeGreaterThan(0.95 * run.during(10_000, 90_000).perSecond);
  expect(run.learned).toEqual([]);
});

describe("learned spacing", () => {
  test.each([
    ["stays", ["10/s"], ["learned spacing"]],
    ["is lowered", ["5/s"], ["learned spacing"]],
    ["is raised", ["20/s"], []],
    ["is stated in other terms, and raised", ["1200/min"], []],
    ["is raised a little", ["11/s"], []],
    ["another worker does not state", [], ["learned spacing"]],
  ])("follows a limit of the user's that %s", async (_title, limits, learned) => {
    const store = memoryStore();
    const before = createGate({ name: "vendor", store, limits: ["10/s"] });
    await before.run((permit) => permit.report({ throttled: true, waitMs: 1000 }));
    await advance(600_000);
    const after = createGate({ name: "vendor", store, limits });
    await after.run(() => {});
    await advance(1);
    expect(await learnedBy(after)).toEqual(learned);
  });

  test("is set anew once its quota proves to have a longer period", async () => {
    const gate = createGate();
    const spacedOverMs = [];
    gate.on("learned", ({ name, perMs }) => name === "learned spacing" && spacedOverMs.push(perMs));
    for (const resetMs of [10_000, 60_000]) {
      const quotas = [{ unit: "requests", limit: 600, remaining: 500, resetMs }];
      const slowCall = () => gate.run((permit) => sleep(5000).then(() => permit.report({ quotas })));
      await Promise.all([slowCall(), slowCall(), advance(12_000)]);
      await gate.run((permit) => permit.report({ throttled: true, waitMs: 1000 }));
      await advance(10_000);
    }
    expect(spacedOverMs).toEqual([10_350, 62_100]);
  });

  test("ends when the upstream raises the quota that it was taken from", async () => {
    const limit = (now) => (now < 120_000 ? 120 : 600);
    const limited = bucket({ limit, perMs: 60_000, headers: "exact" });
    const strays = [true];
    const upstream = (now) => ({
      ...limited(now),
      ...(now > 60_000 && strays.pop() && { throttled: true, waitMs: 1000 }),
    });
    const news = [];
    const onGate = (gate) => gate.on("learned", ({ name }) => news.push(name));
    const run = await simulate(upstream, { ms: 300_000, onGate });
    expect(news).toContain("learned spacing");
    expect(run.during(240_000).perSecond).toBeGreaterThan(0.93 * 10);
  });
});

test.each([
  ["a bucket", () => bucket({ limit: 10, headers: "exact" }), { remaining: 1, resetMs: 3_600_000 }, 0.93],
  // Its rounded resets cannot show how fast it refills.
  ["a bucket", () => bucket({ limit: 10, headers: "epoch" }), { remaining: 5, resetMs: 36_000_000 }, 0.55],
  ["a sliding counter", slidingCounter, { remaining: 50, resetMs: 36_000_000 }, 0.93],
])("%s is not locked by a few resets that are hours too long (%#)", async (_title, limiter, figures, leastUsed) => {
  const run = await simulate(wrongDuring(limiter(), 100_000, 103_000, figures), { callers: 40, ms: 300_000 });
  expect(run.during(200_000).perSecond).toBeGreaterThan(leastUsed * 10);
  expect(run.lost).toBe(0);
});

test("a bucket that takes minutes to give back one call is used in full, and not tested again and again", async () => {
  const upstream = bucket({ limit: 20, perMs: 3_600_000, headers: "exact" });
  const run = await simulate(upstream, { callers: 2, ms: 7_200_000 });
  // Of 59 calls, two may be left as headroom.
  expect(run.accepted).toBeGreaterThanOrEqual(57);
  expect([run.during(300_000).refused, run.lost]).toEqual([0, 0]);
});

describe("a small bucket that refills", () => {
  test("is followed at its own rate, though one call takes half of it", async () => {
    const upstream = bucket({ limit: 1, burst: 2, headers: "exact" });
    const run = await simulate(upstream, { replyMs: [1000, 3000], ms: 120_000 });
    expect(run.during(20_000).perSecond).toBeGreaterThan(0.9);
  });

  test("is not overrun for good after a reset that was too short", async () => {
    const upstream = wrongOnce(bucket({ limit: 5, headers: "exact" }), 10_000, { remaining: 0, resetMs: 100 });
    const settled = (await simulate(upstream, { ms: 60_000 })).during(20_000);
    expect(settled.refusedShare).toBeLessThan(0.01);
    expect(settled.perSecond).toBeGreaterThan(0.93 * 5);
  });
});

test("the time between two batches does not count towards the rate, though a daily quota is remembered across it", async () => {
  const limited = rollingWindow({ limit: 5, perMs: 1000 });
  const gate = createGate();
  let remaining = 100_000;
  const upstream = (now) => ({
    throttled: limited(now).throttled,
    quotas: [{ unit: "requests", limit: 100_000, remaining: --remaining, resetMs: 80_000_000 }],
  });
  const replyMsOf = ({ throttled }) => (throttled ? 20 : 100);
  const load = { batches: 4, restMs: [300_000, 300_000], ms: 2_000_000 };
  const seconds = await secondsOfBatches(load, () => sendBatch(gate, 100, upstream, replyMsOf));
  expect(Math.max(...seconds)).toBeLessThan(30);
});

test("one call tests the upstream after the longest of the waits that a burst drew", async () => {
  const gate = createGate();
  const permits = [await gate.acquire(), await gate.acquire()];
  for (const waitMs of [1000, 45_000]) {
    const permit = permits.pop();
    permit.report({ throttled: true, waitMs });
    permit.release();
  }
  let started = 0;
  const slowCall = () => {
    started++;
    return sleep(5000);
  };
  for (let call = 0; call < 20; call++) void gate.run(slowCall);
  await advance(45_050);
  expect(started).toBe(1);
});

test("a limit that falls just as stray refusals begin does not pass for more of them", async () => {
  let refusedShares = 0;
  for (let seed = 1; seed <= 20; seed++) {
    restartClock(seed);
    const [before, after] = [5, 3].map((limit) => ENFORCEMENTS.log({ limit, perMs: 1000 }));
    const upstream = (now) => ({
      throttled: now < 40_000 ? !before(now).isAccepted : Math.random() < 0.05 || !after(now).isAccepted,
    });
    const load = { limits: ["5/s"], callers: 10, transitMs: [15, 45], replyMs: [300, 900], ms: 190_000 };
    refusedShares += (await simulate(upstream, load)).during(40_000).refusedShare;
  }
  // This includes the strays.
  expect(refusedShares / 20).toBeLessThan(0.18);
});

test("a doubt of a wrong reset outlasts the refusals that another client causes", async () => {
  const unseen = { calls: 1, everyMs: 1500 };
  const load = { limits: ["2/s"], callers: 20, transitMs: [15, 45], replyMs: [35, 105], ms: 120_000, unseen };
  for (let seed = 1; seed <= 16; seed++) {
    restartClock(seed);
    const upstream = restating(slidingCounter({ limit: 2, perMs: 1000 }), ({ resetMs }) => Math.ceil(resetMs) * 1000);
    expect((await simulate(upstream, load)).perSecond).toBeGreaterThan(0.8);
  }
});

test("an outage that comes back with other stated waits is not taken for a low limit", async () => {
  const waits = [20_000, 40_000, 60_000];
  let [shutUntil, hasAccepted] = [0, true];
  const upstream = (now) => {
    if (now >= 90_000 && now >= shutUntil && hasAccepted && waits.length > 0) shutUntil = now + waits.shift();
    hasAccepted = now >= shutUntil;
    return { throttled: !hasAccepted, waitMs: hasAccepted ? null : shutUntil - now };
  };
  const run = await simulate(upstream, { callers: 20, replyMs: [200, 300], ms: 300_000 });
  expect(run.during(240_000).perSecond).toBeGreaterThan(0.9 * run.during(30_000, 90_000).perSecond);
});
