// Passes a key's refusal to a wider scope, as far as the evidence there says that it reaches.

import type { Learned, Scope } from "../../stores/contract.js";
import type { Draft } from "./draft.js";
import type { Proposals } from "./proposals.js";
import { afterKeyRefusal, EVIDENCE_MS, SUSPICION, TEST_PAUSE_MS, waitAcross, without } from "./reach.js";
import type { ReportedCall } from "./reported-call.js";
import { isProbe, stateOf } from "./state.js";
import { dropRate, type Throttle, throttle } from "./throttling.js";

/** A shared limit that is overrun can refuse a key several times in a row. */
const PAUSES_IF_SHUT = 3;

/** Whether a key is shut by itself: it has had no call accepted since its first refusal, or none for a while. */
function isShut(learned: Learned | undefined): boolean {
  const { episode } = stateOf(learned);
  return episode !== undefined && (episode.pauses > PAUSES_IF_SHUT || (episode.firstRound === 0 && isProbe(learned)));
}

/** Whether a key searches for a rate of its own, which accounts for a refusal now and then. */
function hasOwnRate(learned: Learned | undefined): boolean {
  const { search, noise } = stateOf(learned);
  return search !== undefined && !noise?.verdict;
}

/** A refusal that its key accounts for calls for no reaction, but must not count as an accepted call. */
function excuse(draft: Draft, { round }: Throttle): void {
  const { episode, search } = draft.state;
  if (!search || episode?.round !== round) return;
  draft.state.episode = { ...episode, excused: episode.excused + 1 };
  draft.keepFor(0);
}

/** A key that is still shut after a long wait, while others are accepted, was no evidence of a limit that they share. */
function discountKey(draft: Draft, keyScopeId: string): void {
  const { refusedKeys = [] } = draft.state;
  const others = without(refusedKeys, keyScopeId);
  if (others.length === refusedKeys.length) return;
  draft.state.refusedKeys = others;
  draft.keepFor(0);
  if (others.length < SUSPICION) dropRate(draft);
}

/** `refusal` is the call's as the wider scope sees it, and `waitMs` is the wait that it stated. */
export function widen(
  { scope: keyScope, grant }: ReportedCall,
  scope: Scope,
  waitMs: number | null,
  refusal: Throttle,
  proposals: Proposals,
): void {
  const ofKey = grant.learned?.get(keyScope.id);
  const wasProbe = isProbe(grant.learned?.get(scope.id));
  // A probe decides whether a pause goes on, and under a verdict of noise only an excess of refusals has any effect.
  const hearsAll = wasProbe || stateOf(grant.learned?.get(scope.id)).noise?.verdict !== undefined;
  if ((isShut(ofKey) || hasOwnRate(ofKey)) && !hearsAll) {
    proposals.add(scope, grant, (draft) => excuse(draft, refusal));
    if (isShut(ofKey) && (waitMs ?? 0) > TEST_PAUSE_MS)
      proposals.add(scope, grant, (draft) => discountKey(draft, keyScope.id));
    return;
  }
  // Only a key with no refusals of its own can test a wider pause.
  const isTest = wasProbe && !stateOf(ofKey).episode;
  proposals.add(scope, grant, (draft) => {
    const { state, now } = draft;
    const keys = afterKeyRefusal(state.refusedKeys ?? [], {
      scopeId: keyScope.id,
      sequence: refusal.sequence,
      at: now,
    });
    state.refusedKeys = keys;
    draft.keepFor(EVIDENCE_MS);
    const acrossMs = waitAcross(keys, scope.id, waitMs, isTest);
    if (acrossMs !== undefined || state.search) throttle(draft, scope, { ...refusal, waitMs: acrossMs ?? null });
    // The store's count has started again.
    if (draft.pauseMs !== undefined) state.refusedKeys = keys.map((one) => ({ ...one, sequence: 0 }));
  });
}
