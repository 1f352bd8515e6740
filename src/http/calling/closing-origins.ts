import type { IncomingResponse } from "./transport.js";

const MOST_ORIGINS = 1000;

/** The origins whose latest response closed its connection. Every call to one opens another, so all are equally late. */
const closing = new Set<string>();

export const keepsConnections = (origin: string) => !closing.has(origin);

export function noteConnection(origin: string, { headers }: IncomingResponse): void {
  if (closing.size >= MOST_ORIGINS) closing.clear();
  if (/\bclose\b/i.test(headers.get("connection") ?? "")) closing.add(origin);
  else closing.delete(origin);
}
