import { fork } from "node:child_process";
import { once } from "node:events";

/**
 * Starts a script that calls `answer`. `ask(name, argument)` runs one of its handlers, one question at a time,
 * and rejects if the process dies first.
 */
export function startProcess(script, execArgv = [], env = {}) {
  const child = fork(script, { execArgv, env: { ...process.env, ...env }, serialization: "advanced" });
  const exited = once(child, "exit");
  const died = exited.then(([code, signal]) => {
    throw new Error(`${script} ended with ${signal ?? `code ${code}`}`);
  });
  const listening = Promise.race([once(child, "message"), died]);
  let latest = listening.catch(() => {});
  return {
    ask(name, argument) {
      const reply = latest.then(async () => {
        await listening;
        child.send({ name, argument }, () => {});
        const [{ result }] = await Promise.race([once(child, "message"), died]);
        return result;
      });
      latest = reply.catch(() => {});
      return reply;
    },
    async stop(signal = "SIGTERM") {
      child.kill(signal);
      await exited;
    },
  };
}

/** The child's side of `startProcess`. It ends with its parent, and always by way of its "exit" listeners. */
export function answer(handlers) {
  for (const event of ["disconnect", "SIGTERM", "SIGHUP"]) process.on(event, () => process.exit());
  // Ctrl-C reaches the whole process group. The parent decides what ends when.
  process.on("SIGINT", () => {});
  process.on("message", async ({ name, argument }) => {
    process.send({ result: await handlers[name](argument) }, () => {});
  });
  process.send("listening", () => {});
}

/**
 * Runs `script` once per job, each in a fresh process. Every one finishes its `prepare(job)` handler before any
 * starts its `run()`. Resolves with their results, once all have exited.
 */
export async function runWorkers(script, jobs, { execArgv, env, signal } = {}) {
  signal?.throwIfAborted();
  const workers = jobs.map(() => startProcess(script, execArgv, env));
  const stop = () => Promise.all(workers.map((worker) => worker.stop("SIGKILL")));
  signal?.addEventListener("abort", stop);
  try {
    await Promise.all(workers.map((worker, index) => worker.ask("prepare", jobs[index])));
    return await Promise.all(workers.map((worker) => worker.ask("run")));
  } finally {
    signal?.removeEventListener("abort", stop);
    await stop();
  }
}
