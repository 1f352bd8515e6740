import { FOREVER } from "../../common/clock.js";
import { withHolder } from "../../limits/holders.js";
import { arrive, charge, createUsage, isPastPeriod, observe, settle, type Usage } from "../../limits/usage.js";
import type { Update, UsageUpdate } from "../contract.js";
import type { Conditions, OpenScope } from "./open-scope.js";

/** Applies one update. Returns false if the request's asks must go unanswered. */
export function applyUpdate(open: OpenScope, update: Update, conditions: Conditions): boolean {
  const { record } = open;
  const pause = (ms: number) => {
    record.pausedUntil = Math.min(FOREVER, Math.max(record.pausedUntil, conditions.now + ms));
  };
  switch (update.op) {
    case "pause":
      pause(update.ms);
      return true;
    case "resume":
      // Ramps start again too, or the calls that a learned rate held would leave in one burst.
      for (const limit of [
        ...(record.learned?.limits ?? []),
        ...open.scope.limits.filter(({ kind }) => kind === "ramp"),
      ]) {
        const { usage, now } = open.limit(limit);
        Object.assign(usage, createUsage(limit, now));
      }
      record.pausedUntil = 0;
      record.learned = undefined;
      return true;
    case "leave":
      open.isLeaving = true;
      return true;
    case "undo":
      if (record.learned?.version === update.ifVersion && record.learned.admitted > 0) record.learned.admitted--;
      return true;
    case "learn": {
      const { knowledge, pauseMs } = update;
      if ((record.learned?.version ?? "") !== update.ifVersion) return pauseMs === undefined;
      record.learned = { ...knowledge, admitted: pauseMs === undefined ? (record.learned?.admitted ?? 0) : 0 };
      if (pauseMs !== undefined) pause(pauseMs);
      return true;
    }
    default: {
      const { usage, now } = open.limit(update.limit);
      const mirrors = update.limit.kind === "budget" ? open.openSiblings(update.limit) : [];
      applyToUsage(usage, update, now, conditions);
      for (const mirror of mirrors) applyToUsage(mirror.usage, update, now, conditions);
      return true;
    }
  }
}

/** Who sends an update, and until when what it holds is leased. */
export type Sender = Pick<Conditions, "worker" | "leaseEndsAt">;

export function applyToUsage(usage: Usage, update: UsageUpdate, now: number, { worker, leaseEndsAt }: Sender): void {
  const { limit } = update;
  switch (update.op) {
    case "arrive":
      arrive(usage, limit, now, update.amount, update.at);
      break;
    case "settle":
      settle(usage, limit, now, update.from, update.to, update.arrived ? Math.min(update.at, now) : update.at);
      break;
    case "charge":
      charge(usage, limit, now, update.amount, update.at);
      break;
    case "observe":
      observe(usage, limit, now, update);
      break;
    case "hold":
      if (isPastPeriod(usage, limit, now, update.at)) break;
      usage.holders = withHolder(usage.holders, { worker, amount: update.amount, expiresAt: leaseEndsAt });
  }
}
