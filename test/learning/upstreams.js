/**
 * Models of rate-limited upstreams. Each is a function from the time of a call's arrival, and its cost, to the
 * feedback that its reply would give. `limit` is a number, or a function of time.
 */

const sizeAt = (limit, now) => (typeof limit === "function" ? limit(now) : limit);
const upToSecond = (ms) => Math.ceil(ms / 1000) * 1000;

/** How long a reply says it is until `at`. */
const RESETS = {
  exact: (at, now) => at - now,
  seconds: (at, now) => upToSecond(at - now),
  // An epoch second, rounded up, read against a Date header, which is rounded down.
  epoch: (at, now) => upToSecond(at + 300) - Math.floor((now + 300) / 1000) * 1000,
};

function reply(isAccepted, { headers, retryAfter }, now, { resetAt, retryAt = resetAt, ...quota }) {
  return {
    throttled: !isAccepted,
    waitMs: !isAccepted && (retryAfter ?? headers) ? upToSecond(retryAt - now) : null,
    quotas: headers ? [{ unit: "requests", ...quota, resetMs: RESETS[headers](resetAt, now) }] : [],
  };
}

/** Like express-rate-limit: a window begins with its first call, and refused calls count too. */
export function fixedWindow({ limit, perMs, ...style }) {
  let resetAt = 0;
  let count = 0;
  return (now) => {
    if (now >= resetAt) [resetAt, count] = [now + perMs, 0];
    const size = sizeAt(limit, now);
    count++;
    return reply(count <= size, style, now, { limit: size, remaining: Math.max(0, size - count), resetAt });
  };
}

/** Windows that follow the clock, the first of which ends after `firstEndsAt`. Refused calls do not count. */
export function clockWindow({ limit, perMs, firstEndsAt, ...style }) {
  let resetAt = firstEndsAt;
  let count = 0;
  return (now) => {
    while (now >= resetAt) [resetAt, count] = [resetAt + perMs, 0];
    const isAccepted = count < limit;
    if (isAccepted) count++;
    return reply(isAccepted, style, now, { limit, remaining: limit - count, resetAt });
  };
}

/** A log of accepted calls. Its reset is when the oldest leaves. */
export function rollingWindow({ limit, perMs, ...style }) {
  const log = [];
  return (now) => {
    while (log[0] <= now - perMs) log.shift();
    const size = sizeAt(limit, now);
    const isAccepted = log.length < size;
    if (isAccepted) log.push(now);
    const remaining = Math.max(0, size - log.length);
    return reply(isAccepted, style, now, { limit: size, remaining, resetAt: log[0] + perMs });
  };
}

/** Like nginx, or with headers, like the LLM vendors. Without a `burst` it holds one period's worth. */
export function bucket({ limit, perMs = 1000, burst, unit = "requests", grain = 1, ...style }) {
  let used = 0;
  let at = 0;
  return (now, cost) => {
    const size = burst ?? sizeAt(limit, now);
    const msEach = perMs / sizeAt(limit, now);
    const amount = cost?.[unit] ?? 1;
    used = Math.min(size, Math.max(0, used - (now - at) / msEach));
    at = now;
    const isAccepted = used + amount <= size + 1e-9;
    if (isAccepted) used += amount;
    return reply(isAccepted, style, now, {
      unit,
      limit: size,
      remaining: (grain > 1 ? Math.round : Math.floor)(Math.max(0, size - used) / grain) * grain,
      resetAt: now + used * msEach,
      retryAt: now + (used + amount - size) * msEach,
      refills: true,
    });
  };
}

/** The upstream, with each reset that it states replaced by `resetOf(quota)`. */
export const restating = (upstream, resetOf) => (now) => {
  const reply = upstream(now);
  return { ...reply, quotas: reply.quotas.map((quota) => ({ ...quota, resetMs: resetOf(quota) })) };
};
