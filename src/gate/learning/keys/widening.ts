import type { Learned, Scope } from "../../../stores/contract.js";
import type { Grant } from "../../run/charges.js";
import type { Draft } from "../draft.js";
import type { Proposals } from "../proposals.js";
import { RecentMap } from "../recent-map.js";
import { acceptedIn, isLongStop } from "../refusals/backoff.js";
import { isOfRandomKind } from "../refusals/noise.js";
import { dropRate, hasRate, isSearching, type Throttle, throttle } from "../refusals/throttling.js";
import type { ReportedCall } from "../reported-call.js";
import { isProbe, placeOf, stateOf } from "../state.js";
import {
  afterKeyRefusal,
  areFew,
  chanceOfRepeat,
  EVIDENCE_MS,
  isTooOften,
  type Sample,
  singlesOutKeys,
  waitAcross,
  without,
} from "./reach.js";

/**
 * What a key's own record says of a refusal. It is the `first`, or is `noise` to the key's search, or comes of a limit of the
 * key's `own`: the key has a rate, or stays shut. Otherwise the question is `open`.
 */
type Standing = "first" | "noise" | "own" | "open";

interface KeyThrottle {
  keyScopeId: string;
  standing: Standing;
  /** The wait that the refusal stated, and whether its call was the first after a pause of the wider scope. */
  waitMs: number | null;
  wasProbe: boolean;
  chance: number;
}

/** A shared limit that is overrun can refuse a key several times in a row. */
const PAUSES_IF_SHUT = 3;
const SAMPLE_MS = 300_000;
/** Keys take turns at probing a wider pause, and one that has failed must not pass for new when its turn comes again. */
const KEY_MEMORY_MS = 300_000;

function standingOf(learned: Learned | undefined, now: number, statesWait: boolean): Standing {
  const { episode, noise } = stateOf(learned);
  if (!episode) return "first";
  if (isOfRandomKind(noise, statesWait)) return "noise";
  const isShut = episode.pauses > PAUSES_IF_SHUT || (episode.isFirst && acceptedIn(episode) === 0);
  return isShut || isSearching(learned, now, statesWait) ? "own" : "open";
}

/** A refusal that its key accounts for calls for no reaction, but must not count as an accepted call. */
function excuse(draft: Draft, { round }: Throttle): void {
  const { episode } = draft.state;
  if (episode?.round !== round) return;
  draft.state.episode = { ...episode, excused: episode.excused + 1 };
  draft.keepFor(0);
}

/** A key that has been singled out was no evidence of a shared rate. */
function withdrawKey(draft: Draft, keyScopeId: string): void {
  const { state } = draft;
  if (!hasRate(draft) || !state.refusedKeys?.some(({ scopeId }) => scopeId === keyScopeId)) return;
  state.refusedKeys = without(state.refusedKeys, keyScopeId);
  if (areFew(state.refusedKeys)) {
    dropRate(draft);
    state.refusedKeys = [];
  }
  draft.keepFor(0);
}

function throttleAcross(draft: Draft, scope: Scope, refusal: Throttle, ofKey: KeyThrottle): void {
  const { state, now } = draft;
  const { keyScopeId, standing, waitMs, wasProbe, chance } = ofKey;
  const keys = afterKeyRefusal(state.refusedKeys ?? [], {
    scopeId: keyScopeId,
    sequence: refusal.sequence,
    at: now,
    chance,
  });
  if (standing === "first") state.firstKeyRefusalAt = now;
  draft.keepFor(EVIDENCE_MS);
  // Only a key with no refusals of its own can test a wider pause.
  const acrossMs = waitAcross(keys, scope.id, waitMs, wasProbe && standing === "first");
  // What a key's own rate cannot explain may come of the calls of another refused key.
  const isUnexplained = standing === "noise" && keys.length > 1;
  const searches = refusal.searches && (hasRate(draft) || isUnexplained || acrossMs !== undefined);
  if (searches || acrossMs !== undefined) throttle(draft, scope, { ...refusal, searches, waitMs: acrossMs ?? null });
  else excuse(draft, refusal);
  // Keys that are each shut pass for a limit so low that they would be forgotten before they called again.
  if (state.episode && isLongStop(state.episode) && acceptedIn(state.episode) < keys.length)
    dropRate(draft, (keys.length * 1000) / EVIDENCE_MS);
  // The store's count has started again.
  state.refusedKeys = draft.pauseMs === undefined ? keys : keys.map((one) => ({ ...one, sequence: 0 }));
}

