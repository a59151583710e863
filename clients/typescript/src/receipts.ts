// Checks receipts in a tool server. A receipt is accepted once, and only for the call that it released.

import { base64url, createLocalJWKSet, errors, type JSONWebKeySet, jwtVerify } from "jose";

import type { Mode } from "./api.js";
import { BadReceipt, NotJson, Unavailable } from "./errors.js";
import { callDigest, parseJson } from "./json.js";
import { type ConnectionOptions, segment, sleep, Transport } from "./transport.js";

/** How long a used id is kept after its receipt expires, so that setting the clock back cannot allow a reuse. */
const RETENTION_SECONDS = 86_400;
/** How old the fetched keys may get. This bounds how long a key that has leaked is still accepted. */
const KEYS_MAX_AGE_MS = 60_000;
/** The least time between two fetches, so that forged receipts cannot flood the node. */
const REFETCH_INTERVAL_MS = 1000;

/** Records the ids of used receipts. All instances of a tool server must share one. */
export interface ReceiptStore {
  /** Atomically and durably records `jti` until a Unix time in seconds, and returns whether it was new. */
  take(jti: string, keepUntil: number): boolean | PromiseLike<boolean>;
}

/** What an accepted receipt says about its call. */
export interface Receipt {
  requestId: string;
  agentId: string;
  approvers: string[];
  context?: Record<string, unknown>;
}

export interface CheckOptions {
  namespace?: string;
  mode?: Mode;
  /** If given, the call must have been approved in exactly this context. */
  context?: Record<string, unknown>;
}

interface Claims {
  sub: string;
  aud: string;
  jti: string;
  exp: number;
  digest: string;
  salt: string;
  approvers: string[];
  context?: Record<string, unknown>;
}

type Keys = ReturnType<typeof createLocalJWKSet>;

/** A tenant's JWKS, which is fetched again when it is old or lacks a key. */
class FetchedKeys {
  #keys: Keys | undefined;
  #lastFetchAt = -Infinity;
  /** The fetch that has yet to start. Only such a fetch is sure to have the key of a receipt that has just come. */
  #nextFetch: Promise<Keys> | undefined;

  constructor(
    private readonly transport: Transport,
    private readonly tenant: string,
  ) {}

  async current(): Promise<Keys> {
    const known = this.#keys;
    if (!known) return this.refetch();
    // The keys are kept while no node responds.
    return performance.now() - this.#lastFetchAt < KEYS_MAX_AGE_MS ? known : this.refetch().catch(() => known);
  }

  refetch(): Promise<Keys> {
    this.#nextFetch ??= sleep(Math.max(0, this.#lastFetchAt + REFETCH_INTERVAL_MS - performance.now())).then(
      async () => {
        this.#nextFetch = undefined;
        this.#lastFetchAt = performance.now();
        const path = `/tenants/${segment(this.tenant)}/jwks.json`;
        try {
          this.#keys = createLocalJWKSet(await this.transport.json({ method: "GET", path, patience: 0 }));
        } catch (error) {
          throw new Unavailable(`cannot fetch the keys of the tenant ${this.tenant}: ${(error as Error).message}`);
        }
        return this.#keys;
      },
    );
    return this.#nextFetch;
  }
}

/** Checks one tenant's receipts. It follows the tenant's JWKS through rotations, unless `keys` pins it. */
export class ReceiptChecker {
  readonly #tenant: string;
  readonly #store: ReceiptStore;
  readonly #keys: Keys | FetchedKeys;

  constructor(
    tenant: string,
    options: { store: ReceiptStore; keys?: JSONWebKeySet } & Pick<ConnectionOptions, "url" | "fetch">,
  ) {
    if (!options?.store) throw new TypeError("pass a store, or a receipt could be used twice");
    this.#tenant = tenant.toLowerCase();
    this.#store = options.store;
    this.#keys = options.keys ? createLocalJWKSet(options.keys) : new FetchedKeys(new Transport(options, {}), tenant);
  }

  /** Accepts `receipt` for the call that is about to run, or throws `BadReceipt`. Only an accepted one is used up. */
  async check(receipt: string, action: string, args: unknown, options: CheckOptions = {}): Promise<Receipt> {
    const claims = await this.#verify(receipt);
    const { namespace = "default", mode = "execute", context = claims.context } = options;
    if (claims.aud !== mode) throw new BadReceipt(`the receipt is to ${claims.aud} the call, not to ${mode} it`);

    const { sub: agent_id, salt } = claims;
    const call = { action, agent_id, arguments: args ?? {}, context, namespace, salt, tenant: this.#tenant };
    const digest = await callDigest(call).catch((error: unknown) => {
      throw error instanceof NotJson ? new BadReceipt(`no receipt can cover these arguments: ${error.message}`) : error;
    });
    if (digest !== claims.digest) {
      throw new BadReceipt("the receipt is for another call: its action, arguments, namespace or context differ");
    }

    // Only `true` counts, so that a faulty store which returns some other truthy value accepts nothing.
    if ((await this.#store.take(claims.jti, claims.exp + RETENTION_SECONDS)) !== true) {
      throw new BadReceipt("the receipt has been used: ask for approval again");
    }
    return { requestId: claims.jti, agentId: agent_id, approvers: claims.approvers, context };
  }

  async #verify(receipt: string): Promise<Claims> {
    const source = this.#keys;
    const findKey = async (...token: Parameters<Keys>) => {
      if (!(source instanceof FetchedKeys)) return source(...token);
      return (await source.current())(...token).catch(async () => (await source.refetch())(...token));
    };
    try {
      const requiredClaims = ["sub", "aud", "jti", "exp", "digest", "salt", "approvers"];
      await jwtVerify(receipt, findKey, { algorithms: ["EdDSA"], issuer: this.#tenant, requiredClaims });
    } catch (error) {
      throw error instanceof errors.JOSEError ? new BadReceipt(`the receipt is not valid: ${error.message}`) : error;
    }
    // The claims are read again, because the context may have an integer above 2^53.
    return parseJson(new TextDecoder().decode(base64url.decode(receipt.split(".")[1] ?? ""))) as Claims;
  }
}
