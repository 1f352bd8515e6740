// Preloaded before an example and its workers. Says when a call may have taken longer to arrive than a gate allows for.
const ALLOWED_MS = 250;
/** A worker's first calls have a second from their grant, which comes a little before they are sent. */
const COLD_MS = 900;

const realFetch = globalThis.fetch;
let coldUntil;
globalThis.fetch = async (...args) => {
  coldUntil ??= performance.now() + COLD_MS;
  const dueAt = Math.max(coldUntil, performance.now() + ALLOWED_MS);
  const response = await realFetch(...args);
  coldUntil = 0;
  if (performance.now() > dueAt) console.error("late call");
  return response;
};
