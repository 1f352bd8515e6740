import type { Gate } from "../../gate/types.js";
import type { ResponseHead } from "../preset.js";
import type { ThrottleCallOptions } from "./options.js";
import type { BodyInit, RequestBody } from "./request-body.js";

/** Where a response's bytes come from. A web stream's reader is one. */
export interface ChunkSource {
  read(): Promise<{ done?: boolean | undefined; value?: Uint8Array | undefined }>;
  cancel(reason?: unknown): Promise<void>;
  /** Rejects as soon as the body fails, whether or not a read is waiting. */
  readonly closed: Promise<unknown>;
}

/** What came back from one try. A `Response` is one. */
export interface IncomingResponse extends ResponseHead {
  readonly redirected?: boolean;
  /** Undoes any compression that the client has left on the body, for a copy that a preset or `settle` reads. */
  readonly decode?: ((copy: ReadableStream<Uint8Array>) => ReadableStream<Uint8Array>) | undefined;
  readonly body: { getReader(): ChunkSource } | null;
}

/** A request as it stood when the caller made it, and the means to send it. */
export interface OutgoingRequest<R extends IncomingResponse = IncomingResponse> {
  /** May be parsed on demand, which a plain call never needs. */
  readonly url: URL;
  readonly origin: string;
  /** In upper case. */
  readonly method: string;
  readonly headers: Headers | undefined;
  readonly signal: AbortSignal | undefined;
  /** The `Request` whose signal it is, if any. That signal stops passing on aborts once its request is collected. */
  readonly signalOwner?: object | undefined;
  readonly throttle: ThrottleCallOptions | undefined;
  readonly body: RequestBody | undefined;
  /** What `enclosingSend` gave when the caller made the request, if its client can be sent through by another. */
  readonly outerSend?: Send | undefined;
  /**
   * Sends one try. `body` is what the request's own gave for it, or a preset's rewrite, which brings `headers` too.
   * A client that can tell calls `onDeparture` when the try has a connection to go out on.
   */
  send(
    body: BodyInit | undefined,
    signal: AbortSignal | undefined,
    headers?: Headers,
    onDeparture?: () => void,
  ): Promise<R>;
  /** Whether the body of the try that has just been answered is known to have arrived with its head. */
  hasBodyArrived?(): boolean;
  /** Whether a try's error proves that nothing was sent. What undici reports of its connections is known without this. */
  wasNeverSent?(error: unknown): boolean;
  /** Whether the try that has just failed went out on an idle connection that the upstream had dropped. */
  metStaleConnection?(): boolean;
}

/** An admitted request that has been handed to its client, and has no response yet. */
export interface Send {
  readonly outgoing: OutgoingRequest;
  /** Undefined for the origin's own gate. */
  readonly gate: Gate | undefined;
  readonly outer: Send | undefined;
  isOver: boolean;
}

/** A fresh copy of a request for one of the user's functions, which may read its body. */
export function requestOf({ url, method, headers, body }: OutgoingRequest): Request {
  const copy = method === "GET" || method === "HEAD" ? undefined : body?.copy();
  return new Request(url, { method, headers, body: copy, duplex: "half" });
}
