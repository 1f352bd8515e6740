import { connectRedis, createBottleneck } from "./limiters.js";

const gapOfOneWorker = ({ limit, perMs, workers }) => (workers * perMs) / limit;

async function flexibleQueue(create) {
  const library = await import("rate-limiter-flexible");
  const queue = new library.RateLimiterQueue(await create(library));
  return (url) => queue.removeTokens(1).then(() => fetch(url));
}

/**
 * Each peer around `fetch`, for one worker of a fleet. All space their calls evenly, which draws far fewer 429s than
 * their windows and reservoirs do. Those that cannot share a quota take an equal part of it each.
 */
export const PEER_CLIENTS = {
  "Bottleneck, Redis": async ({ store, limit, perMs }) =>
    (await createBottleneck(store, { minTime: perMs / limit })).wrap(fetch),

  "Bottleneck, Redis, 5% margin": async ({ store, limit, perMs }) =>
    (await createBottleneck(store, { minTime: (1.05 * perMs) / limit })).wrap(fetch),

  "rate-limiter-flexible, Redis": ({ store, limit, perMs }) =>
    flexibleQueue(async ({ RateLimiterRedis }) => {
      const storeClient = await connectRedis(store);
      return new RateLimiterRedis({ storeClient, points: limit, duration: perMs / 1000, execEvenly: true });
    }),

  // Its Redis store counts in whole seconds. With a script of the user's, or in memory, it can space calls finely.
  "rate-limiter-flexible, Redis, own Lua": ({ store, limit, perMs }) =>
    flexibleQueue(async ({ RateLimiterRedis }) => {
      // Redis keeps a key through the last millisecond of its life.
      const customIncrTtlLuaScript = `
        local isFirst = redis.call("SET", KEYS[1], 1, "PX", ${perMs / limit - 1}, "NX")
        return { isFirst and 1 or 2, redis.call("PTTL", KEYS[1]) }`;
      const storeClient = await connectRedis(store);
      return new RateLimiterRedis({ storeClient, points: 1, duration: 1, customIncrTtlLuaScript });
    }),

  "rate-limiter-flexible, a quarter each": (job) =>
    flexibleQueue(
      ({ RateLimiterMemory }) => new RateLimiterMemory({ points: 1, duration: gapOfOneWorker(job) / 1000 }),
    ),

  "p-queue, a quarter each": async (job) => {
    const { default: PQueue } = await import("p-queue");
    const queue = new PQueue({ intervalCap: 1, interval: gapOfOneWorker(job) });
    return (url) => queue.add(() => fetch(url));
  },

  "p-throttle, a quarter each": async (job) => {
    const { default: pThrottle } = await import("p-throttle");
    return pThrottle({ limit: 1, interval: gapOfOneWorker(job) })(fetch);
  },

  "limiter, a quarter each": async (job) => {
    const { TokenBucket } = await import("limiter");
    // A second token makes up for late timers.
    const bucket = new TokenBucket({ bucketSize: 2, tokensPerInterval: 1, interval: gapOfOneWorker(job) });
    return (url) => bucket.removeTokens(1).then(() => fetch(url));
  },
};

export default (job) => PEER_CLIENTS[job.peer](job);
