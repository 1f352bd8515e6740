// A max filter on goodput, as in BBR: the rate that the upstream has lately proved to accept.

export interface Run {
  accepted: number;
  /** How long it lasted, with the stop that ended it. */
  ms: number;
}

/** A short run may owe much to a burst, so each is taken to have been this much longer. */
const BURST_MS = 500;
/** It takes a few calls to prove a rate. A slower run disproves one in proportion to its calls, and wholly with many. */
const CALLS = { few: 5, many: 100 };

/** In calls a second, erring low. */
export const lowGoodputOf = ({ accepted, ms }: Run) => (accepted * 1000) / (ms + BURST_MS);

export function provenRateAfter(known: number, run: Run): number {
  const goodput = lowGoodputOf(run);
  if (goodput > known) return run.accepted > CALLS.few ? goodput : known;
  return known + (goodput - known) * Math.min(1, run.accepted / CALLS.many);
}
