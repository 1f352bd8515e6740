/**
 * Ways to enforce "`limit` per `perMs`". Each makes a function from a call's arrival time to the verdict, with the
 * quota as such a server would state it: its `size`, what is `remaining`, and when it resets and has room again.
 */

function log({ limit, perMs }) {
  const times = [];
  let oldest = 0;
  return (now) => {
    while (times[oldest] <= now - perMs) oldest++;
    const isAccepted = times.length - oldest < limit;
    if (isAccepted) times.push(now);
    const resetAt = times[oldest] + perMs;
    return { isAccepted, size: limit, remaining: limit - (times.length - oldest), resetAt, roomAt: resetAt };
  };
}

/** Windows that follow the clock, from a random phase. */
function fixed({ limit, perMs }) {
  let resetAt = Math.random() * perMs;
  let count = 0;
  return (now) => {
    while (now >= resetAt) [resetAt, count] = [resetAt + perMs, 0];
    const isAccepted = count < limit;
    if (isAccepted) count++;
    return { isAccepted, size: limit, remaining: limit - count, resetAt, roomAt: resetAt };
  };
}

/** Estimates a rolling window from the counts of two fixed ones, and states the end of the present one as its reset. */
function counter({ limit, perMs }) {
  let resetAt = Math.random() * perMs;
  let [count, before] = [0, 0];
  return (now) => {
    while (now >= resetAt) [resetAt, count, before] = [resetAt + perMs, 0, count];
    const carried = (before * (resetAt - now)) / perMs;
    const isAccepted = carried + count < limit;
    if (isAccepted) count++;
    const remaining = Math.max(0, Math.floor(limit - carried - count));
    return { isAccepted, size: limit, remaining, resetAt, roomAt: now + perMs / limit };
  };
}

/** Holds a fifth of a second's calls, or 2 if that is more. */
function bucket({ limit, perMs, burst = Math.max(2, Math.round((200 * limit) / perMs)) }) {
  const gapMs = perMs / limit;
  let fullAt = 0;
  return (now) => {
    fullAt = Math.max(fullAt, now);
    const isAccepted = fullAt - now <= (burst - 1) * gapMs + 1e-6;
    if (isAccepted) fullAt += gapMs;
    const remaining = Math.max(0, Math.floor(burst - (fullAt - now) / gapMs + 1e-6));
    return { isAccepted, size: burst, remaining, resetAt: fullAt, roomAt: fullAt - (burst - 1) * gapMs };
  };
}

/** Counts in shorter windows than it publishes, and states the published one. */
function sliced({ limit, perMs, slices = limit >= 600 ? 60 : 6 }) {
  const slice = log({ limit: limit / slices, perMs: perMs / slices });
  const whole = fixed({ limit, perMs });
  let stated;
  return (now) => {
    const { isAccepted, roomAt } = slice(now);
    if (isAccepted) stated = whole(now);
    return { ...stated, isAccepted, roomAt };
  };
}

/** Puts a strict limit per second in front of another, and states whichever has fewer calls left. */
export function withLimitPerSecond(limit, other) {
  const perSecond = log({ limit, perMs: 1000 });
  return (now) => {
    const first = perSecond(now);
    if (!first.isAccepted) return first;
    const second = other(now);
    return second.remaining <= first.remaining ? second : first;
  };
}

export const ENFORCEMENTS = { log, fixed, counter, bucket, sliced };
