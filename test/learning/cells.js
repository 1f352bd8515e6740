// Shorthands for the cells of bench/matrix/simulation.js.
export const perSecond = (limit, enforcement, more) => ({ limit, perMs: 1000, enforcement, ...more });
export const perMinute = (limit, enforcement, more) => ({ limit, perMs: 60_000, enforcement, ...more });
export const QUICK = [0, 10];
