// Shorthands for the cells of bench/matrix/simulation.js.
import { simulate } from "../../bench/matrix/simulation.js";

export const perSecond = (limit, enforcement, more) => ({ limit, perMs: 1000, enforcement, ...more });
export const perMinute = (limit, enforcement, more) => ({ limit, perMs: 60_000, enforcement, ...more });
export const QUICK = [0, 10];

/** A cell's figures, averaged over eight seeds. */
export async function meansOf(cell) {
  const runs = [];
  for (let seed = 1; seed <= 8; seed++) runs.push(await simulate({ callers: 60, ...cell, seed }));
  const mean = (figure) => runs.reduce((sum, run) => sum + run[figure], 0) / runs.length;
  return { used: mean("used"), refused: mean("refused"), lost: mean("lost") };
}
