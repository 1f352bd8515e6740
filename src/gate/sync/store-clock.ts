import { monotonicNow } from "../../common/clock.js";
import { LEASE_MS } from "../../stores/contract.js";

const FRESH_MS = 50;
/** When more first replies than this are lost in a row, that is what is usual. */
const MOST_LOST = 10;

/** Follows the store's clock from its replies, to tell the time there and how old a grant is. */
export class StoreClock {
  /** Store time minus monotonic time, as the quickest reply showed it. */
  private offsetMs: number | undefined;
  private toleranceMs = FRESH_MS;
  private lastAgeMs = 0;
  private lostInARow = 0;

  get isSet(): boolean {
    return this.offsetMs !== undefined;
  }

  now(monotonicTime = monotonicNow()): number {
    return monotonicTime + (this.offsetMs ?? 0);
  }

  /** Returns the monotonic time up to which the reply's grants are fresh enough to use. */
  observe(storeNow: number, sentAt: number, receivedAt: number, repeatedAt: number | undefined): number {
    const isFirst = this.offsetMs === undefined;
    // The store read its clock between sending and receiving, whatever earlier replies suggested.
    this.offsetMs = Math.min(
      Math.max(this.offsetMs ?? Number.NEGATIVE_INFINITY, storeNow - receivedAt),
      storeNow - sentAt,
    );
    const grantedAt = isFirst ? sentAt : storeNow - this.offsetMs;
    // Karn's rule: a reply that was made for an earlier try says nothing of how late replies usually are.
    this.lostInARow = repeatedAt !== undefined && grantedAt < repeatedAt ? this.lostInARow + 1 : 0;
    if (this.lostInARow > 0 && this.lostInARow <= MOST_LOST) return grantedAt + FRESH_MS;
    const freshUntil = grantedAt + this.toleranceMs;
    // A process that is always slow to read its replies must still get calls through. Two replies show how slow it is.
    const ageMs = receivedAt - grantedAt;
    const usualAgeMs = Math.min(ageMs, this.lastAgeMs);
    this.lastAgeMs = ageMs;
    const isLate = receivedAt > freshUntil;
    this.toleranceMs = isLate
      ? Math.min(2 * Math.max(this.toleranceMs, usualAgeMs), LEASE_MS / 2)
      : Math.max(FRESH_MS, this.toleranceMs * 0.9);
    return freshUntil;
  }
}
