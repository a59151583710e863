// Sends one API call, with retries and failover between nodes.
//
// A try is *in doubt* if it may have been applied although no result came back. From then on a signed call keeps its
// signature, so that the node's replay check lets it count only once.

import { CountersignError, Indeterminate, isTransient, Refused, Unavailable } from "./errors.js";
import { parseJson, utf8 } from "./json.js";
import { type Signer, signatureHeaders } from "./signing.js";

const DEFAULT_URL = "http://127.0.0.1:9077";
export const RETRY_DELAY_MS = 250;
/** The time that a node has to respond, in addition to the duration of a long poll. */
const RESPONSE_TIMEOUT_MS = 10_000;

export interface ConnectionOptions {
  /** One node's URL, or several separated by commas. The default is `COUNTERSIGN_URL`, and then a local node. */
  url?: string;
  /** The default is `COUNTERSIGN_API_KEY`. */
  apiKey?: string;
  /** For how many seconds a call that gets no valid response is retried. The default is 10. */
  patience?: number;
  /** Replaces the global `fetch`, for your own TLS or proxy settings. */
  fetch?: typeof fetch;
}

export interface ApiCall {
  method: string;
  /** The path under `/api/v1`. */
  path: string;
  body?: string;
  headers?: Record<string, string>;
  longPollSeconds?: number;
  patience?: number;
  signal?: AbortSignal;
  signature?: { signer: Signer; target: string };
}

export function environment(name: string): string | undefined {
  return globalThis.process?.env[name]?.trim() || undefined;
}

export function nodeUrls(urls = environment("COUNTERSIGN_URL") ?? DEFAULT_URL): string[] {
  const list = urls.trim().replace(/,$/, "").split(",");
  return list.map((text) => {
    const url = URL.canParse(text) ? new URL(text) : undefined;
    if (!url || !/^https?:$/.test(url.protocol) || url.username || url.password || url.search || url.hash) {
      // The message does not quote the URL, which may be an invite link or contain a password.
      throw new TypeError("a node's URL must be http://HOST:PORT or https://HOST, with no user, query or #");
    }
    return url.href.replace(/\/+$/, "");
  });
}

/** Escapes one segment of a path. A proxy would decode `%40`, and a signature covers the path as it was sent. */
export function segment(text: string): string {
  if (/^\.{0,2}$/.test(text)) throw new TypeError(`${JSON.stringify(text)} is not a name or an id`);
  return encodeURIComponent(text).replace(/%(40|2B|3A)/g, decodeURIComponent);
}

/** `fetch` takes a header's bytes as one character each. */
export function headerValue(name: string, text: string): string {
  if (text.trim() === "" || /\p{C}/u.test(text.trim())) {
    throw new TypeError(`${name} is empty, or has a control or invisible character in it`);
  }
  return String.fromCharCode(...utf8(text.trim()));
}

export function sleep(milliseconds: number, signal?: AbortSignal): Promise<void> {
  return new Promise((resolve) => setTimeout(resolve, milliseconds)).then(() => signal?.throwIfAborted());
}

/** Runs `work` with a signal that aborts when `outer` does, or after the timeout. */
async function withTimeout<T>(ms: number, outer: AbortSignal | undefined, work: (signal: AbortSignal) => Promise<T>) {
  const timeout = new AbortController();
  const timer = setTimeout(() => timeout.abort(new Error("no reply in time")), ms);
  try {
    return await work(outer ? AbortSignal.any([outer, timeout.signal]) : timeout.signal);
  } finally {
    clearTimeout(timer);
  }
}

/** A try that failed in a way that allows another. */
class Retryable {
  constructor(
    readonly error: CountersignError,
    readonly isInDoubt: boolean,
    readonly retryAfterMs = 0,
  ) {}
}

export class Transport {
  readonly patience: number;
  readonly #urls: string[];
  readonly #headers: Record<string, string>;
  readonly #fetch: typeof fetch;
  /** The index of the node that last responded. */
  #preferred = 0;

  /** `headers` are sent with every call. */
  constructor(options: ConnectionOptions, headers: Record<string, string>) {
    this.patience = options.patience ?? 10;
    this.#urls = nodeUrls(options.url);
    this.#headers = headers;
    this.#fetch = options.fetch ?? ((input, init) => fetch(input, init));
  }

