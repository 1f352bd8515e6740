import type { Dispatcher } from "undici";

/** A record, or names and values by turns. */
type HeaderFields = Record<string, string | string[] | undefined> | string[];

/** Copies any of undici's forms of headers. An iterator can be read only once, so it becomes a list. */
export function copyHeaders(headers: Dispatcher.DispatchOptions["headers"]): HeaderFields {
  if (!headers) return {};
  if (Array.isArray(headers)) return [...headers];
  return Symbol.iterator in headers ? ([...headers].flat() as string[]) : { ...headers };
}

/** Throws for a header that cannot be sent, so that its call fails before it is charged for. */
export function toHeaders(fields: HeaderFields): Headers {
  const headers = new Headers();
  const list = Array.isArray(fields) ? fields : Object.entries(fields).flat();
  for (let index = 0; index < list.length; index += 2) {
    const name = String(list[index]);
    // HTTP/2's pseudo-headers have no place in `Headers`.
    if (name.startsWith(":")) continue;
    for (const value of [list[index + 1] ?? []].flat()) headers.append(name, value);
  }
  return headers;
}
