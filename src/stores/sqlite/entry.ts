import type { Presence } from "../presence.js";

/** One worker's entry in the register. Only its latest announcement is ever written, by whichever write gets through. */
export class Entry {
  /** Announced, but not yet in the file. */
  pending: Presence | undefined;
  isInFile = false;

  constructor(
    readonly gate: string,
    readonly worker: string,
  ) {}

  update(presence: Presence): void {
    // News is still news if a heartbeat overtakes it.
    const replacesAfterMs = Math.min(presence.replacesAfterMs, (this.pending ?? presence).replacesAfterMs);
    this.pending = { ...presence, replacesAfterMs };
  }

  /** Says that a transaction with whatever was pending has been committed. */
  committed(): void {
    this.isInFile ||= this.pending !== undefined;
    this.pending = undefined;
  }
}
