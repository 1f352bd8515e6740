import { Heap } from "../../common/heap.js";
import { SteadyMap } from "../../common/steady-map.js";
import type { Amounts } from "../../limits/limit.js";
import type { Route } from "../options/rules.js";
import { type Call, Lane, type ParkedLanes } from "./call.js";
import { holdMemory, releaseMemory } from "./memory.js";

/** About what a waiting call holds, with its caller's promises. */
const CALL_BYTES = 550;

// Below every turn that is handed out.
const RETRY_TURNS = -(2 ** 52);

export function goesFirst(a: Lane, b: Lane): boolean {
  if (a.priority !== b.priority) return a.priority > b.priority;
  return a.turn === b.turn ? a.headRank < b.headRank : a.turn < b.turn;
}

/** Text that is the same for costs that take some of the same units. */
function unitsOf(cost: Amounts): string {
  let units = "";
  for (const unit in cost) if ((cost[unit] as number) > 0) units = units === "" ? unit : `${units}\n${unit}`;
  return units;
}

/** Orders waiting calls: higher priority first, then keys in turn, then by arrival. */
export class Queue {
  size = 0;
  /** By key and priority. Such lanes differ in their units, and share one turn. */
  private readonly lanes = new SteadyMap<Lane[]>();
  private readonly ready = new Heap(goesFirst);
  /** By scope. */
  private readonly parked = new SteadyMap<ParkedLanes[]>();
  private turns = 0;

  constructor(
    private readonly isLifo: boolean,
    /** The id of a scope that is known to hold the lane, if one is. It may unpark others. */
    private readonly holderOf: (lane: Lane) => string | undefined,
  ) {}

  get laneCount(): number {
    return this.lanes.size;
  }

  /** A retry was at the front when it left, so it goes before all of its priority that have yet to run. */
  add(call: Call, route: Route, isRetry: boolean): Lane {
    const { priority, cost } = call.options;
    const id = isRetry ? `retry ${call.order}` : priority === 0 ? route.id : `${priority} ${route.id}`;
    const units = unitsOf(cost);
    const siblings = this.lanes.get(id);
    let lane = siblings?.find((one) => one.units === units);
    if (!lane) {
      const sharedTurn = siblings && Math.max(...siblings.map(({ turn }) => turn));
      const turn = isRetry ? RETRY_TURNS + this.rankOf(call) : (sharedTurn ?? ++this.turns);
      lane = new Lane(id, route, priority, units, turn, this.rankOf(call));
      this.lanes.set(id, siblings ? [...siblings, lane] : [lane]);
      this.ready.push(lane);
    }
    link(lane, call, this.isLifo ? lane.head : undefined);
    if (this.isLifo) this.reorder(lane, lane.turn);
    this.size++;
    holdMemory(CALL_BYTES);
    return lane;
  }

  /** With `isServed`, the call's key goes to the back, except for calls of that key which it has passed. */
  remove(call: Call, isServed: boolean): void {
    const lane = call.lane as Lane;
    const siblings = this.lanes.get(lane.id) as Lane[];
    unlink(lane, call);
    this.size--;
    releaseMemory(CALL_BYTES);
    const turn = isServed ? ++this.turns : lane.turn;
    if (isServed && siblings.length > 1) {
      for (const other of siblings) if (other !== lane && other.headRank > this.rankOf(call)) this.reorder(other, turn);
    }
    if (lane.size > 0) this.reorder(lane, turn);
    else this.close(lane, siblings);
    if (isServed || lane.size === 0) this.unparkNextAfter(lane);
  }

  /** The lane whose first call is next, parking on the way those that are held. */
  first(): Lane | undefined {
    for (let lane = this.ready.peek(); lane; lane = this.ready.peek()) {
      const scopeId = this.holderOf(lane);
      if (scopeId !== undefined) this.park(lane, scopeId);
      else if (lane === this.ready.peek()) return lane;
    }
    return undefined;
  }

  /** The next calls, at most `count`, in the order that they would start. They stay in the queue. */
  upcoming(count: number): Call[] {
    const calls: Call[] = [];
    const seen: Lane[] = [];
    for (let lane = this.first(); lane && calls.length < count; lane = this.first()) {
      // For each turn, the next call of each lane that shares it.
      let round: Call[][] = [];
      const { priority } = lane;
      for (let turn: number | undefined; lane?.priority === priority; lane = this.first()) {
        if (lane.turn !== turn && calls.length + round.length === count) break;
        if (lane.turn === turn) round.at(-1)?.push(lane.head as Call);
        else round.push([lane.head as Call]);
        turn = lane.turn;
        this.ready.pop();
        this.unparkNextAfter(lane);
        seen.push(lane);
      }
      while (round.length > 0 && calls.length < count) {
        for (const heads of round) if (calls.length < count) calls.push(this.takeFirst(heads));
        if (round.some(isEmpty)) round = round.filter((heads) => heads.length > 0);
      }
    }
    for (const lane of seen) this.ready.push(lane);
    return calls;
  }

