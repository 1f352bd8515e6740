import type { Command, Redis } from "ioredis";
import { Writer } from "./bytes.js";

/** Runs a loaded script with one argument. */
export type Evalsha = (sha: string, keys: string[], argument: Buffer) => Promise<unknown>;

const bulk = (text: string) => `$${Buffer.byteLength(text)}\r\n${text}\r\n`;
const END = Buffer.from("\r\n");
const writer = new Writer();

/**
 * Hands a client of the store's own each command ready to write. ioredis takes an eighth of a lone caller's time to
 * encode one that has a buffer in it, and a worker's keys are often the same as last time.
 */
export function encodingEvalsha(client: Redis, CommandClass: typeof Command): Evalsha {
  const { keyPrefix = "" } = client.options;
  let latest: { sha: string; keys: string[]; length: number; head: Buffer } | undefined;
  return (sha, keys, argument) => {
    const { length } = argument;
    if (latest?.keys !== keys || latest.sha !== sha || latest.length !== length) {
      const words = ["evalsha", sha, `${keys.length}`, ...keys.map((key) => keyPrefix + key)];
      const head = Buffer.from(`*${words.length + 1}\r\n${words.map(bulk).join("")}$${length}\r\n`);
      latest = { sha, keys, length, head };
    }
    const bytes = writer.begin().bytes(latest.head).bytes(argument).bytes(END).finish();
    const command = new CommandClass("evalsha");
    command.toWritable = () => bytes;
    return client.sendCommand(command) as Promise<unknown>;
  };
}
