/** Opens a store by its address: a Redis URL, the path of a SQLite file, or "memory". */
export async function openStore(address) {
  if (address === "memory") return (await import("headgate")).memoryStore();
  if (/^rediss?:\/\//i.test(address)) return (await import("headgate/redis")).redisStore(address);
  return (await import("headgate/sqlite")).sqliteStore(address);
}