  /** Lets the lanes that are parked for a scope come forward again. */
  unpark(scopeId: string): void {
    const groups = this.parked.get(scopeId);
    if (groups) for (const group of groups) this.unparkFirst(group);
  }

  allLanes(): Lane[] {
    return this.lanes.values().flat();
  }

  private rankOf({ order }: Call): number {
    return this.isLifo ? -order : order;
  }

  /** Takes the first of the calls, and puts the one behind it in its place. */
  private takeFirst(heads: Call[]): Call {
    let first = 0;
    for (let index = 1; index < heads.length; index++) {
      if (this.rankOf(heads[index] as Call) < this.rankOf(heads[first] as Call)) first = index;
    }
    const call = heads[first] as Call;
    if (call.next) heads[first] = call.next;
    else heads.splice(first, 1);
    return call;
  }

  private close(lane: Lane, siblings: Lane[]): void {
    if (siblings.length === 1) this.lanes.delete(lane.id);
    else siblings.splice(siblings.indexOf(lane), 1);
    this.heapOf(lane).remove(lane);
    if (lane.parkedIn) this.forgetIfEmpty(lane.parkedIn);
  }

  private park(lane: Lane, scopeId: string): void {
    this.ready.remove(lane);
    // The next lane of the same group would only be parked again too.
    if (lane.unparkedFrom?.scopeId === scopeId) lane.unparkedFrom = undefined;
    this.unparkNextAfter(lane);
    let group = this.groupOf(scopeId, lane);
    if (!group) {
      group = { scopeId, units: lane.units, lanes: new Heap(goesFirst) };
      this.parked.set(scopeId, [...(this.parked.get(scopeId) ?? []), group]);
    }
    lane.parkedIn = group;
    group.lanes.push(lane);
  }

  private groupOf(scopeId: string, { units }: Lane): ParkedLanes | undefined {
    return this.parked.get(scopeId)?.find((group) => group.units === units);
  }

  private unparkFirst(group: ParkedLanes): void {
    const lane = group.lanes.pop() as Lane;
    this.forgetIfEmpty(group);
    lane.parkedIn = undefined;
    lane.unparkedFrom = group;
    this.ready.push(lane);
  }

  private unparkNextAfter(lane: Lane): void {
    const group = lane.unparkedFrom && this.groupOf(lane.unparkedFrom.scopeId, lane);
    lane.unparkedFrom = undefined;
    if (group) this.unparkFirst(group);
  }

  private forgetIfEmpty(group: ParkedLanes): void {
    if (group.lanes.size > 0) return;
    const others = (this.parked.get(group.scopeId) as ParkedLanes[]).filter((other) => other !== group);
    if (others.length > 0) this.parked.set(group.scopeId, others);
    else this.parked.delete(group.scopeId);
  }

  private reorder(lane: Lane, turn: number): void {
    lane.turn = turn;
    lane.headRank = this.rankOf(lane.head as Call);
    this.heapOf(lane).update(lane);
  }

  private heapOf(lane: Lane): Heap<Lane> {
    return lane.parkedIn?.lanes ?? this.ready;
  }
}

const isEmpty = (calls: Call[]) => calls.length === 0;

export function callsOf(lane: Lane): Call[] {
  const calls: Call[] = [];
  for (let call = lane.head; call; call = call.next) calls.push(call);
  return calls;
}

function link(lane: Lane, call: Call, next: Call | undefined): void {
  call.lane = lane;
  call.next = next;
  call.previous = next ? next.previous : lane.tail;
  if (call.previous) call.previous.next = call;
  else lane.head = call;
  if (next) next.previous = call;
  else lane.tail = call;
  lane.size++;
}

function unlink(lane: Lane, call: Call): void {
  if (call.previous) call.previous.next = call.next;
  else lane.head = call.next;
  if (call.next) call.next.previous = call.previous;
  else lane.tail = call.previous;
  call.lane = call.previous = call.next = undefined;
  lane.size--;
}
