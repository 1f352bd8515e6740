// Loaded ahead, or 64 processes that all load it at their first call could miss the deadline for first contact.
import "ioredis";
import { redisStore } from "headgate/redis";
import { contend } from "../support/contention.js";
import { answer } from "../support/processes.js";

let logs;

answer({
  ready() {},
  start({ url, limitName, workers }) {
    const store = redisStore(url);
    logs = Array.from({ length: workers }, () => contend(store, limitName));
  },
  logs: () => logs,
});
