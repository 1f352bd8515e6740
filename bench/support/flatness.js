import { median, whole } from "./report.js";

export const MINUTES = 10;
// What a 429 teaches about a key is kept for a minute, so the load is steady from the third.
const EARLY_MINUTES = [3, 4, 5];
const LATE_MINUTES = [8, 9, 10];

const megabytes = (bytes) => (bytes / 1e6).toFixed(2);

/** `mostRise` allows for the calls and keys that happen to be live. On data it comes to 21 bytes a call. */
export const GAUGES = [
  { name: "heap", title: "Heap, MB", format: megabytes, mostRise: 500_000 },
  { name: "code", title: "Of it code", format: megabytes, mostRise: 400_000 },
  { name: "data", title: "Of it data", format: megabytes, mostRise: 250_000 },
  { name: "timers", title: "Timers", format: whole, mostRise: 10 },
  { name: "listeners", title: "Listeners", format: whole, mostRise: 5 },
  { name: "storedKeys", title: "Stored keys", format: whole, mostRise: 25 },
];

/** A gauge's median early and late in the soak, or undefined for one that the store does not have. */
export function courseOf(samples, { name }) {
  if (samples[0][name] === undefined) return undefined;
  return [EARLY_MINUTES, LATE_MINUTES].map((minutes) =>
    median(samples.filter(({ minute }) => minutes.includes(minute)).map((sample) => sample[name])),
  );
}

/** The names of the gauges that are not flat. One with no samples to show for it is not. */
export function risingGauges(samples) {
  const isRising = (gauge) => {
    const [early, late] = courseOf(samples, gauge) ?? [0, 0];
    return !(late - early <= gauge.mostRise);
  };
  return GAUGES.filter(isRising).map(({ name }) => name);
}
