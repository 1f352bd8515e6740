import { invalid, show } from "../../common/check.js";
import { HeadgateError } from "../../common/errors.js";
import { checkSize, isDefinition, type Key, type LimitDefinition, type Size } from "../../limits/define.js";
import { type Amounts, amountFor, capacityOf, isLeased, type Limit, PER_CALL, unitFor } from "../../limits/limit.js";
import { type PerKey, partsOf } from "../../limits/per-key.js";
import { parseShorthand } from "../../limits/shorthand.js";
import { affordableTransitMs } from "../../limits/transit.js";
import { type Scope, WHOLE_GATE } from "../../stores/contract.js";
import { stepsFor, warmUpFor } from "../learning/slow-start.js";
import type { ResolvedCallOptions } from "./call-options.js";
import { type CleanKey, keyScopeIds, partListsOf, pickParts, readKey, scopeIdFor, scopeIdOf, showKey } from "./keys.js";

/** A limit as it applies to one key. */
export interface Applied {
  definition: LimitDefinition;
  limit: Limit;
  scopeId: string;
}

/** The scopes and limits that calls with one key pass. */
export interface Route {
  /** The id of the narrowest scope. */
  readonly id: string;
  readonly key: CleanKey | undefined;
  readonly scopes: readonly Scope[];
  /** Every limit, with those that the store need not hear of: unlimited ones, and those of size 0. */
  readonly applied: readonly Applied[];
  readonly isLeased: boolean;
  readonly isAdaptive: boolean;
  readonly hasBudget: boolean;
  readonly hasSlots: boolean;
  /** For calls that do not say. */
  readonly upstreamPerKey: PerKey;
}

const LIKE_REQUESTS = /^re[qu]{1,2}(u?e?st?s?|uets)?$/i;

function readLimits(inputs: unknown): LimitDefinition[] {
  if (!Array.isArray(inputs)) throw invalid(`limits must be an array, such as ["100/min"], got ${show(inputs)}`);
  const names = new Set<string>();
  return Array.from(inputs, (input) => {
    const definition = typeof input === "string" ? parseShorthand(input) : input;
    if (!isDefinition(definition)) {
      throw invalid(
        `a limit is text such as "100/min" or the result of a function such as tokenBucket(), got ${show(input)}`,
      );
    }
    if (names.has(definition.name))
      throw invalid(`two limits are named ${show(definition.name)}; give one its own name`);
    names.add(definition.name);
    return definition;
  });
}

/** What a tier function is given: the key, the one part that `perKey` names, or a record of those that it lists. */
function tierKeyOf(key: Key, perKey: PerKey): Key {
  if (typeof perKey === "boolean" || typeof key !== "object") return key;
  return typeof perKey === "string" ? (key[perKey] as Key) : pickParts(key, perKey);
}

/** The upstream is taken to count as the rate limits do, where they agree. */
function upstreamPerKeyOf(definitions: readonly LimitDefinition[]): PerKey {
  const rates = definitions.filter(({ kind }) => kind !== "budget" && kind !== "concurrency");
  const [first] = rates;
  if (!first || rates.some(({ perKey }) => perKey === false)) return false;
  return new Set(rates.map(({ perKey }) => JSON.stringify(partsOf(perKey)))).size > 1 || first.perKey;
}

export function resolve(definition: LimitDefinition, key: Key | undefined): Limit {
  const { kind, name, unit, perMs, perKey, calendar, historyMs, maxSize, waitsWhenExhausted } = definition;
  const sizeOf = (size: Size) => {
    if (typeof size === "number") return size;
    const tierKey = tierKeyOf(key as Key, perKey);
    return checkSize(size(tierKey), `the size of ${show(name)} for the key ${showKey(readKey(tierKey))}`);
  };
  const isTokenBucket = (kind === "bucket" || kind === "intervalBucket") && !definition.isEven;
  const rate = sizeOf(definition.size);
  const burst = isTokenBucket ? (definition.burst === undefined ? rate : sizeOf(definition.burst)) : 0;
  // A bucket that holds nothing refuses, and one that holds everything is unlimited.
  const isExtreme = isTokenBucket && rate > 0 && (burst === 0 || burst === Number.POSITIVE_INFINITY);
  const limit = {
    kind,
    name,
    unit,
    size: isExtreme ? burst : rate,
    burst,
    perMs,
    transitMs: 0,
    calendar,
    historyMs,
    maxSize,
    waitsWhenExhausted,
  };
  limit.transitMs = affordableTransitMs(limit);
  return limit;
}

