import { checkSignal } from "../../common/check.js";
import { appendHeader } from "../calling/headers.js";
import { readCallOptions, type ThrottleCallOptions } from "../calling/options.js";
import {
  type BodyInit,
  bufferedBody,
  fixedBody,
  isStream,
  oneShotBody,
  type RequestBody,
} from "../calling/request-body.js";
import type { OutgoingRequest, Send } from "../calling/transport.js";
import { RequestWatch } from "./request-watch.js";

export type FetchInput = string | URL | Request;
export type Fetch = (input: FetchInput, init?: RequestInit) => Promise<Response>;

export interface ThrottledRequestInit extends RequestInit {
  throttle?: ThrottleCallOptions | undefined;
}

const WITH_BODY = new Set(["POST", "PUT", "PATCH", "DELETE"]);
const WITHOUT_BODY = new Set(["GET", "HEAD"]);

/** By shape, since undici has a class of its own. */
function isRequest(input: FetchInput | RequestInit): input is Request {
  return typeof (input as Request | undefined)?.url === "string";
}

export function urlTextOf(input: FetchInput): string {
  return isRequest(input) ? input.url : String(input);
}

/** By way of pairs: under msw, a copy of a copy of a `Headers` comes out empty. */
function copyHeaders(given: NonNullable<RequestInit["headers"]>): Headers {
  const mistake = "headers must be a record, a Headers, or a list of pairs of a name and a value";
  if (typeof given !== "object") throw new TypeError(mistake);
  const headers = new Headers();
  for (const pair of Symbol.iterator in given ? (given as Iterable<string[]>) : Object.entries(given)) {
    const fields = typeof pair === "object" ? [...pair] : [];
    if (fields.length !== 2) throw new TypeError(mistake);
    appendHeader(headers, ...(fields as [string, string]));
  }
  return headers;
}

function copyOf(request: Request, init: RequestInit): Request {
  return new (request.constructor as typeof Request)(request, { ...init, signal: null });
}

/** Takes a request's body as fetch would: its bytes if it was made from any, or else its stream. */
function takeBody(request: Request): RequestBody {
  if (request.bodyUsed || request.body?.locked) throw new TypeError("The request's body has already been used");
  try {
    // The standard's only way to tell: this mode refuses a body that is a stream.
    return bufferedBody(copyOf(request, { method: "POST", mode: "no-cors" }));
  } catch {
    return oneShotBody(request.body as ReadableStream<Uint8Array>);
  }
}

/**
 * A request as arguments that any fetch takes. The copy carries what only its own fetch can see, such as a
 * dispatcher. To a fetch with another `Request` class it reads as its URL, and the rest is in the init.
 */
function argumentsFor(request: Request): [Request, RequestInit] {
  const { url, method, mode, credentials, redirect, referrer, referrerPolicy, integrity, keepalive, cache } = request;
  const copy = Object.assign(copyOf(request, request.body ? { body: "" } : {}), { toString: () => url });
  const init = { method, mode, credentials, redirect, referrer, referrerPolicy, integrity, keepalive, cache };
  return [copy, init];
}

const INIT_FIELDS = `
  body cache credentials dispatcher duplex headers integrity keepalive method mode priority redirect referrer
  referrerPolicy signal throttle`
  .trim()
  .split(/\s+/);

/** fetch also reads what an init inherits, as in `fetch(url, request)`, where every field is a getter. */
function ownFields(init: ThrottledRequestInit): ThrottledRequestInit {
  if (Object.getPrototypeOf(init) === Object.prototype) return init;
  const fields = INIT_FIELDS.map((name) => [name, Reflect.get(init, name)]);
  return { ...init, ...Object.fromEntries(fields.filter(([, value]) => value !== undefined)) };
}

function requestBodyOf(url: string, method: string, body: BodyInit, duplex: RequestInit["duplex"]): RequestBody {
  if (!isStream(body)) return fixedBody(body);
  return oneShotBody(new Request(url, { method, body, duplex }).body as ReadableStream, body);
}

/** The arguments of a call to fetch, as they stood when it was made. */
export class FetchRequest implements OutgoingRequest<Response> {
  readonly method: string;
  readonly headers: Headers | undefined;
  readonly signal: AbortSignal | undefined;
  readonly signalOwner: object | undefined;
  readonly throttle: ThrottleCallOptions | undefined;
  readonly body: RequestBody | undefined;
  private readonly request: Request | undefined;
  /** The fields of the init that are passed on as they are. */
  private readonly rest: RequestInit;
  private requestWatch: RequestWatch | undefined;
  private parsedUrl: URL | undefined;
  private wasSent = false;

  constructor(
    readonly fetch: Fetch,
    private readonly urlText: string,
    readonly origin: string,
    input: FetchInput,
    init: ThrottledRequestInit,
    readonly outerSend: Send | undefined,
  ) {
    const request = isRequest(input) ? input : undefined;
    // An SDK's own init may have a `url` too.
    const template = isRequest(init) && "bodyUsed" in init ? init : undefined;
    const { throttle, headers = request?.headers, signal = request?.signal, body = null, ...rest } = ownFields(init);
    const { method = request?.method } = rest;
    if (signal) checkSignal(signal, "signal");
    this.request = request;
    this.rest = rest;
    this.method = method === undefined ? "GET" : String(method).toUpperCase();
    this.headers = headers ? copyHeaders(headers) : undefined;
    this.signal = signal ?? undefined;
    this.signalOwner = request && request.signal === signal ? request : template;
    this.throttle = readCallOptions(throttle);
    const hasBody = body !== null || Boolean(request?.body);
    const isUsual = (!hasBody && WITHOUT_BODY.has(this.method)) || WITH_BODY.has(this.method);
    // What fetch would refuse must fail before it is charged for.
    if (!isUsual) new Request(urlText, { method, body: hasBody ? "" : null });
    if (template?.body) this.body = takeBody(template);
    else if (body !== null) this.body = requestBodyOf(urlText, this.method, body, rest.duplex);
    else if (request?.body) this.body = takeBody(request);
  }

  get url(): URL {
    this.parsedUrl ??= new URL(this.urlText);
    return this.parsedUrl;
  }

  send(
    body: BodyInit | undefined,
    signal: AbortSignal | undefined,
    headers = this.headers,
    onDeparture?: () => void,
  ): Promise<Response> {
    this.requestWatch = new RequestWatch(onDeparture);
    return this.requestWatch.watch(() => this.callFetch(body, signal, headers));
  }

  hasBodyArrived(): boolean {
    return this.requestWatch?.isComplete() ?? false;
  }

  private callFetch(body: BodyInit | undefined, signal: AbortSignal | undefined, headers?: Headers): Promise<Response> {
    const { fetch, request } = this;
    // While it renders, Next.js answers a repeated request from memory, refusal and all, unless it has a signal.
    if (this.wasSent) signal ??= new AbortController().signal;
    this.wasSent = true;
    // The spread goes last: V8 is slow to add fields to one that goes first.
    const init: RequestInit = { headers, body, signal, ...this.rest };
    if (isStream(body)) init.duplex = "half";
    if (!request) return fetch(this.urlText, init);
    const [copy, fields] = argumentsFor(request);
    return fetch(copy, { ...fields, ...init, method: init.method ?? fields.method });
  }
}
