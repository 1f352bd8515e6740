import { Alarm, monotonicNow } from "../../common/clock.js";
import { type Body, SMALL_BYTES } from "./body.js";
import { decoded } from "./decoding.js";
import type { Reply } from "./transport.js";

const STREAMED = /event-stream|ndjson|jsonl|json-seq|stream\+json|eventstream|multipart\/|grpc/i;
/** The longest to wait for a body that cannot be a stream: a refusal's, or one of stated length. */
const PEEK_MS = 1000;
/** The same for any other, which may be a stream that does not say so. */
const GLANCE_MS = 100;

export function mayPeekAt({ headers }: Reply): boolean {
  return Number(headers.get("content-length")) <= SMALL_BYTES && !STREAMED.test(headers.get("content-type") ?? "");
}

/** The body's text, or undefined if it turns out large, slow or broken. The caller still gets all of it. */
export async function peek(reply: Reply, body: Body): Promise<string | undefined> {
  const cursor = body.copy();
  const alarm = new Alarm(() => cursor.cancel());
  alarm.set(monotonicNow() + (reply.status >= 400 || reply.headers.has("content-length") ? PEEK_MS : GLANCE_MS));
  const chunks: Uint8Array[] = [];
  let bytes = 0;
  try {
    for await (const chunk of decoded(cursor, reply)) {
      bytes += chunk.byteLength;
      if (bytes > SMALL_BYTES) return undefined;
      chunks.push(chunk);
    }
    return new TextDecoder().decode(Buffer.concat(chunks));
  } catch {
    return undefined;
  } finally {
    alarm.clear();
    cursor.cancel();
  }
}