/** An unlimited budget is still counted, so that its spend is known. */
function isCounted({ kind, size }: Limit): boolean {
  return kind === "budget" || (size > 0 && size < Number.POSITIVE_INFINITY);
}

export function isTiered({ size, burst }: LimitDefinition): boolean {
  return typeof size === "function" || typeof burst === "function";
}

/** The scope that a call's feedback pauses and teaches. */
export function upstreamScope(
  route: Route,
  { upstreamPerKey = route.upstreamPerKey || true }: ResolvedCallOptions,
): Scope {
  const id = upstreamPerKey === true ? route.id : (scopeIdFor(route.key, upstreamPerKey) ?? WHOLE_GATE);
  return route.scopes.find((scope) => scope.id === id) as Scope;
}

function mostAtOnce({ definition, limit }: Applied): number {
  return definition.isEven ? Number.POSITIVE_INFINITY : (limit.maxSize ?? capacityOf(limit));
}

/** The refusal for a cost that can never fit one of the route's limits, if it is such a cost. */
export function costTooHigh(gate: string, route: Route, cost: Amounts): HeadgateError | undefined {
  for (const applied of route.applied) {
    const { limit } = applied;
    const amount = amountFor(limit, { cost }) as number;
    const most = mostAtOnce(applied);
    if (limit.size > 0 && (amount <= most * (1 + 1e-15) || limit.size === Number.POSITIVE_INFINITY)) continue;
    const allows = limit.size === 0 ? "allows nothing" : `allows at most ${most} at once`;
    const message = `a cost of ${amount} ${limit.unit || "calls"} can never fit: the limit ${show(limit.name)} ${allows}`;
    return new HeadgateError("HEADGATE_COST_TOO_HIGH", message, { gate, limit: limit.name });
  }
  return undefined;
}

/** A gate's limits, and what they make of a call's key and cost. */
export class Rules {
  readonly definitions: readonly LimitDefinition[];
  readonly isTiered: boolean;
  private readonly units: readonly string[];
  private readonly fixedLimits = new Map<LimitDefinition, Limit>();
  private readonly keyless: Route;
  private readonly needsKey: boolean;
  private readonly upstreamPerKey: PerKey;
  /** The lists of parts that limits or calls have named. Each is a scope of every key that has those parts. */
  private partLists: (readonly string[])[];
  /** The latest cost that passed the checks, which most calls share. */
  private passedCost: Amounts | undefined;

  constructor(
    private readonly gate: string,
    inputs: unknown,
  ) {
    const definitions = readLimits(inputs);
    this.definitions = definitions;
    this.isTiered = definitions.some(isTiered);
    this.needsKey = definitions.some(({ perKey }) => perKey !== false);
    this.units = [...new Set(definitions.map(({ unit }) => unit))].filter((unit) => unit !== PER_CALL);
    for (const definition of definitions) {
      if (!isTiered(definition)) this.fixedLimits.set(definition, resolve(definition, undefined));
    }
    this.upstreamPerKey = upstreamPerKeyOf(definitions);
    this.partLists = partListsOf(definitions.map(({ perKey }) => perKey));
    this.keyless = this.buildRoute(undefined, undefined);
  }

  /** The route of a key, leaving out the limits that count per a part that it lacks. */
  routeOf(key: Key | undefined): Route {
    return key === undefined ? this.keyless : this.buildRoute(key, readKey(key));
  }

