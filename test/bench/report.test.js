import { readdir, readFile } from "node:fs/promises";
import { basename } from "node:path";
import { expect, test } from "vitest";
import { best, ratio, replaceSection, spread } from "../../bench/support/report.js";
import { interleave } from "../../bench/support/rounds.js";

test("a section replaces only what stands between its own markers", () => {
  const section = (name, text) => `<!-- bench:${name} -->\n\n${text}\n\n<!-- /bench:${name} -->\n`;
  const page = (middle) => `Before\n${section("memory", middle)}Between\n${section("redis", "kept")}After\n`;
  expect(replaceSection(page("old"), "memory", "costs $& more")).toBe(page("costs $& more"));
  expect(() => replaceSection(page("old"), "fetch", "new")).toThrow("<!-- bench:fetch -->");
});

const sections = (await readdir("bench")).filter((file) => file.endsWith(".js") && file !== "index.js");

test.each(sections.map((file) => basename(file, ".js")))("the benchmarks page has a place for %s", async (name) => {
  expect(replaceSection(await readFile("docs/benchmarks.md", "utf8"), name, "new table")).toContain("new table");
});

test("figures are medians with their range, and ratios are against the best peer", () => {
  expect(spread([3000, 1000, 90_000])).toBe("3K (1K–90K)");
  const peers = [[1, 2, 100], [4, 4, 4], []];
  expect(ratio([8], best(peers))).toBe("2×");
  expect(ratio([8], best(peers, Math.min))).toBe("4×");
});

test("limiters take turns, and a different one opens each round", async () => {
  let order = 0;
  const samples = await interleave({ rounds: 2 }, ["a", "b"], ["work"], () => ({ order: ++order }));
  expect([samples("a", "work", "order"), samples("b", "work", "order")]).toEqual([
    [1, 4],
    [2, 3],
  ]);
});