/** Passes a key's refusals to its wider scopes, as far as the evidence there says that they reach. */
export class Widening {
  private readonly samples = new RecentMap<Sample>();

  constructor(private readonly proposals: Proposals) {}

  started(scopes: readonly Scope[], grant: Grant): void {
    if (scopes.length === 1) return;
    const isSpared = !stateOf(grant.learned?.get((scopes[0] as Scope).id)).episode;
    for (const scope of scopes.slice(1)) {
      if (!grant.learned?.has(scope.id)) continue;
      const sample = this.sampleOf(scope, grant);
      sample.calls++;
      if (isSpared) sample.spared++;
    }
  }

  /** `throttleIn` gives the refusal as a scope sees it. Returns whether one of them searches in the key's place. */
  refused(call: ReportedCall, wider: Scope[], waitMs: number | null, throttleIn: (scope: Scope) => Throttle): boolean {
    const { grant } = call;
    let isShared = false;
    for (const scope of wider.toReversed()) {
      const refusal: Throttle = { ...throttleIn(scope), searches: !isShared };
      const known = this.proposals.known(scope, grant);
      const ofKey = { ...this.evidenceOf(call, scope, refusal), waitMs };
      const { keyScopeId, standing, wasProbe, isSingledOut } = ofKey;
      this.proposals.add(scope, grant, (draft) => {
        if (isSingledOut) withdrawKey(draft, keyScopeId);
        // A probe decides whether a pause goes on, whatever its key.
        if (!isSingledOut && (standing !== "own" || wasProbe)) throttleAcross(draft, scope, refusal, ofKey);
        else excuse(draft, refusal);
      });
      if (wasProbe) this.proposals.add(call.scope, grant, (draft) => draft.keepFor(KEY_MEMORY_MS));
      isShared ||= !isSingledOut && standing !== "own" && isSearching(known, grant.now, refusal.statesWait);
    }
    return isShared;
  }

  private evidenceOf({ scope: { id: keyScopeId }, grant }: ReportedCall, scope: Scope, refusal: Throttle) {
    const { sequence, statesWait } = refusal;
    const ofKey = grant.learned?.get(keyScopeId);
    const standing = standingOf(ofKey, grant.now, statesWait);
    const evidence = { keyScopeId, standing, wasProbe: isProbe(grant.learned?.get(scope.id)) };
    if (standing === "first") return { ...evidence, chance: 1, isSingledOut: false };
    const { refusedKeys = [] } = stateOf(this.proposals.known(scope, grant));
    const chance = chanceOfRepeat(refusedKeys, keyScopeId, placeOf(ofKey).sequence / Math.max(1, sequence));
    const sample = this.sampleOf(scope, grant);
    sample.refusals++;
    return { ...evidence, chance, isSingledOut: isTooOften(chance) || singlesOutKeys(sample, refusedKeys) };
  }

  private sampleOf(scope: Scope, grant: Grant): Sample {
    const firstKeyRefusalAt = stateOf(this.proposals.known(scope, grant)).firstKeyRefusalAt;
    this.samples.age(grant.now, SAMPLE_MS);
    const known = this.samples.get(scope.id);
    if (known && known.firstKeyRefusalAt === firstKeyRefusalAt) return known;
    const sample = { firstKeyRefusalAt, calls: 0, spared: 0, refusals: 0 };
    this.samples.set(scope.id, sample);
    return sample;
  }
}
