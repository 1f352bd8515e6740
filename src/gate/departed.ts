import type { Permit } from "./types.js";

// A registered symbol is the same in the ESM and the CJS copy.
export const DEPARTED = Symbol.for("headgate.departed");

/** Says that the call's request is being written to a connection, this long after the call started. */
export function reportDeparture(permit: Permit, afterMs: number): void {
  (permit as { [DEPARTED]?: (afterMs: number) => void })[DEPARTED]?.(afterMs);
}