  static withApiKey(options: ConnectionOptions, headers: Record<string, string> = {}): Transport {
    const apiKey = options.apiKey ?? environment("COUNTERSIGN_API_KEY");
    if (apiKey === undefined) throw new TypeError("pass apiKey or a savedProfile(), or set COUNTERSIGN_API_KEY");
    return new Transport(options, { ...headers, "x-api-key": headerValue("apiKey", apiKey) });
  }

  get url(): string {
    return this.#urls[this.#preferred] as string;
  }

  /** Returns the response's JSON, or its text if it is not JSON. */
  json<T>(call: ApiCall): Promise<T> {
    return this.send(call, async (response) => {
      const text = await response.text();
      const type = response.headers.get("content-type") ?? "";
      if (type.includes("html")) throw new Error("the response is a web page");
      return (type.includes("json") ? parseJson(text) : text || undefined) as T;
    });
  }

  /** Tries every node at least once, and keeps trying for `patience` seconds. An unsigned call must be idempotent. */
  async send<T>(call: ApiCall, read: (response: Response) => Promise<T>): Promise<T> {
    const deadline = performance.now() + 1000 * (call.patience ?? this.patience);
    let usesNonce = true;
    let signed = await this.#sign(call, usesNonce);
    let doubt: CountersignError | undefined;
    const indeterminate = (error: Error) =>
      new Indeterminate(`it is not known whether this took effect: ${doubt?.message}; sent again: ${error.message}`);

    for (let tries = 1; ; tries++) {
      const index = this.#preferred;
      const result = await this.#tryOnce(call, signed, read);
      if (result instanceof Refused) {
        if (doubt) throw indeterminate(result);
        // A cluster takes no nonce until all of its nodes have been upgraded.
        if (!call.signature || !usesNonce || result.code !== "bad_signature") throw result;
        usesNonce = false;
      } else if (result instanceof Retryable) {
        this.#preferred = (index + 1) % this.#urls.length;
        if (call.signature && result.isInDoubt) doubt ??= result.error;
        if (tries % this.#urls.length === 0) {
          const pause = Math.max(RETRY_DELAY_MS, result.retryAfterMs);
          if (performance.now() + pause > deadline) throw doubt ? indeterminate(result.error) : result.error;
          await sleep(pause, call.signal);
        }
      } else {
        return result.value;
      }
      if (!doubt) signed = await this.#sign(call, usesNonce);
    }
  }

  async #sign({ method, body = "", signature }: ApiCall, usesNonce: boolean): Promise<Record<string, string>> {
    if (!signature) return {};
    const nonce = usesNonce ? crypto.randomUUID() : undefined;
    return signatureHeaders(signature.signer, { method, target: signature.target, body }, nonce);
  }

  async #tryOnce<T>(
    call: ApiCall,
    signed: Record<string, string>,
    read: (response: Response) => Promise<T>,
  ): Promise<{ value: T } | Refused | Retryable> {
    const { url } = this;
    const headers = { "content-type": "application/json", ...this.#headers, ...call.headers, ...signed };
    try {
      return await withTimeout(
        RESPONSE_TIMEOUT_MS + 1000 * (call.longPollSeconds ?? 0),
        call.signal,
        async (signal) => {
          // Following a redirect would send the API key to wherever it points.
          const init = {
            method: call.method,
            body: call.body || undefined,
            headers,
            signal,
            redirect: "manual" as const,
          };
          const response = await this.#fetch(`${url}/api/v1${call.path}`, init);
          return response.ok ? { value: await read(response) } : await readError(response, url);
        },
      );
    } catch (error) {
      call.signal?.throwIfAborted();
      const cause = ((error as Error).cause ?? error) as Error & { code?: string };
      const wasNotSent = cause.code === "ECONNREFUSED" || cause.code === "ENOTFOUND";
      return new Retryable(new Unavailable(`no node answered: ${url}: ${cause.message || cause.code}`), !wasNotSent);
    }
  }
}

async function readError(response: Response, url: string): Promise<Refused | Retryable> {
  const { status, headers } = response;
  const body = (await response.json().catch(() => undefined)) as { code?: unknown; error?: unknown } | undefined;
  const retryAfterMs = 1000 * (Number(headers.get("retry-after")) || 0);
  if (typeof body?.code !== "string" || typeof body.error !== "string") {
    const error = new Unavailable(`${url} answered ${status} with something that is not countersign's`);
    return new Retryable(error, status >= 500, retryAfterMs);
  }

  const refused = Refused.fromResponse(body.code, body.error);
  return isTransient(refused) ? new Retryable(refused, status >= 500, retryAfterMs) : refused;
}
