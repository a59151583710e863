// Makes API calls as one of this browser's devices.
//
// A short-lived cookie authenticates every API call. Votes and administrative changes also carry a
// signature by the device's key. When the cookie is missing or has expired, the session gets a new one
// with a signed call and retries.

import { base64url } from "../text/encoding.js";
import { nodeTime } from "./clock.js";
import { deleteDevice } from "./devices.js";
import { ApiError, fetchFromNode, hasErrorCode, readJson } from "./http.js";

/** @import { Me, Role } from "../api.js" */
/** @import { Device } from "./devices.js" */

/**
 * @typedef {object} SendOptions
 * @property {string} [method] Defaults to GET.
 * @property {string} [body]
 * @property {string} [signatureTarget] If set, the API call is signed, with this as the signature's target.
 * @property {Record<string, string>} [headers]
 * @property {AbortSignal} [signal] Replaces the default timeout.
 */

/**
 * The other roles that each role includes.
 * @type {Record<Role, Role[]>}
 */
const IMPLIED_ROLES = {
  agent: [],
  viewer: [],
  operator: ["viewer"],
  approver: ["viewer"],
  audit_reader: ["viewer"],
  auditor: ["audit_reader", "approver", "viewer"],
  owner: ["agent", "viewer", "operator", "approver", "audit_reader", "auditor"],
};

export class Session {
  /**
   * The cookie renewal in progress, which concurrent API calls share.
   * @type {Promise<void> | undefined}
   */
  #renewal;
  #onSignedOut;

  /**
   * @param {Device} device
   * @param {() => void} onSignedOut Called when the node no longer accepts the credential.
   */
  constructor(device, onSignedOut) {
    this.device = device;
    this.#onSignedOut = onSignedOut;
    /** @type {Me} */
    this.me = {
      ...device,
      signing: "ed25519",
      roles: [],
      namespaces: [],
      groups: [],
      policy_digest: null,
      suspended: false,
      accepts_nonces: false,
      awaiting_activation: false,
    };
  }

  /** Fetches the principal's roles and namespaces into `me`. */
  async loadIdentity() {
    this.me = await this.get("/me");
  }

  /**
   * Role checks only decide which controls to show. The node enforces what is allowed.
   * @param {Role} role
   */
  hasRole(role) {
    return this.me.roles.some((held) => held === role || IMPLIED_ROLES[held].includes(role));
  }

  /**
   * Whether the principal has `role` in every namespace.
   * @param {Role} role
   */
  hasTenantWideRole(role) {
    return this.hasRole(role) && this.me.namespaces.includes("*");
  }

  /**
   * Whether the principal has every namespace that `pattern` matches.
   * @param {string} pattern
   */
  covers(pattern) {
    return this.me.namespaces.some((own) =>
      own.endsWith("*") ? pattern.startsWith(own.slice(0, -1)) : own === pattern,
    );
  }

  /**
   * Like `get`, but gives `undefined` for something that does not exist, or that the principal may not see.
   * @template T
   * @param {string} path
   * @returns {Promise<T | undefined>}
   */
  async find(path) {
    try {
      return await this.get(path);
    } catch (error) {
      if (hasErrorCode(error, "not_found", "forbidden")) return undefined;
      throw error;
    }
  }

  /**
   * @template T
   * @param {string} path
   * @returns {Promise<T>}
   */
  async get(path) {
    return readJson(await this.send(path));
  }

  /**
   * Sends a POST that needs no signature.
   * @template T
   * @param {string} path
   * @param {string} [body]
   * @returns {Promise<T>}
   */
  async post(path, body = "{}") {
    return readJson(await this.send(path, { method: "POST", body }));
  }

  /**
   * Sends an API call whose signature covers its path.
   * @template T
   * @param {string} method
   * @param {string} path
   * @param {string} [body]
   * @returns {Promise<T>}
   */
  async sendSigned(method, path, body) {
    return readJson(await this.send(path, { method, body, signatureTarget: `/api/v1${path}` }));
  }

  /**
   * @param {string} path The path under `/api/v1`.
   * @param {SendOptions} [options]
   */
  async send(path, options = {}) {
    try {
      return await this.#sendOnce(path, options);
    } catch (error) {
      // A retry is safe after these errors, because the node has changed nothing. The failed response
      // has also corrected our estimate of the node's clock.
      if (!hasErrorCode(error, "unauthenticated", "stale_signature", "future_signature")) throw error;
    }

    await this.#renewCookie();
    return this.#sendOnce(path, options);
  }

  /**
   * @param {string} method
   * @param {string} target
   * @param {string} body
   */
  async sign(method, target, body) {
    const timestamp = Math.floor(nodeTime() / 1000);
    // The node accepts each signature once, and the nonce lets a call be repeated within a second.
    const nonce = this.me.accepts_nonces ? crypto.randomUUID() : undefined;
    const bytes = new TextEncoder().encode(`${nonce ? `v2.${nonce}.` : ""}${timestamp}.${method}.${target}.${body}`);
    const signature = await crypto.subtle.sign("Ed25519", this.device.key, bytes);
    return { timestamp, nonce, signature: `ed25519=${base64url(signature)}` };
  }

  /** Ends the credential and deletes its key. The votes that it has cast still count. */
  async signOut() {
    await this.#callDeviceRoute("sign-out");
    await deleteDevice(this.device.credential);
  }

  /**
   * @param {string} path
   * @param {SendOptions} options
   */
  async #sendOnce(path, { method = "GET", signatureTarget, ...init }) {
    const headers = { ...init.headers, "x-countersign-console": this.device.credential };
    if (signatureTarget !== undefined) {
      Object.assign(headers, await this.#signatureHeaders(method, signatureTarget, init.body ?? ""));
    }
    return fetchFromNode(`/api/v1${path}`, { ...init, method, headers });
  }

  /**
   * @param {string} method
   * @param {string} target
   * @param {string} body
   */
  async #signatureHeaders(method, target, body) {
    const { timestamp, nonce, signature } = await this.sign(method, target, body);
    return {
      "x-ai-memory-timestamp": String(timestamp),
      "x-ai-memory-signature": signature,
      ...(nonce && { "x-ai-memory-nonce": nonce }),
    };
  }

  #renewCookie() {
    this.#renewal ??= this.#callDeviceRoute("renew").finally(() => {
      this.#renewal = undefined;
    });
    return this.#renewal;
  }

  /**
   * Calls a route that authenticates the device by its signature alone, without the cookie.
   * @param {"renew" | "sign-out"} route
   */
  async #callDeviceRoute(route) {
    const { tenant, credential } = this.device;
    const path = `/console/device/${route}`;
    const body = JSON.stringify({ tenant, credential });
    const headers = await this.#signatureHeaders("POST", path, body);

    try {
      await fetchFromNode(path, { method: "POST", body, headers });
    } catch (error) {
      if (!hasErrorCode(error, "unauthenticated")) throw error;
      this.#onSignedOut();
      throw new ApiError("signed_out", "This browser's sign-in has ended. Sign in again.");
    }
  }
}
