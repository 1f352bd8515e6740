import { subscribe } from "node:diagnostics_channel";

// Node's fetch does not say when a request gets its connection, or that a small body came in the same packet as its
// headers. But undici, which it is built on, does. The second saves putting a stream around a body only to see it end.

const WATCH = Symbol("headgate.requestWatch");

interface UndiciRequest {
  /** Whether all of the response has arrived. */
  completed: boolean;
  [WATCH]?: RequestWatch;
}

let isSubscribed = false;
let sending: RequestWatch | undefined;
/** Whose response was the latest to begin, if it is one that is watched. */
let latest: RequestWatch | undefined;

/** Finds out when one try departs, and whether its body has arrived. With any other runtime or client, it never knows. */
export class RequestWatch {
  private request: UndiciRequest | undefined;

  constructor(private readonly onDeparture: (() => void) | undefined) {}

  /** Calls the client, and notes the first request that it hands to undici. */
  watch<R>(callClient: () => R): R {
    if (!isSubscribed) RequestWatch.subscribe();
    const outer = sending;
    sending = this;
    try {
      return callClient();
    } finally {
      sending = outer;
    }
  }

  /** Ask as soon as the client has answered. After a redirect, or a wrapper's own retry, the latest is another's. */
  isComplete(): boolean {
    const isComplete = latest === this && this.request?.completed === true;
    this.request = undefined;
    return isComplete;
  }

  private static subscribe(): void {
    isSubscribed = true;
    subscribe("undici:request:create", (message) => {
      if (!sending || sending.request) return;
      sending.request = (message as { request: UndiciRequest }).request;
      sending.request[WATCH] = sending;
    });
    subscribe("undici:client:sendHeaders", (message) => {
      (message as { request: UndiciRequest }).request[WATCH]?.onDeparture?.();
    });
    subscribe("undici:request:headers", (message) => {
      latest = (message as { request: UndiciRequest }).request[WATCH];
    });
  }
}
