import type { Dispatcher } from "undici";
import { decoderFor } from "../calling/decoding.js";
import { SMALL_BYTES } from "../calling/response-body.js";
import type { IncomingResponse } from "../calling/transport.js";
import { readableHeaders } from "../reading/headers.js";
import type { Fields } from "./headers.js";

type Controller = Dispatcher.DispatchController;

/** A response, with what undici said of it in its own terms. */
export interface DispatchResponse extends IncomingResponse {
  readonly fields: Fields;
  readonly statusMessage: string | undefined;
  /** What interceptors further in pass to the caller, such as the redirects followed. */
  readonly context: unknown;
  readonly controller: Controller;
  trailers: Fields;
}

/** Turns undici's callbacks for one try into a response with a body to read. */
export class AttemptHandler implements Dispatcher.DispatchHandler {
  private controller: Controller | undefined;
  private context: { history?: unknown[] } | undefined;
  private response: DispatchResponse | undefined;
  /** Until the body is over. */
  private sink: ReadableStreamDefaultController<Uint8Array> | undefined;

  constructor(
    private readonly signal: AbortSignal | undefined,
    private readonly handler: Dispatcher.DispatchHandler,
    private readonly resolve: (response: DispatchResponse) => void,
    private readonly reject: (error: unknown) => void,
    private readonly onDeparture: (() => void) | undefined,
  ) {
    // undici offers no way to abort until it has a connection, so the caller does not wait for that.
    signal?.addEventListener("abort", () => {
      this.controller?.abort(signal.reason);
      reject(signal.reason);
    });
  }

  /** Whether undici has had a connection for it. */
  get hasStarted(): boolean {
    return this.controller !== undefined;
  }

  onRequestStart(controller: Controller, context: AttemptHandler["context"]): void {
    // A redirect that an interceptor further in follows starts another request.
    if (!this.hasStarted) this.onDeparture?.();
    this.controller = controller;
    this.context = context;
    if (this.signal?.aborted) controller.abort(this.signal.reason);
  }

  onResponseStart(controller: Controller, status: number, fields: Fields, statusMessage?: string): void {
    if (status < 200) {
      this.handler.onResponseStart?.(controller, status, fields, statusMessage);
      return;
    }
    const { context } = this;
    const headers = readableHeaders(fields);
    const body = new ReadableStream<Uint8Array>(
      {
        start: (sink) => {
          this.sink = sink;
        },
        pull: () => controller.resume(),
        cancel: (reason) => {
          this.sink = undefined;
          controller.abort(reason);
        },
      },
      { highWaterMark: SMALL_BYTES, size: (chunk) => chunk.byteLength },
    );
    const redirected = (context?.history?.length ?? 0) > 1;
    this.response = {
      status,
      headers,
      body,
      decode: decoderFor(headers),
      redirected,
      fields,
      statusMessage,
      context,
      controller,
      trailers: {},
    };
    this.resolve(this.response);
  }

  onResponseData(controller: Controller, chunk: Buffer): void {
    this.sink?.enqueue(chunk);
    if ((this.sink?.desiredSize ?? 1) <= 0) controller.pause();
  }

  onResponseEnd(_controller: Controller, trailers: Fields): void {
    if (this.response) this.response.trailers = trailers;
    this.sink?.close();
    this.sink = undefined;
  }

  onResponseError(_controller: Controller, error: Error): void {
    this.sink?.error(error);
    this.sink = undefined;
    this.reject(error);
  }
}
