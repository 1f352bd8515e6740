import type { Permit } from "./types.js";

// A registered symbol is the same in the ESM and the CJS copy.
export const EXPECT_DEPARTURE = Symbol.for("headgate.expectDeparture");

/** For a call whose request is about to go to its client. Returns what to call once the request has a connection. */
export function expectDeparture(permit: Permit): (() => void) | undefined {
  return (permit as { [EXPECT_DEPARTURE]?: () => () => void })[EXPECT_DEPARTURE]?.();
}
