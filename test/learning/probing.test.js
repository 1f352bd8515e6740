import { expect, test } from "vitest";
import { simulate } from "../../bench/matrix/simulation.js";
import { perSecond } from "./cells.js";

test("a rate that jitter holds just under a stated limit is seldom tested", async () => {
  for (const seed of [1, 2, 3, 4]) {
    const { refused } = await simulate(perSecond(3, "fixed", { transitMs: [15, 315], callers: 20, seed }));
    expect(refused).toBeLessThan(0.015);
  }
});
