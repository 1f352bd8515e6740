import type { Algorithm } from "./algorithm.js";
import { periodAt, type Span } from "./calendar.js";
import { add, type Decimal, isNegative, subtract, toDecimal, toNumber } from "./decimal.js";
import type { Limit } from "./limit.js";

export interface Spend {
  /** Settled spend plus reservations, so a reservation that is never settled counts as spent. */
  total: Decimal;
  /** The latest charge. Spend counts while this lies in the current period, however periods are redefined. */
  chargedAt: number;
  /** The largest size of which this period's spend was reported to be running low. */
  lowOf: number;
}

const ZERO: Decimal = { whole: 0, billionths: 0 };
const LOW_SHARE = 0.8;

function fits(total: Decimal, { size }: Limit): boolean {
  return size === Number.POSITIVE_INFINITY || !isNegative(subtract(toDecimal(size, Math.floor), total));
}

/** The period that the spend is for. A wall clock that steps back must not reopen an earlier one. */
function periodOf({ chargedAt }: Spend, limit: Limit, now: number): Span {
  return periodAt(limit, Math.max(now, chargedAt));
}

/** Whether `time` lies in a period before the one that the spend is for. */
export function isPast(spend: Spend, limit: Limit, now: number, time: number): boolean {
  return time < periodOf(spend, limit, now).start;
}

/** Whether `amount` would not fit even if every open reservation were given back. */
export function isExhausted(spend: Spend, limit: Limit, amount: number, reserved: number): boolean {
  return !fits(add(subtract(spend.total, toDecimal(reserved)), toDecimal(amount)), limit);
}

/** True once per period and size: the first time that settled spend is seen to have reached 80%. */
export function turnsLow(spend: Spend, { size }: Limit, reserved: number): boolean {
  if (spend.lowOf >= size || toNumber(spend.total) - reserved < size * LOW_SHARE) return false;
  spend.lowOf = size;
  return true;
}

export const budget: Algorithm<Spend> = {
  create: (now) => ({ total: ZERO, chargedAt: now, lowOf: 0 }),

  advance(spend, limit, now) {
    if (isPast(spend, limit, now, spend.chargedAt)) Object.assign(spend, budget.create(now));
  },

  waitMs(spend, limit, now, amount, ahead) {
    if (fits(add(add(spend.total, toDecimal(amount)), toDecimal(ahead)), limit)) return 0;
    return limit.perMs === 0 ? Number.POSITIVE_INFINITY : periodOf(spend, limit, now).end - now;
  },

  charge(spend, _limit, now, amount) {
    spend.total = add(spend.total, toDecimal(amount));
    spend.chargedAt = Math.max(spend.chargedAt, now);
  },

  refund(spend, _limit, _now, amount) {
    const total = subtract(spend.total, toDecimal(amount));
    spend.total = isNegative(total) ? ZERO : total;
  },

  used: (spend) => toNumber(spend.total),

  idleAt: (spend, limit, now) => (toNumber(spend.total) === 0 ? now : periodOf(spend, limit, now).end),
};
