import { budget, fixedWindow, leakyBucket, slidingCounter, slidingWindow, tokenBucket } from "headgate";

// The program that wrote the files in test/fixtures/format-*. Its periods are so long that nothing in them has aged.
const CENTURY = 36_500 * 86_400_000;

export const GATE = {
  name: "vendor {é}",
  limits: [
    slidingWindow({ limit: 10, per: CENTURY }),
    tokenBucket({ limit: 1, per: CENTURY, burst: 10 }),
    tokenBucket({ limit: 10, per: CENTURY, refill: "interval", name: "topped up" }),
    leakyBucket({ limit: 1, per: CENTURY, unit: "exports" }),
    fixedWindow({ limit: 10, per: CENTURY }),
    slidingCounter({ limit: 10, per: CENTURY }),
    budget({ limit: 100, unit: "usd" }),
    budget({ limit: 5, unit: "usd", perKey: "tenant" }),
  ],
};

export const KEY = { tenant: "acme" };
export const PAUSED_KEY = { tenant: "overdue" };
export const ITEMS = Array.from({ length: 10 }, (_, id) => ({ id }));

// In the files named "learned", replies left this gate 7 of 10 requests. The cap on a reset was lifted so that they last.
export const LEARNING_GATE = { name: "learning" };
