import { isRecord } from "../../common/check.js";
import type { Cost } from "../../gate/types.js";
import type { SettleContext } from "../preset.js";
import { amountIn, numberIn } from "../reading/values.js";
import type { Body } from "./body.js";
import { overlayCost } from "./booking.js";
import { decoded } from "./decoding.js";
import type { Policy } from "./options.js";
import { responseOf } from "./responses.js";
import { type Outgoing, type Reply, requestOf } from "./transport.js";

/** Unit by unit, so that one amount that is missing does not lose the others. A header's amount comes as text. */
function usableAmounts(found: unknown, cost: SettleContext["cost"]): Cost {
  const amounts = isRecord(found) ? found : { requests: found };
  const usable = Object.keys(cost).flatMap((unit) => {
    const given = amounts[unit];
    const amount = typeof given === "string" ? numberIn(given.trim()) : amountIn(given);
    return amount === null ? [] : [[unit, amount]];
  });
  return Object.fromEntries(usable);
}

/** What the settlers make of a reply, each from a copy of its own, in the units that the call was charged in. */
export async function realCost(
  settlers: Policy["settlers"],
  outgoing: Outgoing,
  reply: Reply,
  body: Body | undefined,
  cost: SettleContext["cost"],
): Promise<Cost | undefined> {
  const { status, headers } = reply;
  const costs = settlers.map(async (settle) => {
    const cursor = body?.copy();
    try {
      const response = responseOf({ status, headers, url: outgoing.url.href }, cursor ? decoded(cursor, reply) : null);
      return usableAmounts(await settle(response, { request: requestOf(outgoing), cost }), cost);
    } catch {
      return undefined;
    } finally {
      cursor?.cancel();
    }
  });
  return (await Promise.all(costs)).reduce<Cost | undefined>(overlayCost, undefined);
}
