import { AbortWatch } from "../../common/aborts.js";
import { Alarm, monotonicNow } from "../../common/clock.js";
import type { Gate } from "../../gate/types.js";
import type { CallPlan } from "./call-plan.js";
import { headersForRewrite } from "./headers.js";
import { sendWithin } from "./nesting.js";
import type { BodyInit } from "./request-body.js";
import { ResponseBody } from "./response-body.js";
import type { IncomingResponse, OutgoingRequest } from "./transport.js";

/** How long a body that nobody has begun to read keeps its slot: under a second, with room for a late timer. */
const UNREAD_MS = 900;

const attempts = new AbortWatch<{ abort(reason: unknown): void }>((attempt, reason) => attempt.abort(reason));

/** Callers' signals that have been handed to a client as they are. */
const passedOn = new WeakSet<AbortSignal>();

/** One try on the wire, from its sending to the end of its body. */
export class Attempt<R extends IncomingResponse> {
  response!: R;
  /** Once this is set, the response's own body is taken and must be read from here. */
  body: ResponseBody | undefined;
  /** Resolves once a shared store has the slot back. The caller sees no end before that, since it may then exit. */
  releasing: Promise<void> | undefined;
  /** The signal that the client is given. */
  private readonly signal: AbortSignal | undefined;
  private readonly controller: AbortController | undefined;
  private deadline: Alarm | undefined;
  private unread: Alarm | undefined;
  private onFree: (() => Promise<void> | undefined) | undefined;
  private isOver = false;
  private isFree = false;
  private isSettling = false;

  constructor(
    // The whole request is kept, since a `Request`'s signal stops working once the `Request` is collected.
    private readonly outgoing: OutgoingRequest<R>,
    timeoutMs: number,
    private readonly onDeparture?: () => void,
  ) {
    const { signal, method, origin } = outgoing;
    // A client leaves a listener on its signal for every call, so it gets the caller's only once.
    const needsOwnSignal = signal && (outgoing.signalOwner || passedOn.has(signal));
    if (needsOwnSignal || timeoutMs < Number.POSITIVE_INFINITY) this.controller = new AbortController();
    if (signal && this.controller) attempts.add(signal, this);
    else if (signal) passedOn.add(signal);
    this.signal = this.controller?.signal ?? signal;
    if (timeoutMs === Number.POSITIVE_INFINITY) return;
    const message = `${method} ${origin} timed out after ${timeoutMs} ms`;
    this.deadline = new Alarm(() => this.abort(new DOMException(message, "TimeoutError")));
    this.deadline.set(monotonicNow() + timeoutMs);
  }

  /** Sends the request as its plan has it. */
  send({ gate, rewrite }: Pick<CallPlan, "gate" | "rewrite">): Promise<R> {
    if (rewrite) return this.sendWith(gate, rewrite.body, headersForRewrite(this.outgoing.headers));
    const body = this.outgoing.body?.take();
    return body instanceof Promise ? body.then((bytes) => this.sendWith(gate, bytes)) : this.sendWith(gate, body);
  }

  private sendWith(gate: Gate | undefined, body: BodyInit | undefined, headers?: Headers): Promise<R> {
    const { outgoing, signal } = this;
    const send = { outgoing, gate, outer: outgoing.outerSend, isOver: false };
    return sendWithin(send, () => outgoing.send(body, signal, headers, this.onDeparture));
  }

  receive(response: R): void {
    this.response = response;
    // The caller's signal must still be able to fail the body, and the client knows only ours.
    const mustRelayAbort = this.controller && this.outgoing.signal;
    if (this.outgoing.hasBodyArrived?.() && !mustRelayAbort) this.end();
    else if (this.controller) this.tap();
    this.throwIfAborted();
  }

  fail(error: unknown): void {
    this.body?.main.cancel(error);
    this.end();
  }

  /** Takes over the response's body, if it has one. */
  tap(): ResponseBody | undefined {
    const stream = this.body ? undefined : this.response.body;
    if (stream) this.body = new ResponseBody(stream.getReader(), () => this.end());
    if (stream && this.outgoing.signal) attempts.add(this.outgoing.signal, this);
    if (!this.body) this.end();
    return this.body;
  }

  /** Calls `onFree` once the body has ended, failed or been cancelled, or has lain unread for too long. */
  hold(onFree: () => Promise<void> | undefined): void {
    if (!this.isOver) this.tap();
    this.onFree = onFree;
    if (this.isOver) this.free();
    else this.awaitReader();
  }

  /** Gives up the slot unless the body is read soon. */
  awaitReader(): void {
    const { body, onFree } = this;
    if (!body || !onFree) return;
    body.main.hasBegun = false;
    this.unread ??= new Alarm(() => body.main.hasBegun || this.free());
    this.unread.set(monotonicNow() + UNREAD_MS);
  }

  /** Keeps the deadline while a copy is being read, or a body that stalls unread would hold up `flush` and `close`. */
  async whileSettling<T>(settlement: Promise<T>): Promise<T> {
    this.isSettling = true;
    try {
      return await settlement;
    } finally {
      this.isSettling = false;
      if (this.isFree) this.deadline?.clear();
    }
  }

  /** From here on the call has no slot, and no deadline but a settlement's. Its body stays readable. */
  free(): void {
    const { onFree } = this;
    this.onFree = undefined;
    this.isFree = true;
    if (this.isOver || !this.isSettling) this.deadline?.clear();
    this.unread?.clear();
    if (onFree) this.releasing = onFree();
  }

  abort(reason: unknown): void {
    this.controller?.abort(reason);
    this.body?.main.cancel(reason);
  }

  throwIfAborted(): void {
    if (this.signal?.aborted) throw this.signal.reason;
  }

  /** Lets go of a response that the caller will never see. */
  discard(): void {
    this.tap()?.main.cancel();
  }

  private end(): Promise<void> | undefined {
    this.isOver = true;
    if (this.outgoing.signal) attempts.delete(this.outgoing.signal, this);
    this.free();
    return this.releasing;
  }
}
