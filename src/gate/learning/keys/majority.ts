// A limit of the whole gate may be the vendor's, or only a cap. Either way it sets the pace of a key that makes most of the calls.

/** So many of the latest calls decide. */
const MOST_VOTES = 16;

/** Finds the scope of most of this worker's latest calls, by Boyer and Moore's majority vote. */
export class Majority {
  private scopeId: string | undefined;
  private votes = 0;
  private calls = 0;

  add(scopeId: string): void {
    if (this.votes === 0) this.scopeId = scopeId;
    this.votes = Math.min(this.votes + (scopeId === this.scopeId ? 1 : -1), MOST_VOTES);
    this.calls = Math.min(this.calls + 1, MOST_VOTES);
  }

  is(scopeId: string): boolean {
    return scopeId === this.scopeId && this.votes > this.calls / 2;
  }
}
