// How far a refusal reaches, when the user has not said. Each scope wider than the refused call's own keeps its latest
// refused keys, and takes a refusal as its own once several keys are refused together.

import { keyOf } from "../options/keys.js";

export interface KeyRefusal {
  scopeId: string;
  /** The wider scope's count of granted calls. */
  sequence: number;
  at: number;
}

export const EVIDENCE_MS = 60_000;
const MOST_KEYS = 12;
/** So many keys are a suspicion, which a short pause tests, and so many a proof, if the last of them failed that test. */
export const SUSPICION = 3;
const PROOF = 5;
export const TEST_PAUSE_MS = 1000;
/** Calls for each refused key, at most: under a shared limit that is overrun, and under one that is shut. */
const CALLS_IF_OVERRUN = 10;
const CALLS_IF_SHUT = 2;

export function afterKeyRefusal(known: readonly KeyRefusal[], refusal: KeyRefusal): KeyRefusal[] {
  return [...without(known, refusal.scopeId), refusal].slice(-MOST_KEYS);
}

export const without = (known: readonly KeyRefusal[], keyScopeId: string) =>
  known.filter(({ scopeId }) => scopeId !== keyScopeId);

/** Whether `keys` of the latest refusals came within few calls, and have no more in common than the scope itself. */
function areTogether(refusals: readonly KeyRefusal[], scopeId: string, keys: number, callsEach: number): boolean {
  const latest = refusals.at(-1) as KeyRefusal;
  const near = refusals
    .filter(
      ({ sequence, at }) => at > latest.at - EVIDENCE_MS && Math.abs(latest.sequence - sequence) <= keys * callsEach,
    )
    .map((one) => keyOf(one.scopeId));
  const [key, shared = {}] = [keyOf(latest.scopeId), keyOf(scopeId)];
  if (typeof key !== "object") return near.length >= keys;
  const valuesOf = (part: string) => new Set(near.map((one) => (typeof one === "object" ? one[part] : one)));
  return Object.keys(key).every((part) => Object.hasOwn(Object(shared), part) || valuesOf(part).size >= keys);
}

/** The wait that the latest refusal sets for the scope: null for none, and undefined if it does not reach the scope. */
export function waitAcross(
  refusals: readonly KeyRefusal[],
  scopeId: string,
  waitMs: number | null,
  isTest: boolean,
): number | null | undefined {
  if (isTest && areTogether(refusals, scopeId, PROOF, CALLS_IF_SHUT)) return waitMs;
  if (areTogether(refusals, scopeId, SUSPICION, CALLS_IF_SHUT)) return waitMs && Math.min(waitMs, TEST_PAUSE_MS);
  return areTogether(refusals, scopeId, SUSPICION, CALLS_IF_OVERRUN) ? null : undefined;
}
