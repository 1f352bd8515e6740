import type { IncomingMessage } from "node:http";
import type { Socket } from "node:net";
import { setImmediate as nextTurn } from "node:timers/promises";
import { monotonicNow } from "../../common/clock.js";
import type { ThrottleCallOptions } from "../../http/calling/options.js";
import type { BodyInit, RequestBody } from "../../http/calling/request-body.js";
import type { OutgoingRequest } from "../../http/calling/transport.js";
import { GatewayError } from "../refusal.js";
import { type Fields, toHeaders } from "./headers.js";
import type { Origin } from "./origin.js";
import { UpstreamResponse } from "./upstream-response.js";

const CONNECT_MS = 10_000;
const CONNECTION_LOST = ["ECONNRESET", "EPIPE"];
/** Without these, Node would send an empty body in chunks, which some servers refuse. */
const USUALLY_BODILESS = new Set(["GET", "HEAD", "DELETE", "OPTIONS"]);

/** A copy is a stream, so that a preset that does not read an upload does not copy it. */
function resendable(bytes: Buffer): RequestBody {
  const pull = (stream: ReadableStreamDefaultController) => {
    stream.enqueue(bytes);
    stream.close();
  };
  return {
    canResend: true,
    bytes: bytes.length,
    take: () => bytes,
    copy: () => new ReadableStream({ pull }, { highWaterMark: 0 }),
  };
}

interface RequestParts {
  origin: Origin;
  method: string;
  /** The path and query, as they go on the wire. */
  target: string;
  fields: Fields;
  body: Buffer | undefined;
  signal: AbortSignal;
  throttle: ThrottleCallOptions;
  /** The longest that the upstream may send nothing. 0 for no limit. */
  silenceMs: number;
}

/** A client's request, sent on through `node:http`, which changes none of its bytes. */
export class UpstreamRequest implements OutgoingRequest<UpstreamResponse> {
  readonly origin: string;
  readonly method: string;
  readonly signal: AbortSignal;
  readonly throttle: ThrottleCallOptions;
  readonly body: RequestBody | undefined;
  tries = 0;
  private waitedBeforeMs = 0;
  private waitingSince: number | undefined = monotonicNow();
  /** Whether the latest try has had a connection. */
  private isConnected = false;
  /** The first try that failed on a connection that had been kept open. */
  private staleTry: number | undefined;
  private message: IncomingMessage | undefined;
  private parsedUrl: URL | undefined;
  private parsedHeaders: Headers | undefined;
  /** Hidden from `console.log`, since it holds the configured headers. */
  readonly #parts: RequestParts;

  constructor(parts: RequestParts) {
    this.#parts = parts;
    this.origin = parts.origin.name;
    this.method = parts.method;
    this.signal = parts.signal;
    this.throttle = parts.throttle;
    this.body = parts.body && resendable(parts.body);
  }

  get url(): URL {
    // Joined as text, since as a relative URL "//name" would be a host.
    this.parsedUrl ??= new URL(this.origin + this.#parts.target);
    return this.parsedUrl;
  }

  get headers(): Headers {
    this.parsedHeaders ??= toHeaders(this.#parts.fields);
    return this.parsedHeaders;
  }

  /** The time spent waiting for the gate before each try. With `isRefused`, the wait for a further try counts too. */
  waitedMs(isRefused = false): number {
    const lastMs = isRefused && this.waitingSince !== undefined ? monotonicNow() - this.waitingSince : 0;
    return Math.round(this.waitedBeforeMs + lastMs);
  }

  hasBodyArrived(): boolean {
    return this.message?.complete === true;
  }

  wasNeverSent(): boolean {
    return !this.isConnected;
  }

  /** Only once for a call, in case it is the call that makes the upstream hang up. */
  metStaleConnection(): boolean {
    return this.staleTry === this.tries;
  }

  async send(
    given: BodyInit | undefined,
    signal: AbortSignal | undefined,
    changed?: Headers,
    onDeparture?: () => void,
  ): Promise<UpstreamResponse> {
    const { origin, method, target, silenceMs } = this.#parts;
    const body = typeof given === "string" ? Buffer.from(given) : (given as Buffer | undefined);
    let fields = changed ? [...changed].flat() : this.#parts.fields;
    if (body || !USUALLY_BODILESS.has(method)) fields = [...fields, "Content-Length", String(body?.length ?? 0)];
    this.waitedBeforeMs += monotonicNow() - (this.waitingSince ?? monotonicNow());
    this.waitingSince = undefined;
    this.tries++;
    this.isConnected = false;
    // Node first reads what has come in, and so does not reuse a connection that the upstream has closed.
    await nextTurn();

    return new Promise((resolve, reject) => {
      signal?.throwIfAborted();
      const request = origin.request(method, target, fields, silenceMs);
      this.isConnected = request.reusedSocket;
      let received: IncomingMessage | undefined;
      const fail = (error: Error) => {
        reject(error);
        (received ?? request).destroy(error);
      };
      const timeOut = (what: string) => fail(new GatewayError("HEADGATE_UPSTREAM_TIMEOUT", `${origin.name} ${what}`));
      const lose = (reason: string) =>
        fail(new GatewayError("HEADGATE_UPSTREAM_UNREACHABLE", `no response from ${origin.name}: ${reason}`));
      const onAbort = () => fail(signal?.reason);

      if (this.isConnected) onDeparture?.();
      else {
        const timer = setTimeout(timeOut, CONNECT_MS, `took no connection in ${CONNECT_MS} ms`);
        const onConnect = () => {
          this.isConnected = true;
          clearTimeout(timer);
          onDeparture?.();
        };
        request.once("socket", (socket: Socket) => {
          socket.once(origin.isSecure ? "secureConnect" : "connect", onConnect);
          // The agent would go on lending a connection that is half closed.
          socket.once("end", socket.destroy);
        });
        request.once("close", () => clearTimeout(timer));
      }
      signal?.addEventListener("abort", onAbort);
      request.on("timeout", () => timeOut(`sent nothing for ${silenceMs} ms`));
      request.on("error", ({ code, name }: NodeJS.ErrnoException) => {
        if (received) return;
        if (request.reusedSocket && CONNECTION_LOST.includes(code as string)) {
          this.staleTry ??= this.tries;
          origin.closeIdle();
        }
        lose(code ?? name);
      });
      request.on("close", () => {
        signal?.removeEventListener("abort", onAbort);
        if (!received) lose("the connection closed");
      });
      request.on("response", (message) => {
        try {
          resolve(new UpstreamResponse(message));
        } catch {
          return lose("its status or a header is not valid HTTP");
        }
        received = this.message = message;
        // An upstream that refuses an upload early may never read the rest, which would keep it and its connection.
        if (!request.writableFinished && (message.statusCode as number) >= 300)
          message.once("close", () => request.destroy());
        this.waitingSince = monotonicNow();
      });
      request.end(body);
    });
  }
}
