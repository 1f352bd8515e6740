import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import Database from "better-sqlite3";
import { createGate } from "headgate";
import { sqliteStore } from "headgate/sqlite";
import { describe, test } from "vitest";
import { scratchFolder } from "../batch/support.js";
import { headgate } from "./support.js";

describe.concurrent("the command", () => {
  test("has help", async ({ expect }) => {
    expect(await headgate("", "--help")).toMatchObject({ code: 0, stdout: expect.stringContaining("Exit codes") });
  });

  test.for(["--version", "-v"])("prints the package's version for %s, with no store", async (flag, { expect }) => {
    const { version } = JSON.parse(readFileSync(new URL("../../package.json", import.meta.url), "utf8"));
    expect(await headgate("", flag)).toEqual({ code: 0, stdout: `${version}\n`, stderr: "" });
  });

  test.for([
    [[], "the commands are status, pause, resume, clear and serve"],
    [["--store", "usage.db", "serve"], "serve goes first"],
    [["stop", "vendor"], 'not "stop"'],
    [["pause"], "needs the name of a gate"],
    [["pause", "vendor", "30"], "needs a unit"],
    [["pause", "vendor", "0s"], "from 1ms"],
    [["status", "--store", "sqlite://usage.db"], "path alone"],
    [["resume", "vendor", "--watch"], "--watch goes with status"],
    [["pause", "vendor", "--key", "a", "--key", "b"], "give one key"],
    [["pause", "vendor", "--key", "sk-l… (24 characters)"], "--show-keys"],
    [["status", "--part", "acme"], "name=value"],
    [["status", "--jsno"], "--jsno"],
    [["status"], "HEADGATE_STORE"],
  ])("refuses %j with exit code 2", async ([args, message], { expect }) => {
    const store = message === "HEADGATE_STORE" ? "" : "usage.db";
    expect(await headgate(store, ...args)).toEqual({ code: 2, stdout: "", stderr: expect.stringContaining(message) });
  });

  test.for([
    ["pause", "vendor", "sk-live-s3cret-0123456789"],
    ["pause", "vendor", "--part", "sk-live-s3cret-0123456789"],
    ["pause", "vendor", "--keysk-live-s3cret-0123456789"],
    ["sk-live-s3cret-0123456789"],
    ["status", "--store", "'https://cache.example/s3cret'"],
    ["status", "--store", "s3cret@cache.example"],
    ["status", "--store", "Server=db;Pwd=s3cret"],
  ])("does not echo the secret in %j", async (args, { expect }) => {
    const { stderr } = await headgate("usage.db", ...args);
    expect(stderr).toMatch(/^headgate: /);
    expect(stderr).not.toContain("s3cret");
  });

  test("makes no file for a mistyped path", async (context) => {
    const folder = scratchFolder(context);
    const { code, stderr } = await headgate(join(folder, "usgae.db"), "pause", "vendor");
    context
      .expect([code, stderr, readdirSync(folder)])
      .toEqual([1, context.expect.stringContaining("no such file"), []]);
  });

  test.for(["", "x", "some notes\n".repeat(50)])("leaves another kind of file alone: %#", async (text, context) => {
    const path = join(scratchFolder(context), "notes");
    writeFileSync(path, text);
    const { code, stderr } = await headgate(path, "pause", "vendor");
    context
      .expect([code, stderr, readFileSync(path, "utf8")])
      .toEqual([1, context.expect.stringMatching(/not a.* database/), text]);
  });

  test("names a locked file once", async (context) => {
    const path = join(scratchFolder(context), "usage.db");
    const gate = createGate({ name: "vendor", store: sqliteStore(path), limits: ["5/hour"] });
    await gate.run(() => {});
    await gate.close();
    const database = new Database(path);
    context.onTestFinished(() => database.close());
    database.exec("BEGIN IMMEDIATE");
    const stderr = `headgate: cannot use the SQLite file ${JSON.stringify(path)}: database is locked\n`;
    context.expect(await headgate(path, "pause", "vendor")).toEqual({ code: 1, stdout: "", stderr });
  });

  test("writes nothing for a mistyped gate, and names those there are", async (context) => {
    const path = join(scratchFolder(context), "usage.db");
    const gate = createGate({ name: "vendor", store: sqliteStore(path), limits: ["5/hour"] });
    await gate.run(() => {});
    await gate.close();
    const before = readFileSync(path);
    const stderr = 'headgate: the store has no gate "vendr"; it has "vendor"\n';
    context.expect(await headgate(path, "pause", "vendr")).toEqual({ code: 3, stdout: "", stderr });
    context.expect(readFileSync(path).equals(before)).toBe(true);
  });
});
