import { execFile } from "node:child_process";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";
import { test } from "vitest";

const MID_MONTH = new URL("mid-month.js", import.meta.url).href;

async function linesOf(name) {
  const path = fileURLToPath(new URL(`../../examples/${name}.js`, import.meta.url));
  const { stdout } = await promisify(execFile)(process.execPath, ["--import", MID_MONTH, path]);
  return stdout.trim().split("\n");
}

test.concurrent("daily-budget stops at $100, and stays stopped", async ({ expect }) => {
  expect(await linesOf("daily-budget")).toEqual([
    "First run: 20 calls, then HEADGATE_BUDGET_EXHAUSTED",
    "After a restart: 0 calls, then HEADGATE_BUDGET_EXHAUSTED",
    "The vendor billed $100",
  ]);
});

test.concurrent("openai-budget uses nearly all of its cap, and records the vendor's bill", async ({ expect }) => {
  const lines = await linesOf("openai-budget");
  const [, recorded, billed] = /recorded \$([\d.]+)\. The vendor billed \$([\d.]+) and sent 0 429s/.exec(lines.pop());
  expect(lines).toEqual(Array(2).fill(expect.stringMatching(/: [1-9]\d* calls, then HEADGATE_BUDGET_EXHAUSTED$/)));
  expect(recorded).toBe(billed);
  expect(Number(billed)).toBeGreaterThan(0.049);
  expect(Number(billed)).toBeLessThanOrEqual(0.05);
});

test.concurrent("metered-plans holds each customer to a plan", async ({ expect }) => {
  expect(await linesOf("metered-plans")).toEqual([
    "starter: 4 jobs done, 26 refused, 180 of 200 minutes",
    "team: 21 jobs done, 9 refused, 945 of 1000 minutes",
    "enterprise: 30 jobs done, 0 refused, 1350 of Infinity minutes",
  ]);
});
