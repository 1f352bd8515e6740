import * as headgate from "headgate";
import { openStore } from "../../test/support/open-store.js";

const { concurrency, fixedWindow, leakyBucket, slidingCounter, slidingWindow, tokenBucket } = headgate;
const LIMITS = { concurrency, fixedWindow, leakyBucket, slidingCounter, slidingWindow, tokenBucket };

/** Limits cross between processes as plain data: `"50/s"`, or `{ tokenBucket: { limit: 100, per: "1s" } }`. */
export function readLimit(limit) {
  if (typeof limit === "string") return limit;
  const [[kind, options]] = Object.entries(limit);
  return LIMITS[kind](options);
}

export default async function createClient({ name = "upstream", store, limits = [], fetchOptions }) {
  const gate = headgate.createGate({ name, store: await openStore(store), limits: limits.map(readLimit) });
  return headgate.throttledFetch({ gate, ...fetchOptions });
}
