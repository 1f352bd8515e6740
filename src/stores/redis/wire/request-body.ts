import { FOREVER } from "../../../common/clock.js";
import { calendarSpan } from "../../../limits/calendar.js";
import { type Amounts, type Calendar, isLeased, type Limit } from "../../../limits/limit.js";
import { type Ask, type Knowledge, type Scope, WHOLE_GATE } from "../../contract.js";
import { escapeText, Writer } from "./bytes.js";
import { type Change, isRemembered, type Operations } from "./operations.js";
import type { GateKeys } from "./protocol.js";

const FIXED_KEYS = 5;

const calendarBounds = new Map<string, number[]>();

/** The bounds of the previous, the present and the next period. */
function boundsAround(calendar: Calendar, wall: number): number[] {
  const id = `${calendar.period} ${calendar.timeZone}`;
  let bounds = calendarBounds.get(id);
  if (!bounds || wall < (bounds[1] as number) || wall >= (bounds[2] as number)) {
    const { start, end } = calendarSpan(calendar, wall);
    bounds = [calendarSpan(calendar, start - 1).start, start, end, calendarSpan(calendar, end).end];
    calendarBounds.set(id, bounds);
  }
  return bounds;
}

function writeLimit(writer: Writer, limit: Limit, isOwn: boolean): Writer {
  const { kind, name, unit, size, burst, perMs, transitMs, maxSize = 0 } = limit;
  writer.text(kind).text(escapeText(name)).text(escapeText(unit));
  writer.number(size).number(burst).number(perMs).number(transitMs).number(maxSize);
  writer.byte(limit.waitsWhenExhausted).byte(limit.remoteOnly);
  // The last byte says what follows: 2 for the history, and 1 for a calendar's bounds.
  const { historyMs, calendar } = limit;
  writer.byte(isOwn && isRemembered(limit)).byte((historyMs ? 2 : 0) + (isOwn && calendar ? 1 : 0));
  return historyMs ? writer.number(historyMs) : writer;
}

function writeRules(writer: Writer, { limits, sizes }: Knowledge): void {
  writer.count(limits.length).count(sizes.length);
  for (const limit of limits) writeLimit(writer, limit, false).number(limit.until);
  for (const { name, size } of sizes) writer.text(escapeText(name)).number(size);
}

function writeCost(writer: Writer, cost: Amounts): void {
  for (const unit in cost) writer.text(escapeText(unit)).number(cost[unit] as number);
}

/** The place of `item` in `places`, counted from 1 as Lua does. It is added if it is new. */
function placeIn<Item>(places: Map<Item, number>, item: Item): number {
  return places.get(item) ?? places.set(item, places.size + 1).size;
}

/** A request's operations, encoded. Each limit and scope is sent once, and named by its place from then on. */
export class RequestBody {
  readonly keys: string[];
  readonly limits: Limit[];
  readonly scopes = new Map<string, Scope>();
  readonly hasBudget: boolean;
  private readonly limitPlaces = new Map<Limit, number>();
  private readonly scopePlaces = new Map<Scope, number>();
  private encoded: Buffer;
  private written: Operations["updates"];

  constructor(
    readonly operations: Operations,
    keys: GateKeys,
  ) {
    this.written = operations.updates;
    this.encoded = this.encodeOperations();
    this.keys = [keys.gate, keys.lastReply, keys.expiryIndex, keys.about, keys.lines];
    for (const scope of this.scopePlaces.keys()) {
      const { id, limits } = scope;
      this.scopes.set(id, scope);
      if (id !== WHOLE_GATE) this.keys.push(keys.scopePrefix + id);
      for (const limit of limits) placeIn(this.limitPlaces, limit);
    }
    this.limits = [...this.limitPlaces.keys()];
    this.hasBudget = this.limits.some(({ kind }) => kind === "budget");
  }

  /** `wall` is the best guess at the server's clock. */
  writeTo(writer: Writer, wall: number): Writer {
    const { updates, asks, reads, isMaintenance } = this.operations;
    // The gate withdraws commands that it has reported as failed. The places stay, since the reply may be a replay.
    if (updates !== this.written) [this.written, this.encoded] = [updates, this.encodeOperations()];
    writer.byte(isMaintenance).byte(this.hasBudget).byte(this.limits.some(isLeased));
    writer.count(this.limits.length).count(this.scopePlaces.size);
    writer.count(updates.length).count(asks.length).count(reads.length);
    for (const limit of this.limits) {
      // A learned limit is the upstream's to state again.
      writeLimit(writer, limit, !("until" in limit));
      if (limit.calendar) for (const bound of boundsAround(limit.calendar, wall)) writer.number(bound);
    }
    let lastKey = FIXED_KEYS;
    for (const { id, limits } of this.scopePlaces.keys()) {
      writer
        .text(id)
        .count(id === WHOLE_GATE ? 1 : ++lastKey)
        .count(limits.length);
      for (const limit of limits) writer.count(this.limitPlaces.get(limit) as number);
    }
    return writer.bytes(this.encoded);
  }

  private encodeOperations(): Buffer {
    const { updates, asks, reads } = this.operations;
    const writer = new Writer();
    for (const update of updates) this.writeUpdate(writer, update);
    for (const ask of asks) this.writeAsk(writer, ask);
    for (const scope of reads) this.writeScope(writer, scope);
    return writer.finish();
  }

  private writeScope(writer: Writer, scope: Scope): void {
    writer.count(placeIn(this.scopePlaces, scope));
  }

  private writeAsk(writer: Writer, ask: Ask): void {
    const { count, behind, waits, minTransitMs = -1, priority = 0, reserve = 0, leadMs = 0, cost, scopes } = ask;
    writer.number(count).number(behind).byte(waits).number(minTransitMs).number(priority).number(reserve);
    writer.number(leadMs).number(ask.spareMs ?? Number.POSITIVE_INFINITY);
    writer.sized(writeCost, cost).byte(scopes.length);
    for (const scope of scopes) this.writeScope(writer, scope);
  }

  private writeUpdate(writer: Writer, update: Change): Writer {
    this.writeScope(writer.text(update.op), update.scope);
    if ("limit" in update) writer.count(placeIn(this.limitPlaces, update.limit));
    switch (update.op) {
      case "arrive":
      case "charge":
      case "hold":
        return writer.number(update.amount).number(update.at ?? 0);
      case "settle":
        return writer.number(update.from).number(update.to).number(update.at).byte(update.arrived);
      case "observe":
        writer.number(update.remaining).number(update.resetMs).byte(update.putsOffReset);
        return writer
          .number(update.believedMs ?? FOREVER)
          .number(update.grantedAt)
          .number(update.amount)
          .number(update.at);
      case "pause":
        return writer.number(update.ms);
      case "undo":
        return writer.text(escapeText(update.ifVersion));
      case "learn": {
        const { ifVersion, knowledge, pauseMs = -1 } = update;
        writer.text(escapeText(ifVersion)).text(escapeText(knowledge.version)).number(knowledge.expiresAt);
        return writer.number(pauseMs).sized(writeRules, knowledge).text(JSON.stringify(knowledge));
      }
      case "restore":
        return writer.number(update.used).number(update.at);
      case "restorePause":
        return writer.number(update.pausedUntil);
      case "resume":
      case "leave":
      case "sweep":
        return writer;
    }
  }
}
