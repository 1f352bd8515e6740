import { monotonicNow } from "../../common/clock.js";
import { sleep } from "../../common/sleep.js";
import { GRACE_MS, type Reply } from "../contract.js";
import { Reader } from "./bytes.js";
import { type Connection, NoReply } from "./connection.js";
import { explain } from "./failures.js";
import { type Change, type Content, Payload } from "./payload.js";
import { DEADLINE_MS, type GateKeys, keysOf, Status } from "./protocol.js";
import { Recollection } from "./recollection.js";
import { type Outcome, readOutcome } from "./reply.js";
import { encodeRequest, type ScriptRequest, type Standing } from "./request.js";

const CHANGES_AT_ONCE = 500;
const EARLY_RETRY_MS = 100;
const EVICTION_CHECK_MS = 10_000;
const MOST_LATE_TRIES = 3;

/** Something to say to Redis, which takes effect once however often it is tried. */
export interface Message {
  content: Content;
  request?: ScriptRequest | undefined;
}

/** One worker's numbered requests to the script, one at a time, and what it does when Redis has lost their effects. */
export class Conversation {
  readonly recollection = new Recollection();
  /** Scopes to sweep. */
  due: string[] = [];
  private readonly keys: GateKeys;
  private readonly standing: Standing;
  private latest: ScriptRequest | undefined;
  /** What must be said before anything else. */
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
    this.standing = {
      worker: Buffer.from(worker),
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
    return this.standing.now > 0;
  }

  get hasBacklog(): boolean {
    return this.backlog.length > 0;
  }

  /** The store's time, as near as can be told. */
  now(): number {
    return this.hasBegun ? this.standing.now + monotonicNow() - this.repliedAt : Date.now();
  }

  /** Has the changes sent ahead of the next message. */
  owe(changes: Iterable<Change>): void {
    this.backlog.push(...inMessages(changes));
  }

  async say(message: Message): Promise<Reply> {
    try {
      for (let lateTries = 0; lateTries < MOST_LATE_TRIES; ) {
        const next = this.backlog[0] ?? message;
        const request = this.requestFor(next);
        const reader = new Reader(await this.send(request));
        const status = reader.byte();
        if (status === Status.EARLY) {
          await sleep(EARLY_RETRY_MS);
          continue;
        }
        const wall = reader.number();
        this.connection.wallOffsetMs = wall - monotonicNow();
        if (status === Status.LATE) lateTries++;
        else if (status === Status.LOST) this.beginEpoch(reader.number(), message);
        else {
          const reply = this.accept(readOutcome(reader, wall, request.payload), request);
          if (next === message) return reply;
          this.backlog.shift();
        }
      }
      throw new Error("requests take too long to reach it");
    } catch (error) {
      this.failedAt = monotonicNow();
      this.standing.followsOutage = this.standing.checksServer = true;
      throw explain(error, this.connection.hasAnswered);
    }
  }

  /** The last reply may go, unless a copy of a request could still be on its way. */
  async end(): Promise<void> {
    if (this.hasBegun && monotonicNow() > this.failedAt + DEADLINE_MS)
      await this.connection.tryCall("del", [this.keys.lastReply]);
  }

  /** A message is numbered when it is first sent, and again if others have had to go before it. */
  private requestFor(message: Message): ScriptRequest {
    const earlier = message.request;
    const { latest } = this;
    if (earlier && earlier === latest) return earlier;
    const { content } = message;
    const payload = latest?.payload.alsoSays(content) ? latest.payload : new Payload(content, this.keys);
    const inDoubtSince = earlier?.inDoubtSince === undefined ? undefined : Number.NEGATIVE_INFINITY;
    this.latest = message.request = { sequence: (latest?.sequence ?? 0) + 1, payload, inDoubtSince };
    return this.latest;
  }

  private send(request: ScriptRequest): Promise<Buffer> {
    const { connection, standing } = this;
    const sentAt = monotonicNow();
    const { payload } = request;
    const { asks, updates } = payload.content;
    if (connection.droppedAt > this.repliedAt) {
      standing.checksServer = true;
      standing.followsOutage ||= sentAt < connection.droppedAt + GRACE_MS;
    }
    standing.checksEviction =
      payload.hasBudget &&
      sentAt >= this.evictionCheckAt &&
      (asks.length > 0 || updates.some(({ op }) => op === "charge"));
    const wall = connection.wallOffsetMs === undefined ? undefined : sentAt + connection.wallOffsetMs;
    return connection.runScript(payload.keys, encodeRequest(request, standing, sentAt, wall)).catch((error) => {
      if (error instanceof NoReply && wall !== undefined) request.inDoubtSince ??= sentAt;
      throw error;
    });
  }

  private accept(outcome: Outcome, request: ScriptRequest): Reply {
    const { standing, recollection } = this;
    const { reply } = outcome;
    recollection.note(outcome, request.payload.scopes.keys());
    this.repliedAt = monotonicNow();
    if (standing.checksEviction) this.evictionCheckAt = this.repliedAt + EVICTION_CHECK_MS;
    standing.acknowledged = request.sequence;
    standing.epoch = outcome.epoch;
    standing.gateKeptUntil = Math.max(outcome.gateKeptUntil, recollection.keptUntil);
    standing.replyKeptUntil = outcome.replyKeptUntil;
    standing.now = reply.now;
    standing.followsOutage = standing.checksServer = false;
    if (outcome.due.length > 0) this.due = outcome.due;
    return reply;
  }

  private beginEpoch(epoch: number, message: Message): void {
    Object.assign(this.standing, { epoch, acknowledged: 0, now: Math.min(this.standing.now, epoch) });
    this.evictionCheckAt = 0;
    for (const { request } of [message, ...this.backlog])
      if (request?.inDoubtSince !== undefined) request.inDoubtSince = Number.NEGATIVE_INFINITY;
    this.backlog.unshift(...inMessages(this.recollection.restorations(this.now())));
  }
}

function inMessages(changes: Iterable<Change>): Message[] {
  const all = [...changes];
  return Array.from({ length: Math.ceil(all.length / CHANGES_AT_ONCE) }, (_, index) => ({
    content: {
      updates: all.slice(index * CHANGES_AT_ONCE, (index + 1) * CHANGES_AT_ONCE),
      asks: [],
      reads: [],
      isErrand: true,
    },
  }));
}
