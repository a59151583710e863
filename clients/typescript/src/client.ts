// The agent's side of an approval: submit, wait, consume, and report the outcome.
//
// Two invariants ensure that a call runs only with approval, and at most once:
//
// - A `Release` is made only from a response that contains a receipt.
// - The node returns the same receipt again for the same attempt id. So that id is made here, is never stored, and
//   cannot be passed in. A second run always has a different one.

import type { Approval, SubmitBody } from "./api.js";
import { Closed, Pending, Refused, Unavailable } from "./errors.js";
import { canonicalJson, digest, exactJson } from "./json.js";
import { type ConnectionOptions, headerValue, RETRY_DELAY_MS, segment, sleep, Transport } from "./transport.js";

/** The duration of one long poll. It also bounds how long a frozen node goes unnoticed. */
const LONG_POLL_SECONDS = 10;

export type Call<A = unknown> = Omit<SubmitBody, "arguments" | "attempt"> & { arguments?: A };

/** A request, with the link to the page on which people review it. */
export type Request = Approval & { link: string };

/** Permission to run one call once. */
export interface Release {
  readonly request: Request;
  /** A JWT that a tool server can check with `ReceiptChecker`. */
  readonly receipt: string;
}

export interface ApprovalOptions {
  /** Calls with the same key share one request and run at most once, across all processes. */
  key?: string;
  /** The timeout in seconds. By default the call waits until its request expires. */
  wait?: number;
  /** Runs when people have to decide. */
  onPending?: (request: Request) => unknown;
  /** Stops the wait. Without a `key`, that cancels the request. */
  signal?: AbortSignal;
}

const releases = new WeakMap<object, Release>();

/** Returns the release of the gated function or tool that was given the object `args`. */
export function releaseOf(args: object): Release {
  const release = releases.get(args);
  if (!release) throw new TypeError("these are not the arguments of a call that countersign has released");
  return release;
}

/** A client for an agent. */
export class Client {
  readonly #transport: Transport;

  constructor(options: ConnectionOptions & { agentId?: string } = {}) {
    const { agentId } = options;
    const headers = agentId === undefined ? undefined : { "x-agent-id": headerValue("agentId", agentId) };
    this.#transport = Transport.withApiKey(options, headers);
  }

  /** Submits `call`, or returns the request that `key` already has. Even an approved one does not permit running it. */
  ask(call: Call, key: string): Promise<Request> {
    return this.#submit(call, key);
  }

  /** Fetches a request. If it is pending, waits up to `wait` seconds (at most 60) for a decision. */
  async get(id: string, options: { wait?: number; patience?: number; signal?: AbortSignal } = {}): Promise<Request> {
    const { wait = 0, patience, signal } = options;
    const path = `/approvals/${segment(id)}?wait=${Math.floor(wait)}`;
    return this.#withLink(await this.#transport.json({ method: "GET", path, longPollSeconds: wait, patience, signal }));
  }

  /** Cancels a request if it is still open, and returns its resulting state. */
  async cancel(id: string, reason?: string): Promise<Request> {
    try {
      return this.#withLink(await this.#post(`/approvals/${segment(id)}/cancel`, { reason }));
    } catch (error) {
      // The request is already closed, perhaps by an earlier try whose response was lost.
      if (error instanceof Refused && error.code === "not_pending") return this.get(id);
      throw error;
    }
  }

  /**
   * Calls `run` once `call` is approved, and reports the outcome. Otherwise this throws a `CountersignError`.
   * `run` gets a copy of the arguments that were reviewed, so later changes to the originals do not reach it.
   */
  async approved<A, R>(
    call: Call<A>,
    run: (args: A, release: Release) => R | PromiseLike<R>,
    options: ApprovalOptions = {},
  ): Promise<R> {
    exactJson(call);
    const reviewed = structuredClone(call);
    const attempt = crypto.randomUUID();
    const release = await this.#acquire(reviewed, attempt, options);

    const args = reviewed.arguments as A;
    if (typeof args === "object" && args !== null) releases.set(args, release);
    let result: R;
    try {
      result = await run(args, release);
    } catch (error) {
      // Only the error's type is reported. Its message may contain a secret, and the audit log is permanent.
      const detail = error instanceof Error ? error.constructor.name : "Error";
      await this.#report(release, { attempt, state: "failed", detail });
      throw error;
    }
    await this.#report(release, { attempt, state: "succeeded" });
    return result;
  }

