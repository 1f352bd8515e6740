/** The bytes that are still in use after a collection, buffers included. Needs `--expose-gc`. */
export function heapUsed() {
  globalThis.gc();
  const { heapUsed, arrayBuffers } = process.memoryUsage();
  return heapUsed + arrayBuffers;
}

/** Times `work` from a collected heap, so that it pays for no garbage but its own. */
export async function secondsFor(work) {
  globalThis.gc();
  const startedAt = performance.now();
  await work();
  return (performance.now() - startedAt) / 1000;
}
