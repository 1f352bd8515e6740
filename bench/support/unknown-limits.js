import { setTimeout as sleep } from "node:timers/promises";
import { runFleet } from "./fleet.js";
import { windowShare } from "./judge.js";
import { percent, spread, table, whole } from "./report.js";
import { isChosen } from "./rounds.js";
import { using } from "./scenarios.js";
import { startShifting } from "./shifting.js";

const CALLERS = 200;
export const ALONE = { name: "Headgate, one process", workers: 1, store: "memory" };
export const FOUR = { name: "Headgate, four on SQLite", workers: 4 };
export const RETRY = { name: "Retry on Retry-After", workers: 1, client: new URL("retry-client.js", import.meta.url) };

export const refusedShare = (log) => log.filter(({ status }) => status === 429).length / log.length;

export function between(log, fromMs, toMs = Number.POSITIVE_INFINITY) {
  return log.filter(({ at }) => at - log[0].at >= fromMs && at - log[0].at < toMs);
}

/** A limit that halves and then doubles. Each phase is judged from five windows after its change. */
export function changing(title, limit, perMs, headers) {
  const limits = [limit, limit / 2, limit];
  const phaseMs = 10 * perMs;
  return {
    title,
    start: () => startShifting("limited", { limits, phaseMs, perMs, headers }),
    durationMs: 3 * phaseMs + 500,
    figures({ log }) {
      const spans = [1, 2].map((phase) => [phase * phaseMs + 5 * perMs, (phase + 1) * phaseMs]);
      const shares = spans.map((span, index) =>
        windowShare(log, { limit: limits[index + 1], perMs }, ...span.map((ms) => log[0].at + ms)),
      );
      return { refused: refusedShare(spans.flatMap((span) => between(log, ...span))), used: Math.min(...shares) };
    },
  };
}

async function measureOne({ start, durationMs, unseenGapMs, figures }, { name, ...client }) {
  const run = await using(start(), async (upstream) => {
    const callUnseen = () => fetch(`${upstream.url}?worker=unseen`, { method: "HEAD" }).catch(() => {});
    const unseen = unseenGapMs && setInterval(callUnseen, unseenGapMs);
    return runFleet(upstream, { ...client, callers: CALLERS / client.workers, durationMs }).finally(() =>
      clearInterval(unseen),
    );
  });
  return { ...figures(run), lost: run.statuses.reduce((sum, statuses) => sum + (statuses[429] ?? 0), 0) };
}

/**
 * Measures clients that are told no limit, and returns the table. A case is `[upstream, client]`.
 * The cases of one group mostly sleep, so they run side by side, each on a server of its own.
 */
export async function measureGroups(groups, { rounds, only }) {
  const isWanted = ([{ title }, { name }]) => isChosen(`${title}, ${name}`, only);
  const cases = groups.flat().filter(isWanted);
  const taken = new Map(cases.map((one) => [one, []]));
  for (let round = 0; round < rounds; round++) {
    for (const group of groups) {
      const runs = group.filter(isWanted).map(async (one, index) => {
        // One after another, so that their bursts do not compete for the processor.
        await sleep(index * 1100);
        taken.get(one).push(await measureOne(...one));
      });
      await Promise.all(runs);
    }
  }
  const cell = (one, figure, format) =>
    spread(
      taken.get(one).map((figures) => figures[figure]),
      format,
    );
  const rows = [...new Set(cases.map(([upstream]) => upstream))]
    .flatMap((upstream) => cases.filter((one) => one[0] === upstream))
    .map((one) => [
      one[0].title,
      one[1].name,
      cell(one, "refused", percent),
      cell(one, "used", percent),
      cell(one, "lost", whole),
    ]);
  return table(["Upstream", "Client", "429s", "Quota used", "Calls lost"], rows);
}
