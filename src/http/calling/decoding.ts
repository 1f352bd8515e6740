import { Duplex } from "node:stream";
import { createBrotliDecompress, createUnzip } from "node:zlib";
import type { Cursor } from "./body.js";
import { streamOf } from "./responses.js";
import type { Reply } from "./transport.js";

const DECODERS = new Map<string | undefined, () => Duplex>([
  ["gzip", createUnzip],
  ["deflate", createUnzip],
  ["br", createBrotliDecompress],
]);

/** A copy of a body as a stream, less any compression that the client left on it. */
export function decoded(cursor: Cursor, { encoding }: Reply): ReadableStream<Uint8Array> {
  const decoder = DECODERS.get(encoding);
  return decoder ? streamOf(cursor).pipeThrough(Duplex.toWeb(decoder())) : streamOf(cursor);
}
