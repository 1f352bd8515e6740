import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { onTestFinished, vi } from "vitest";

export const HOUR = 3_600_000;
export const never = () => new Promise(() => {});
export const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
export const range = (length) => Array.from({ length }, (_, index) => index);
export const until = (condition) => vi.waitUntil(condition, { timeout: 120_000, interval: 5 });

/** A concurrent test must pass its context. */
export function scratchFolder(context = { onTestFinished }) {
  const folder = mkdtempSync(join(tmpdir(), "headgate-"));
  context.onTestFinished(() => rmSync(folder, { recursive: true, force: true }));
  return folder;
}

export function memoryCheckpoint() {
  const store = {
    text: null,
    load: () => store.text,
    save(text) {
      store.text = text;
    },
  };
  return store;
}

/** The error that `promise` rejects with. */
export function failureOf(promise) {
  return promise.then(
    (value) => Promise.reject(new Error(`expected a rejection, got ${JSON.stringify(value)}`)),
    (error) => error,
  );
}

/** Runs fake timers until `promise` settles. */
export async function finish(promise) {
  let isSettled = false;
  const settle = () => {
    isSettled = true;
  };
  promise.then(settle, settle);
  while (!isSettled) await vi.advanceTimersToNextTimerAsync();
  return promise;
}

/** A table for `drain`, which logs each step that finds rows. Times count from its making. */
export function fakeTable(rows) {
  const madeAt = Date.now();
  const table = {
    left: rows,
    log: [],
    step({ size }) {
      const count = Math.min(size, table.left);
      table.left -= count;
      if (count > 0) table.log.push({ at: Date.now() - madeAt, count });
      return { count };
    },
  };
  return table;
}

/** The most that a log has in any span of `spanMs`. */
export function busiest(log, spanMs) {
  let [first, sum, most] = [0, 0, 0];
  for (const { at, count = 1 } of log) {
    sum += count;
    while (log[first].at <= at - spanMs) sum -= log[first++].count ?? 1;
    most = Math.max(most, sum);
  }
  return most;
}

/** Starts a script, named from this folder. It is killed when the test ends. */
export function startScript(name, args = [], { execArgv = [], cwd } = {}) {
  const child = spawn(process.execPath, [...execArgv, fileURLToPath(new URL(name, import.meta.url)), ...args], { cwd });
  const run = { child, stdout: "", stderr: "" };
  for (const stream of ["stdout", "stderr"]) {
    child[stream].on("data", (text) => {
      run[stream] += text;
    });
  }
  run.ended = once(child, "close").then(([code, signal]) => ({ code, signal, stdout: run.stdout, stderr: run.stderr }));
  run.kill = (signal = "SIGKILL") => {
    child.kill(signal);
    return run.ended;
  };
  onTestFinished(() => run.kill());
  return run;
}
