// The client for a back end: signed calls, provisioning, votes and the stream.

import type * as api from "./api.js";
import { CountersignError } from "./errors.js";
import { callDigest, exactJson } from "./json.js";
import { hmacSigner, type Signer } from "./signing.js";
import { followStream, type StreamEvent } from "./stream.js";
import { type ConnectionOptions, environment, segment, Transport } from "./transport.js";

export interface AdminOptions extends ConnectionOptions {
  /** Without `apiKey`, the default is HMAC with `COUNTERSIGN_SECRET`. */
  signer?: Signer;
}

/** The result of a change. If it has `approval`, the change is only proposed, and waits for `[admin]`. */
export type Change<T = object> = T & { approval?: api.Approval | null };

export type Vote = Omit<api.DecideBody, "digest">;

export class AdminClient {
  readonly #transport: Transport;
  readonly #signer: Signer | undefined;

  constructor(options: AdminOptions = {}) {
    const secret = options.apiKey === undefined ? environment("COUNTERSIGN_SECRET") : undefined;
    this.#transport = Transport.withApiKey(options);
    this.#signer = options.signer ?? (secret === undefined ? undefined : hmacSigner(secret));
  }

  /** Reads any route. `path` is under `/api/v1`. */
  get<T = unknown>(path: string, query: Record<string, string | number | boolean | undefined> = {}): Promise<T> {
    const fields = Object.entries(query).flatMap(([name, value]) => (value === undefined ? [] : [[name, `${value}`]]));
    const search = fields.length > 0 ? `?${new URLSearchParams(fields)}` : "";
    return this.#transport.json({ method: "GET", path: path + search });
  }

  /** Makes a signed call to any route. `path` is under `/api/v1`. A string is sent as it is, and anything else as JSON. */
  async signed<T = object>(method: "POST" | "PUT" | "DELETE", path: string, body?: unknown): Promise<Change<T>> {
    // The signature must cover the path as `fetch` sends it.
    const target = new URL(`/api/v1${path}`, "http://node").pathname;
    return ((await this.#sendSigned(method, path, body, target)) ?? {}) as Change<T>;
  }

  me(): Promise<api.Me> {
    return this.get("/me");
  }

  getRequest(id: string): Promise<api.Approval> {
    return this.get(`/approvals/${segment(id)}`);
  }

  /** Yields the pending requests, oldest first. */
  async *pending(): AsyncGenerator<api.PendingRow> {
    let cursor: string | undefined;
    do {
      const page = await this.get<api.PendingList>("/pending", { cursor });
      if (!page.integrity.ok) throw new CountersignError("the tenant's records failed their integrity check");
      yield* page.pending;
      cursor = page.next ?? undefined;
    } while (cursor);
  }

  /** Votes on `request` as the voter saw it: the digest is computed from its fields, and not taken from the node. */
  async vote(request: api.Approval, vote: Vote): Promise<api.Decided> {
    const digest = await callDigest(request);
    if (digest !== request.digest) {
      throw new CountersignError(
        "nothing was signed: the request does not match its digest; pass it as getRequest gave it",
      );
    }
    return this.#sendSigned("POST", `/approvals/${segment(request.id)}`, { ...vote, digest }, request.id);
  }

  /** Follows the stream, and resumes it after any interruption. */
  stream(options: { signal?: AbortSignal; lastEventId?: string } = {}): AsyncGenerator<StreamEvent> {
    return followStream(this.#transport, options);
  }

  /** For a new tenant, `owner` in the result is the credential of its `admin`. */
  putTenant(name: string, spec: api.TenantSpec = {}): Promise<Change<api.TenantInfo>> {
    return this.signed("PUT", `/tenants/${segment(name)}`, spec);
  }

  deleteTenant(name: string): Promise<Change> {
    return this.signed("DELETE", `/tenants/${segment(name)}`);
  }

  setPolicy(toml: string): Promise<Change<api.PolicyVersion>> {
    return this.signed("PUT", "/policy", toml);
  }

  putPrincipal(name: string, spec: api.PrincipalSpec): Promise<Change<api.PrincipalInfo>> {
    return this.signed("PUT", `/principals/${segment(name)}`, spec);
  }

  deletePrincipal(name: string): Promise<Change> {
    return this.signed("DELETE", `/principals/${segment(name)}`);
  }

  issueCredential(principal: string, spec: api.CredentialSpec = {}): Promise<Change<api.IssuedCredential>> {
    return this.signed("POST", `/principals/${segment(principal)}/credentials`, spec);
  }

  revokeCredential(principal: string, id: string): Promise<Change> {
    return this.signed("DELETE", `/principals/${segment(principal)}/credentials/${segment(id)}`);
  }

  invite(principal: string, spec: api.InviteSpec = {}): Promise<Change<api.IssuedInvite>> {
    return this.signed("POST", `/principals/${segment(principal)}/invites`, spec);
  }

  putWebhook(name: string, spec: api.WebhookSpec): Promise<Change<api.WebhookInfo>> {
    return this.signed("PUT", `/webhooks/${segment(name)}`, spec);
  }

  async #sendSigned<T>(method: string, path: string, body: unknown, target: string): Promise<T> {
    const signer = this.#signer;
    if (!signer) throw new TypeError("this call must be signed: pass signer, or set COUNTERSIGN_SECRET");
    const text = typeof body === "string" || body === undefined ? body : exactJson(body);
    return this.#transport.json({ method, path, body: text, signature: { signer, target } });
  }
}
