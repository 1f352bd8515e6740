import { Writer } from "./bytes.js";
import type { Payload } from "./payload.js";
import { DEADLINE_MS } from "./protocol.js";

/** What the worker knows as it sends a request. Times are the store's, except for the deadline. */
export interface Standing {
  /** Its id, encoded once. */
  worker: Buffer;
  /** The sequence number of the last reply. */
  acknowledged: number;
  epoch: number;
  gateKeptUntil: number;
  replyKeptUntil: number;
  now: number;
  followsOutage: boolean;
  /** Set when the server may not be the one that last answered. */
  checksServer: boolean;
  checksEviction: boolean;
}

/** One numbered request to the script. */
export interface ScriptRequest {
  readonly sequence: number;
  readonly payload: Payload;
  /** When a copy was first sent that got no reply, on the monotonic clock. -Infinity if data was lost since. */
  inDoubtSince: number | undefined;
}

const writer = new Writer();

/**
 * The bytes that opening.lua reads. `wall` is the server's clock at `sentAt`. Until that is known, the request is sure
 * to be late, and the reply tells the time.
 */
export function encodeRequest(
  { sequence, payload, inDoubtSince }: ScriptRequest,
  standing: Standing,
  sentAt: number,
  wall: number | undefined,
): Buffer {
  writer.begin().bytes(standing.worker).byte(0).number(sequence).number(standing.acknowledged);
  writer.number(standing.epoch).number(standing.gateKeptUntil).number(standing.replyKeptUntil).number(standing.now);
  writer.number(wall === undefined ? 0 : wall + DEADLINE_MS).number(sentAt - (inDoubtSince ?? sentAt));
  writer.byte(standing.followsOutage).byte(standing.checksServer).byte(standing.checksEviction);
  return writer.bytes(payload.encode(wall ?? Date.now())).finish();
}
