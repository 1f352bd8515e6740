import { PRESENCE_MS } from "../presence.js";
import type { Database } from "./driver.js";
import type { Entry } from "./entry.js";

/** Whether the row of `gates` is still of use at the time that is bound to its three parameters. */
export const GATE_IS_KNOWN = `(confirmed_at + ${PRESENCE_MS} > ?
  OR EXISTS (SELECT 1 FROM workers WHERE workers.gate = gates.gate AND expires_at > ?)
  OR EXISTS (SELECT 1 FROM scopes WHERE scopes.gate = gates.gate AND expires_at > ?))`;

/** The gates and workers in a database. It leaves the store's clock alone, whose silences tell of outages. */
export class Register {
  private sweptAt = 0;

  constructor(private readonly database: Database) {}

  /** Runs inside a transaction. */
  writePending({ gate, worker, pending }: Entry): void {
    if (!pending) return;
    const { process, description, replacesAfterMs } = pending;
    const now = Date.now();
    if (Math.abs(now - this.sweptAt) > PRESENCE_MS) this.sweep(now);
    this.run("INSERT OR REPLACE INTO workers VALUES (?, ?, ?, ?)", gate, worker, process, now + PRESENCE_MS);
    this.run(
      `INSERT INTO gates VALUES (?, ?, ?)
        ON CONFLICT DO UPDATE SET description = excluded.description, confirmed_at = excluded.confirmed_at
        WHERE description = excluded.description OR abs(excluded.confirmed_at - confirmed_at) >= ?`,
      gate,
      description,
      now,
      replacesAfterMs,
    );
  }

  withdraw({ gate, worker }: Entry): void {
    this.run("DELETE FROM workers WHERE gate = ? AND worker = ?", gate, worker);
  }

  private sweep(now: number): void {
    this.run("DELETE FROM workers WHERE expires_at <= ?", now);
    this.run(`DELETE FROM gates WHERE NOT ${GATE_IS_KNOWN}`, now, now, now);
    this.sweptAt = now;
  }

  private run(sql: string, ...values: (string | number)[]): void {
    this.database.prepare(sql).run(...values);
  }
}
