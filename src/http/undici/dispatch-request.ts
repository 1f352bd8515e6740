import { stringify } from "node:querystring";
import { Readable } from "node:stream";
import type { Dispatcher } from "undici";
import { enclosingSend } from "../calling/nesting.js";
import { readCallOptions, type ThrottleCallOptions } from "../calling/options.js";
import {
  type BodyInit,
  bufferedBody,
  fixedBody,
  isStream,
  oneShotBody,
  type RequestBody,
} from "../calling/request-body.js";
import type { OutgoingRequest } from "../calling/transport.js";
import { parseUrl } from "../calling/url.js";
import { AttemptHandler, type DispatchResponse } from "./attempt-handler.js";
import { copyHeaders, toHeaders } from "./headers.js";

type ThrottledDispatchOptions = Dispatcher.DispatchOptions & { throttle?: ThrottleCallOptions | undefined };

/** A `Client` or a `Pool` keeps its origin to itself. */
const UNSTATED_ORIGIN = "http://origin.invalid";
const LARGEST_BUFFERED = 32 * 1024 * 1024;

function urlOf({ origin = UNSTATED_ORIGIN, path, query }: Dispatcher.DispatchOptions): URL {
  // Joined as text, since as a relative URL "//name" would be a host.
  const url = parseUrl(/^https?:\/\//.test(path) ? path : parseUrl(String(origin)).origin + path);
  // `Request` would refuse them, and quote them.
  url.username = url.password = "";
  if (query) url.search = stringify(query);
  return url;
}

function requestBodyOf(body: unknown, headers: Headers): RequestBody | undefined {
  if (body === undefined || body === null) return undefined;
  if (isStream(body)) {
    // fetch hands over even a string as an iterator, and states the length only if its own body was not a stream.
    const length = Number(headers.get("content-length") ?? Number.NaN);
    const isWrapped = !("pipe" in body) && length <= LARGEST_BUFFERED;
    return isWrapped ? bufferedBody(new Response(body), length) : oneShotBody(body);
  }
  const isIterator = typeof (body as Iterator<unknown>).next === "function";
  if (isIterator || Array.isArray(body)) return oneShotBody(Readable.from(body as Iterable<Uint8Array>));
  return fixedBody(body as BodyInit);
}

/** The options of a dispatch, as they stood when it was made. */
export class DispatchRequest implements OutgoingRequest<DispatchResponse> {
  readonly url: URL;
  readonly origin: string;
  readonly method: string;
  readonly headers: Headers;
  readonly throttle: ThrottleCallOptions | undefined;
  readonly body: RequestBody | undefined;
  readonly outerSend = enclosingSend();
  private latest: AttemptHandler | undefined;
  private readonly options: Dispatcher.DispatchOptions;

  constructor(
    private readonly dispatch: Dispatcher["dispatch"],
    { throttle, ...options }: ThrottledDispatchOptions,
    readonly signal: AbortSignal,
    private readonly handler: Dispatcher.DispatchHandler,
  ) {
    const headers = copyHeaders(options.headers);
    this.options = { ...options, headers, query: options.query && { ...options.query } };
    this.url = urlOf(options);
    this.origin = this.url.origin;
    this.method = options.method.toUpperCase();
    this.headers = toHeaders(headers);
    this.throttle = readCallOptions(throttle);
    this.body = requestBodyOf(options.body, this.headers);
  }

  send(
    given: BodyInit | undefined,
    signal: AbortSignal | undefined,
    changed?: Headers,
    onDeparture?: () => void,
  ): Promise<DispatchResponse> {
    const body = given as Dispatcher.DispatchOptions["body"];
    const headers = changed ? Object.fromEntries(changed) : this.options.headers;
    return new Promise((resolve, reject) => {
      signal?.throwIfAborted();
      this.latest = new AttemptHandler(signal, this.handler, resolve, reject, onDeparture);
      this.dispatch({ ...this.options, headers, body }, this.latest);
    });
  }

  /** The dispatcher was closed while the call waited. */
  wasNeverSent(error: unknown): boolean {
    const code = (error as { code?: string } | undefined)?.code;
    return (code === "UND_ERR_CLOSED" || code === "UND_ERR_DESTROYED") && this.latest?.hasStarted === false;
  }
}