  /** The route of a call. Throws if the call is malformed or can never fit. */
  routeFor({ key, cost, upstreamPerKey }: ResolvedCallOptions): Route {
    if (typeof upstreamPerKey === "object") this.notePartList(upstreamPerKey);
    const route = this.routeOf(key);
    if (this.needsKey) this.requireKey(route, this.definitions);
    if (upstreamPerKey !== undefined && scopeIdFor(route.key, upstreamPerKey) === undefined) {
      const message = `upstreamPerKey is ${show(upstreamPerKey)}, but the call's key is ${showKey(route.key)}`;
      throw invalid(message, this.gate);
    }
    if (cost === this.passedCost) return route;
    this.checkUnits(cost);
    const refusal = costTooHigh(this.gate, route, cost);
    if (refusal) throw refusal;
    if (!this.isTiered) this.passedCost = cost;
    return route;
  }

  requireKey({ key, applied }: Route, definitions: readonly LimitDefinition[]): void {
    if (applied.length === this.definitions.length) return;
    const missed = definitions.find(({ perKey }) => scopeIdFor(key, perKey) === undefined);
    if (!missed) return;
    const part = partsOf(missed.perKey).find((name) => scopeIdFor(key, name) === undefined);
    const needed = part === undefined ? "a key" : `a key with the part ${show(part)}`;
    throw invalid(`the limit ${show(missed.name)} needs ${needed}, got ${showKey(key)}`, this.gate);
  }

  /** The most of a unit that the limits on a key admit in one call. */
  capacityFor(unit: string, key: Key | undefined): number {
    const counting = this.routeOf(key).applied.filter(({ limit }) => limit.unit === unit);
    return Math.min(...counting.map(mostAtOnce));
  }

  private notePartList(parts: readonly string[]): void {
    const isKnown = this.partLists.some(
      (list) => list.length === parts.length && list.every((one) => parts.includes(one)),
    );
    if (!isKnown) this.partLists = partListsOf([...this.partLists, parts]);
  }

  private checkUnits(cost: Amounts): void {
    for (const unit of this.units) {
      if (cost[unit] !== undefined) continue;
      if (this.definitions.every((limit) => limit.unit !== unit || unitFor(limit, cost) !== unit)) continue;
      throw invalid(`a limit counts ${show(unit)}, but the call's cost has only ${show(Object.keys(cost))}`, this.gate);
    }
    // Requests alone have a default, so a misspelling of that unit would otherwise go unnoticed.
    for (const unit in cost) {
      if (unit === "requests" || this.units.includes(unit) || !LIKE_REQUESTS.test(unit)) continue;
      throw invalid(`cost has the unit ${show(unit)}; the unit for calls is "requests"`, this.gate);
    }
  }

  private buildRoute(given: Key | undefined, key: CleanKey | undefined): Route {
    const id = scopeIdOf(key);
    const applied: Applied[] = [];
    for (const definition of this.definitions) {
      const scopeId = definition.perKey === true && key !== undefined ? id : scopeIdFor(key, definition.perKey);
      if (scopeId !== undefined)
        applied.push({ definition, scopeId, limit: this.fixedLimits.get(definition) ?? resolve(definition, given) });
    }
    const counted = applied.filter(({ limit }) => isCounted(limit));
    const scopeOf = (scopeId: string): Scope => {
      const own = counted.filter((one) => one.scopeId === scopeId);
      const warmUp = scopeId === WHOLE_GATE ? warmUpFor(this.definitions) : [];
      // A key's steps would leave the room of another scope's limits to less urgent calls.
      const hasSteps = scopeId === WHOLE_GATE || own.length === counted.length;
      const steps = hasSteps ? stepsFor(own.map(({ definition }) => definition)) : [];
      return { id: scopeId, limits: own.map(({ limit }) => limit).concat(warmUp, steps) };
    };
    return {
      id,
      key,
      scopes:
        key === undefined
          ? [scopeOf(id)]
          : [...keyScopeIds(id, key, this.partLists).map(scopeOf), ...this.keyless.scopes],
      applied,
      isLeased: applied.some(({ limit }) => isLeased(limit) && isCounted(limit)),
      isAdaptive: applied.some(({ limit }) => limit.maxSize !== undefined),
      hasBudget: applied.some(({ limit }) => limit.kind === "budget"),
      hasSlots: applied.some(({ limit }) => limit.kind === "concurrency" && isCounted(limit)),
      upstreamPerKey: this.upstreamPerKey,
    };
  }
}
