/** Seeded streams of requests, as a few workers might send them, for comparing stores. */

export function seededRandom(seed) {
  let state = seed;
  return () => {
    state = (Math.imul(state, 1664525) + 1013904223) >>> 0;
    return (Math.imul(state ^ (state >>> 15), 2246822519) >>> 0) / 2 ** 32;
  };
}

export const RATE_KINDS = ["slidingWindow", "bucket", "intervalBucket", "fixedWindow", "slidingCounter"];
const KINDS = [...RATE_KINDS, "concurrency", "budget", "ramp"];
const NAMES = ["a", 'b"\\', "\0é", "\ud800"];
const DAY_MS = 86_400_000;

export class Operations {
  /** What has been granted, for later updates to refer to. */
  charges = [];
  versions = new Map();

  constructor(seed) {
    this.random = seededRandom(seed);
    this.perMs = this.pick([100, 1000, 60_000, DAY_MS]);
    this.scopes = ["", '"x"', '{"y":"}"}'].map((id) => ({
      id,
      limits: NAMES.filter(() => this.chance(0.4)).map((name) => this.limit(name, this.pick(KINDS))),
    }));
  }

  pick = (choices) => choices[Math.floor(this.random() * choices.length)];
  chance = (share) => this.random() < share;
  amount = () => this.pick([0, 0.1, 1, 1, 2, 3, 1e-9, 1 / 3, this.random() * 5]);
  some = (most, make) => Array.from({ length: Math.floor(this.random() * (most + 1)) }, make);

  limit(name, kind) {
    const size = this.pick([5, 5.5, 20, 100, 5000]);
    const unit = kind === "concurrency" ? this.pick(["", "tokens"]) : this.pick(["requests", "tokens"]);
    const limit = { kind, name, unit, size, burst: 0, perMs: this.perMs, transitMs: this.pick([0, this.perMs / 4]) };
    if (kind === "bucket" || kind === "intervalBucket") limit.burst = this.pick([0, 5, size]);
    if (kind === "concurrency") Object.assign(limit, { perMs: 0, transitMs: 0, maxSize: this.pick([undefined, 50]) });
    if (kind === "ramp" || kind === "quota") limit.remoteOnly = this.chance(0.5);
    if (kind === "ramp") limit.burst = this.pick([0, 2]);
    if (kind === "budget") {
      Object.assign(limit, { perMs: this.pick([0, this.perMs]), transitMs: 0, waitsWhenExhausted: this.chance(0.3) });
      if (this.chance(0.1)) limit.size = Number.POSITIVE_INFINITY;
    }
    if ((kind === "budget" || kind === "fixedWindow") && limit.perMs === DAY_MS)
      limit.calendar = { period: "day", timeZone: this.pick(["UTC", "America/Santiago"]) };
    return limit;
  }

  /** Mostly far less than a period, and sometimes none. */
  stepMs() {
    const span = this.pick([0, 1, 20, 20, this.perMs / 50, this.perMs / 50, this.perMs / 5]);
    return this.chance(0.02) ? Math.round(this.perMs * 3 * this.random()) : Math.round(span * this.random() * 8) / 8;
  }

  request(sequence, now) {
    // A deploy with a new size.
    if (this.chance(0.02)) {
      this.scopes = this.scopes.map(({ id, limits }) => ({
        id,
        limits: limits.map((limit) => ({ ...limit, size: this.pick([5, 30, limit.size]) })),
      }));
    }
    return {
      sequence,
      updates: this.some(3, () => this.update(now)),
      asks: this.some(3, () => this.ask()),
      reads: this.scopes.filter(() => this.chance(0.3)),
    };
  }

  ask() {
    const [gate, ...keys] = this.scopes;
    const scopes = [...keys.filter(() => this.chance(0.4)), gate];
    const hasBudget = scopes.some(({ limits }) => limits.some(({ kind }) => kind === "budget"));
    return {
      scopes,
      cost: { requests: 1, tokens: this.amount(), ...this.pick([{}, {}, { billed_tokens: this.amount() }]) },
      minTransitMs: this.pick([undefined, 0, 30]),
      count: hasBudget ? 1 : this.pick([1, 1, 3, 40]),
      behind: this.pick([0, 0, 7]),
      waits: this.chance(0.8),
      leadMs: this.pick([0, 0, 3, this.perMs / 10]),
      spareMs: hasBudget ? 2 : undefined,
    };
  }

  update(now) {
    const charge = this.pick(this.charges);
    if (!charge || this.chance(0.15)) return this.scopeUpdate(now);
    const { scope, limit, amount, at, grantedAt } = charge;
    const isLeased = limit.kind === "concurrency" || limit.kind === "budget";
    if (isLeased && this.chance(0.6)) return { op: "hold", scope, limit, amount: this.pick([0, 0, amount]), at };
    const seen = {
      remaining: this.pick([0, 3, 50]),
      resetMs: this.perMs * this.random(),
      grantedAt,
      putsOffReset: this.chance(0.2),
    };
    return this.pick([
      { op: "arrive", scope, limit, amount, at },
      { op: "settle", scope, limit, from: amount, to: this.pick([0, this.amount()]), at, arrived: this.chance(0.5) },
      { op: "charge", scope, limit, amount: this.amount() },
      { op: "charge", scope, limit, amount, ...(!isLeased && { at: now + this.perMs / 8 }) },
      { op: "observe", scope, limit, amount, at, ...seen },
    ]);
  }

  scopeUpdate(now) {
    const scope = this.pick(this.scopes);
    const op = this.pick(["pause", "resume", "resume", "leave", "undo", "undo", "learn", "learn"]);
    if (op === "pause") return { op, scope, ms: this.pick([10, 10, this.perMs / 10, 9e15]) };
    const ifVersion = this.pick(["", this.versions.get(scope.id) ?? ""]);
    if (op === "undo") return { op, scope, ifVersion };
    if (op !== "learn") return { op, scope };
    const kinds = ["ramp", "quota", "bucket"].filter(() => this.chance(0.5));
    const knowledge = {
      version: String(this.random()),
      memo: '{"note":"\\u0000"}',
      limits: kinds.map((kind) => ({ ...this.limit(`learned ${kind}`, kind), until: now + this.perMs * 2 })),
      sizes: NAMES.map((name) => ({ name, size: this.pick([1, 25, 900]) })),
      expiresAt: now + this.perMs * this.pick([1, 3]),
    };
    return { op, scope, ifVersion, knowledge, pauseMs: this.pick([undefined, undefined, 15]) };
  }

  /** Takes in a reply. `chargesOf` lists what one granted call of an ask was charged. */
  observe({ asks }, reply, chargesOf) {
    for (const [scopeId, { version }] of reply.learned ?? []) this.versions.set(scopeId, version);
    for (const [index, { granted }] of reply.answers.entries())
      if (granted) this.charges.push(...chargesOf(asks[index]));
    this.charges = this.charges.slice(-12);
  }
}
