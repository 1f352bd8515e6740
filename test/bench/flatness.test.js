import { expect, test } from "vitest";
import { MINUTES, risingGauges } from "../../bench/support/flatness.js";

const CALLS_A_MINUTE = 2400;
const STEADY = { heap: 12e6, code: 4e6, data: 8e6, timers: 15, listeners: 16, storedKeys: 90 };

/** A sample for each minute. `change` gives the gauges that differ from steady in that minute. */
const soak = (change, minutes = MINUTES) =>
  Array.from({ length: minutes }, (_, index) => ({ minute: index + 1, ...STEADY, ...change(index + 1) }));

test.for([
  ["warming up", (minute) => minute < 3 && { code: 2e6, storedKeys: 10 }, []],
  ["one spike", (minute) => minute === 9 && { data: 20e6 }, []],
  ["a store with no keys to count", () => ({ storedKeys: undefined }), []],
  ["24 bytes kept for each call", (minute) => ({ data: 8e6 + 24 * CALLS_A_MINUTE * minute }), ["data"]],
  ["a timer left by one call in 500", (minute) => ({ timers: (CALLS_A_MINUTE * minute) / 500 }), ["timers"]],
  ["keys that never expire", (minute) => ({ storedKeys: 480 * minute }), ["storedKeys"]],
])("the soak's verdict on %s", ([, change, rising]) => {
  expect(risingGauges(soak(change))).toEqual(rising);
});

test("a soak that was cut short is not flat", () => {
  expect(risingGauges(soak(() => ({}), 5))).toEqual(Object.keys(STEADY));
});
