import { resolve } from "node:path";
import { fileURLToPath } from "node:url";
import { invalid } from "../common/check.js";
import type { Store } from "../stores/contract.js";
import { explainFailure as explainPostgres } from "../stores/postgres/driver.js";
import { postgresStore } from "../stores/postgres/index.js";
import { surveyPostgres } from "../stores/postgres/survey.js";
import type { Survey } from "../stores/presence.js";
import { explain as explainRedis } from "../stores/redis/connection/failures.js";
import { redisStore } from "../stores/redis/index.js";
import { surveyRedis } from "../stores/redis/survey.js";
import { sqliteStore } from "../stores/sqlite/index.js";
import { surveySqlite } from "../stores/sqlite/survey.js";
import { CommandError, ExitCode, quote } from "./errors.js";

/** An open store that existed before the command ran. */
export interface StoreConnection extends Survey {
  store: Store;
  close(): void;
}

export const IS_POSTGRES = /^postgres(ql)?:/i;
/** Any other URL but a file's, or a host and port. */
const IS_REDIS = /^(?!file:)[a-z]+:\/\/|^(.*@)?[^/\\]+:\d+(\/\d*)?$/i;

export const SQLITE_SCHEME = /^sqlite3?:/i;
export const NO_SQLITE_SCHEME = "give a SQLite file by its path alone, with no sqlite: before it";

const pathOf = (address: string) => (address.startsWith("file:") ? fileURLToPath(address) : address);

/** Opens a store as a worker does, which makes it if need be. A relative path starts from `directory`. */
export function openStore(address: string, schema: string | undefined, directory: string): Store {
  if (IS_POSTGRES.test(address)) return postgresStore(address, { schema });
  if (schema !== undefined) throw invalid("schema goes with a Postgres URL");
  if (IS_REDIS.test(address)) return redisStore(address);
  if (SQLITE_SCHEME.test(address)) throw invalid(NO_SQLITE_SCHEME);
  if (address.startsWith("~/")) throw invalid("only a shell reads ~ as the home directory; give the whole path");
  return sqliteStore(resolve(directory, pathOf(address)));
}

export async function connect(address: string, schema: string | undefined): Promise<StoreConnection> {
  if (IS_POSTGRES.test(address))
    return { ...(await surveyPostgres(address, schema)), store: postgresStore(address, { schema }) };
  if (IS_REDIS.test(address)) return surveyRedis(address);
  const path = pathOf(address);
  return { ...surveySqlite(path), store: sqliteStore(path) };
}

export function toCommandError(address: string, error: unknown): CommandError {
  if (error instanceof CommandError) return error;
  if (IS_POSTGRES.test(address)) {
    const reason = explainPostgres(error, false).message.replace(/^Postgres: /, "");
    return new CommandError(ExitCode.STORE, `cannot use Postgres: ${reason.replace("postgresStore", "the store")}`);
  }
  if (IS_REDIS.test(address)) {
    const reason = explainRedis(error, false).message.replace(/^Redis: /, "");
    const hint = reason.includes("unknown command") ? " (if this is a Sentinel, give its master's URL)" : "";
    return new CommandError(
      ExitCode.STORE,
      `cannot use Redis: ${reason.replace("redisStore", "the store").trim()}${hint}`,
    );
  }
  // The system's and the store's own messages repeat the path.
  const { message, syscall, code } = error as NodeJS.ErrnoException;
  const reason = syscall ? code : message.replace(/^cannot use the SQLite file "(\\.|[^"\\])*": /, "");
  return new CommandError(ExitCode.STORE, `cannot use the SQLite file ${quote(address)}: ${reason}`);
}
