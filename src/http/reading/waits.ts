import { dateIn } from "./dates.js";
import { durationIn, headerIn, numberIn, safeMs, secondsToMs } from "./values.js";

/** These are finer than Retry-After, so they come first. */
const MILLISECOND_HINTS = ["retry-after-ms", "x-ms-retry-after-ms", "x-amz-retry-after"];

function untilDate(text: string, now: number): number | null {
  const epochMs = dateIn(text, now);
  return epochMs === null ? null : safeMs(epochMs - now);
}

/** The time until a reset, in whichever unit it is written. A bare number's size tells its unit. */
export function resetIn(text: string, now: number): number | null {
  const number = numberIn(text);
  if (number === null) return durationIn(text) ?? untilDate(text, now);
  if (number >= 1e12) return safeMs(number - now);
  return safeMs(number * 1000 - (number >= 1e9 ? now : 0));
}

/** How long the response asks the client to wait. */
export function askedWait(headers: Headers, now: number): number | null {
  for (const name of MILLISECOND_HINTS) {
    const ms = headerIn(headers, name);
    if (ms !== null) return safeMs(ms);
  }
  return headerIn(headers, "retry-after", (text) => secondsToMs(numberIn(text)) ?? untilDate(text, now));
}
