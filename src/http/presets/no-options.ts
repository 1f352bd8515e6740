import { invalid, isRecord, show } from "../../common/check.js";

export type NoOptions = Record<string, never>;

/** Names what was given but never shows it: it is often an API key, meant for the vendor's own client. */
export function checkNoOptions(options: unknown, preset: string): void {
  if (!isRecord(options)) throw invalid(`${preset} takes no options, got an argument of type ${typeof options}`);
  for (const name in options) throw invalid(`${preset} takes no options, got ${show(name)}`);
}
