import { runWorkers } from "./processes.js";

/** Whether `--only` keeps the case of this name. */
export const isChosen = (name, only = "") => name.toLowerCase().includes(only.toLowerCase());

/**
 * Measures every pair of a row and a column, round after round, so that a slow spell of the machine falls on all alike.
 * `measureOne` resolves with a record of figures, or with nothing where the pair does not apply.
 * Resolves with `samples(row, column, figure)`, which lists that figure's value in each round.
 */
export async function interleave({ rounds, only }, rows, columns, measureOne) {
  const taken = [];
  for (let round = 0; round < rounds; round++) {
    // Nobody always goes first.
    const order = rows.map((_, index) => rows[(index + round) % rows.length]);
    for (const column of columns) {
      for (const row of order) {
        const name = `${row}, ${column}`;
        const figures = isChosen(name, only) && (await measureOne(row, column));
        if (!figures) continue;
        taken.push({ row, column, figures });
        const shown = Object.entries(figures).map(([figure, value]) => `${figure} ${Number(value.toPrecision(4))}`);
        console.error(`${round + 1}/${rounds} ${name}: ${shown.join(", ")}`);
      }
    }
  }
  return (row, column, figure) =>
    taken.filter((one) => one.row === row && one.column === column).flatMap(({ figures }) => figures[figure] ?? []);
}

/** Runs a script of bench/workers in fresh processes, one per job. */
export function inFreshProcesses(script, ...jobs) {
  return runWorkers(new URL(`../workers/${script}`, import.meta.url), jobs, { execArgv: ["--expose-gc"] });
}
