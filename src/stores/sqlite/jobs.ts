import { monotonicNow } from "../../common/clock.js";
import { sleep } from "../../common/sleep.js";
import {
  type JobAdmin,
  type JobLock,
  type JobSave,
  type JobTable,
  LOCK_MS,
  type Run,
  type StoredJob,
} from "../jobs.js";
import { type Database, explainFailure, isLockedOut, LOCK_TIMEOUT_MS, transact } from "./driver.js";
import { openHeadgateDatabase } from "./schema.js";

// Names are stored as JSON, in which any text survives: NUL and lone surrogates too.

const LOCK = `INSERT INTO jobs (name, run, process, expires_at) VALUES (?, ?, ?, ?)
  ON CONFLICT DO UPDATE SET run = excluded.run, process = excluded.process, expires_at = excluded.expires_at
  WHERE run = excluded.run OR expires_at <= ?`;
const READ_LOCK = "SELECT run AS id, process, expires_at AS expiresAt FROM jobs WHERE name = ?";
const RENEW = "UPDATE jobs SET expires_at = ? WHERE name = ? AND run = ? RETURNING 1";
const SAVE = "UPDATE jobs SET checkpoint = ?, progress = ?, saved_at = ? WHERE name = ?";
const LOAD = "SELECT checkpoint FROM jobs WHERE name = ?";
const REMOVE = "DELETE FROM jobs WHERE name = ? AND expires_at <= ? RETURNING 1";
const UNLOCK = "UPDATE jobs SET run = NULL, expires_at = 0 WHERE name = ? AND run = ?";
const SWEEP = "DELETE FROM jobs WHERE checkpoint IS NULL AND expires_at <= ?";
const FIND = `SELECT progress, ? - saved_at AS savedAgoMs, iif(expires_at > ?, process, NULL) AS process
  FROM jobs WHERE checkpoint IS NOT NULL AND name = ?`;

/** Has a connection of its own, on which every commit reaches the disk. */
export class SqliteJobTable implements JobTable {
  private database: Database | undefined;
  private isClosed = false;

  constructor(private readonly path: string) {}

  lock(name: string, run: Run): Promise<JobLock> {
    return this.transact((database, now) => {
      database.prepare(LOCK).run(JSON.stringify(name), run.id, run.process, now + LOCK_MS, now);
      return database.prepare<JobLock>(READ_LOCK).get(JSON.stringify(name)) as JobLock;
    });
  }

  load(name: string): Promise<string | null> {
    return this.transact((database) => {
      const read = database.prepare<{ checkpoint: string | null }>(LOAD);
      return read.get(JSON.stringify(name))?.checkpoint ?? null;
    });
  }

  renew(name: string, runId: string, save?: JobSave): Promise<boolean> {
    return this.transact((database, now) => {
      const isHeld = database.prepare(RENEW).all(now + LOCK_MS, JSON.stringify(name), runId).length > 0;
      if (isHeld && save) database.prepare(SAVE).run(save.checkpoint, save.progress, now, JSON.stringify(name));
      return isHeld;
    });
  }

  unlock(name: string, runId: string): Promise<void> {
    return this.transact((database, now) => {
      database.prepare(UNLOCK).run(JSON.stringify(name), runId);
      database.prepare(SWEEP).run(now);
    });
  }

  /** Removes a job unless it is running. */
  remove(name: string): Promise<boolean> {
    return this.transact((database, now) => database.prepare(REMOVE).all(JSON.stringify(name), now).length > 0);
  }

  close(): void {
    this.isClosed = true;
    this.database?.close();
  }

  /** Waits for the file's lock without blocking the event loop. */
  private async transact<T>(work: (database: Database, now: number) => T): Promise<T> {
    for (const giveUpAt = monotonicNow() + LOCK_TIMEOUT_MS; !this.isClosed; await sleep(1)) {
      try {
        this.database ??= openHeadgateDatabase(this.path);
        const { database } = this;
        database.exec("PRAGMA synchronous = FULL");
        return transact(database, () => work(database, Date.now()));
      } catch (error) {
        if (!isLockedOut(error) || monotonicNow() > giveUpAt) throw explainFailure(this.path, error);
      }
    }
    throw new Error("the job has ended");
  }
}

/** Writes through `table`, since SQLite's own wait tries too seldom to get in between a busy job's commits. */
export function sqliteJobAdmin(database: Database, table: SqliteJobTable): JobAdmin {
  return {
    async jobNames() {
      const rows = database.prepare<{ name: string }>("SELECT name FROM jobs").all();
      return rows.map(({ name }) => JSON.parse(name));
    },
    findJob: async (name) => database.prepare<StoredJob>(FIND).get(Date.now(), Date.now(), JSON.stringify(name)),
    removeJob: (name) => table.remove(name),
  };
}