  async #acquire(call: Call, attempt: string, options: ApprovalOptions): Promise<Release> {
    const key = options.key ?? crypto.randomUUID();
    const deadline = performance.now() + 1000 * (options.wait ?? Infinity);

    // Submitting an approved request again consumes it. If it has lost its quorum by then, the wait continues.
    for (;;) {
      options.signal?.throwIfAborted();
      const { receipt, ...submitted } = await this.#tryToConsume(call, key, attempt);
      if (submitted.status === "consumed" && receipt) return { request: submitted, receipt };
      if (submitted.status === "approved" || submitted.status === "consumed") {
        throw new Unavailable(`the node says that the request is ${submitted.status}, but gave no receipt`);
      }

      const request = await this.#waitForDecision(submitted, deadline, options);
      if (request.status === "pending") {
        throw options.key === undefined ? new Closed(await this.#abandon(request)) : new Pending(request);
      }
      if (request.status !== "approved" && request.status !== "consumed") throw new Closed(request);
    }
  }

  async #tryToConsume(call: Call, key: string, attempt: string): Promise<Request> {
    try {
      return await this.#submit(call, key, attempt);
    } catch (error) {
      // These errors do not identify the request, so a submit without the attempt fetches it.
      if (error instanceof Refused && ["quorum_lost", "not_approved"].includes(error.code)) return this.ask(call, key);
      throw error;
    }
  }

  async #waitForDecision(request: Request, deadline: number, options: ApprovalOptions): Promise<Request> {
    const { key, onPending, signal } = options;
    try {
      if (request.status === "pending") await onPending?.(request);
      while (request.status === "pending" && performance.now() < deadline) {
        // An outage is outlasted for as long as a decision could still arrive in time.
        const remaining = (deadline - performance.now()) / 1000;
        const untilExpiry = (Date.parse(request.expires_at) - Date.now()) / 1000;
        const patience = Math.max(this.#transport.patience, Math.min(remaining, untilExpiry));
        const wait = Math.max(0, Math.min(LONG_POLL_SECONDS, remaining));
        request = await this.get(request.id, { wait, patience, signal });
        if (request.status === "pending") await sleep(RETRY_DELAY_MS, signal);
      }
      return request;
    } catch (error) {
      if (key === undefined && !(error instanceof Unavailable)) await this.#abandon(request).catch(() => undefined);
      throw error;
    }
  }

  /** Without a key a request can never be resumed, so nobody should spend time reviewing it. */
  #abandon(request: Request): Promise<Request> {
    return this.cancel(request.id, "nobody decided while the agent waited");
  }

  /** A failure is only logged. The call has already run, and an error would invite the caller to run it again. */
  async #report({ request }: Release, outcome: { attempt: string; state: string; detail?: string }): Promise<void> {
    await this.#post(`/approvals/${request.id}/outcome`, outcome).catch((error: Error) => {
      console.warn(`countersign: request ${request.id} ${outcome.state}, but that is not recorded: ${error.message}`);
    });
  }

  async #submit(call: Call, key: string, attempt?: string): Promise<Request> {
    if (!key) throw new TypeError("the key is empty: give one that names this call");
    const body = exactJson({ ...call, attempt });
    // Hashing allows the key to be any text of any length, which a header does not.
    const headers = { "idempotency-key": await digest(key) };
    return this.#withLink(await this.#transport.json({ method: "POST", path: "/approvals", body, headers }));
  }

  #post(path: string, body: object): Promise<Approval> {
    return this.#transport.json({ method: "POST", path, body: canonicalJson(body) });
  }

  #withLink(request: Approval | undefined): Request {
    const { url } = this.#transport;
    if (!request?.id || !request.status) throw new Unavailable(`${url} answered with something that is not a request`);
    return { ...request, link: `${url}/w/${request.tenant}/console/approvals?approval=${request.id}` };
  }
}
