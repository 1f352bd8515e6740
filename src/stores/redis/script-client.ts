import { monotonicNow } from "../../common/clock.js";
import { sleep } from "../../common/sleep.js";
import { GRACE_MS, type Reply } from "../contract.js";
import type { Connection } from "./connection/connection.js";
import { explain } from "./connection/failures.js";
import { NoReply } from "./connection/watched-client.js";
import { RecoveryCache } from "./recovery/recovery-cache.js";
import { Reader } from "./wire/bytes.js";
import type { Change, Operations } from "./wire/operations.js";
import { DEADLINE_MS, type GateKeys, keysOf, Status } from "./wire/protocol.js";
import { readResult, type ScriptResult } from "./wire/reply.js";
import { encodeRequest, type ScriptRequest, type WorkerState } from "./wire/request.js";
import { RequestBody } from "./wire/request-body.js";

const CHANGES_AT_ONCE = 500;
const EARLY_RETRY_MS = 100;
const EVICTION_CHECK_MS = 10_000;
const MOST_LATE_TRIES = 3;

/** Operations for Redis, which take effect once however often they are tried. */
export interface Message {
  operations: Operations;
  request?: ScriptRequest | undefined;
}

/** One worker's numbered requests to the script, one at a time, and what it does when Redis has lost their effects. */
export class ScriptClient {
  readonly recoveryCache = new RecoveryCache();
  scopesToSweep: string[] = [];
  private readonly keys: GateKeys;
  private readonly state: WorkerState;
  private latest: ScriptRequest | undefined;
  /** What must be sent before anything else. */
  private readonly backlog: Message[] = [];
  private evictionCheckAt = 0;
  private failedAt = Number.NEGATIVE_INFINITY;
  private repliedAt = monotonicNow();

  constructor(
    gate: string,
    worker: string,
    private readonly connection: Connection,
  ) {
    this.keys = keysOf(gate, worker);
    this.state = {
      worker,
      acknowledged: 0,
      epoch: 0,
      gateKeptUntil: 0,
      replyKeptUntil: 0,
      now: 0,
      followsOutage: false,
      checksServer: true,
      checksEviction: false,
    };
  }

  get hasBegun(): boolean {
    return this.state.now > 0;
  }

  /** Whether the connection has dropped since the last reply, so that Redis may have lost usage that still counts. */
  get mayHaveToRestore(): boolean {
    return this.connection.droppedAt > this.repliedAt && this.recoveryCache.keptUntil > this.now();
  }

  get hasBacklog(): boolean {
    return this.backlog.length > 0;
  }

  /** The store's time, as near as can be told. */
  now(): number {
    return this.hasBegun ? this.state.now + monotonicNow() - this.repliedAt : Date.now();
  }

  /** Has the changes sent ahead of the next message. */
  enqueue(changes: Iterable<Change>): void {
    this.backlog.push(...inMessages(changes));
  }

  async send(message: Message): Promise<Reply> {
    try {
      for (let lateTries = 0; lateTries < MOST_LATE_TRIES; ) {
        const next = this.backlog[0] ?? message;
        const request = this.requestFor(next);
        const sentAt = monotonicNow();
        const reader = new Reader(await this.sendOnce(request, sentAt));
        const status = reader.byte();
        if (status === Status.EARLY) {
          await sleep(EARLY_RETRY_MS);
          continue;
        }
        const wall = reader.number();
        this.connection.noteWallTime(wall, sentAt);
        if (status === Status.LATE) lateTries++;
        else if (status === Status.LOST) this.beginEpoch(reader.number(), message);
        else {
          const reply = this.accept(readResult(reader, wall, request.body), request);
          if (next === message) return reply;
          this.backlog.shift();
        }
      }
      throw new Error("requests take too long to reach it");
    } catch (error) {
      this.failedAt = monotonicNow();
      this.state.followsOutage = this.state.checksServer = true;
      throw explain(error, this.connection.hasAnswered);
    }
  }

  /** The last reply may go, unless a copy of a request could still be on its way. */
  async end(): Promise<void> {
    if (this.hasBegun && monotonicNow() > this.failedAt + DEADLINE_MS)
      await this.connection.tryEvaluate('redis.call("DEL", KEYS[1])', [this.keys.lastReply]);
  }

  /** A message is numbered when it is first sent, and again if others have had to go before it. */
  private requestFor(message: Message): ScriptRequest {
    const earlier = message.request;
    const { latest } = this;
    if (earlier && earlier === latest) return earlier;
    const { operations } = message;
    const body = new RequestBody(operations, this.keys);
    const inDoubtSince = earlier?.inDoubtSince === undefined ? undefined : Number.NEGATIVE_INFINITY;
    this.latest = message.request = { sequence: (latest?.sequence ?? 0) + 1, body, inDoubtSince };
    return this.latest;
  }

  private sendOnce(request: ScriptRequest, sentAt: number): Promise<Buffer> {
    const { connection, state } = this;
    const { body } = request;
    const { asks, updates } = body.operations;
    if (connection.droppedAt > this.repliedAt) {
      state.checksServer = true;
      state.followsOutage ||= sentAt < connection.droppedAt + GRACE_MS;
    }
    state.checksEviction =
      body.hasBudget &&
      sentAt >= this.evictionCheckAt &&
      (asks.length > 0 || updates.some(({ op }) => op === "charge"));
    const wall = connection.wallOffsetMs === undefined ? undefined : sentAt + connection.wallOffsetMs;
    return connection.exchange(body.keys, encodeRequest(request, state, sentAt, wall)).catch((error) => {
      if (error instanceof NoReply && wall !== undefined) request.inDoubtSince ??= sentAt;
      throw error;
    });
  }

  private accept(result: ScriptResult, request: ScriptRequest): Reply {
    const { state, recoveryCache } = this;
    const { reply } = result;
    recoveryCache.note(result, request.body.scopes.keys());
    this.repliedAt = monotonicNow();
    if (state.checksEviction) this.evictionCheckAt = this.repliedAt + EVICTION_CHECK_MS;
    state.acknowledged = request.sequence;
    state.epoch = result.epoch;
    state.gateKeptUntil = Math.max(result.gateKeptUntil, recoveryCache.keptUntil);
    state.replyKeptUntil = result.replyKeptUntil;
    state.now = reply.now;
    state.checksServer = false;
    // A repeat may get the stored reply to its first copy, and then the store has not heard of the outage.
    state.followsOutage &&= request.inDoubtSince !== undefined;
    if (result.due.length > 0) this.scopesToSweep = result.due;
    return reply;
  }

  private beginEpoch(epoch: number, message: Message): void {
    Object.assign(this.state, { epoch, acknowledged: 0, now: Math.min(this.state.now, epoch) });
    this.evictionCheckAt = 0;
    for (const { request } of [message, ...this.backlog])
      if (request?.inDoubtSince !== undefined) request.inDoubtSince = Number.NEGATIVE_INFINITY;
    this.backlog.unshift(...inMessages(this.recoveryCache.restorations(this.now())));
  }
}

function inMessages(changes: Iterable<Change>): Message[] {
  const all = [...changes];
  return Array.from({ length: Math.ceil(all.length / CHANGES_AT_ONCE) }, (_, index) => ({
    operations: {
      updates: all.slice(index * CHANGES_AT_ONCE, (index + 1) * CHANGES_AT_ONCE),
      asks: [],
      reads: [],
      isMaintenance: true,
    },
  }));
}
