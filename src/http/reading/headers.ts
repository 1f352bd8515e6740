export type ResponseHeaders = Iterable<readonly [string, string]> | Readonly<Record<string, unknown>>;

export function readableHeaders(given: ResponseHeaders): Headers {
  if (given instanceof Headers) return given;
  const headers = new Headers();
  for (const [name, values] of Symbol.iterator in given ? given : Object.entries(given)) {
    for (const value of [values].flat()) {
      try {
        if (value !== undefined && value !== null) headers.append(name, String(value));
      } catch {
        // HTTP/2's ":status", and text that no header can hold, say nothing of limits.
      }
    }
  }
  return headers;
}
