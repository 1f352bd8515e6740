import { checkNoOptions, type NoOptions } from "../../common/check.js";
import type { Preset } from "../preset.js";
import { at, durationIn, listAt, textAt } from "../reading/values.js";
import { HOPELESS, THROTTLED } from "./verdicts.js";

const RATE_REASONS = ["rateLimitExceeded", "userRateLimitExceeded", "RATE_LIMIT_EXCEEDED"];

const mayBeThrottle = ({ status }: { status: number }) => status === 403 || status === 429;

/** Gemini and the Google Workspace APIs. */
export function google(options: NoOptions = {}): Preset {
  checkNoOptions(options, "google()");
  return {
    peek: mayBeThrottle,
    read(response, standard) {
      if (!mayBeThrottle(response)) return undefined;
      // Streaming endpoints wrap the error in an array.
      const error = at([response.json].flat()[0], "error");
      const details = listAt(error, "details");
      const reasons = [...listAt(error, "errors"), ...details].map((entry) => textAt(entry, "reason"));
      const violations = details.flatMap((detail) => listAt(detail, "violations"));
      const isDaily = violations.some((violation) => /PerDay|Daily/.test(textAt(violation, "quotaId")));
      if (isDaily || reasons.includes("dailyLimitExceeded")) return HOPELESS;
      if (!standard.throttled && !reasons.some((reason) => RATE_REASONS.includes(reason))) return undefined;
      const retryInfo = details.find((detail) => textAt(detail, "@type").endsWith("google.rpc.RetryInfo"));
      return { ...THROTTLED, waitMs: durationIn(textAt(retryInfo, "retryDelay")) ?? standard.waitMs };
    },
  };
}
