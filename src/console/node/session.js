// Calls to the node under one of this browser's credentials: the cookie reads, and the key signs.

import { now } from "./clock.js";
import { Refusal, exchange, read, refused } from "./http.js";
import { choose, forget, newKeys } from "./keyring.js";

/** @import { Device } from "./keyring.js" */
/** @import { Me, Role } from "./wire.js" */

/** @type {Record<Role, Role[]>} */
const INCLUDED = {
  agent: [],
  viewer: [],
  operator: ["viewer"],
  approver: ["viewer"],
  auditor: ["approver", "viewer"],
  owner: ["agent", "viewer", "operator", "approver", "auditor"],
};

/** @param {ArrayBuffer} bytes */
const base64url = (bytes) =>
  btoa(String.fromCharCode(...new Uint8Array(bytes))).replaceAll("+", "-").replaceAll("/", "_").replaceAll("=", "");

/**
 * Spends an invite on a new key, and keeps that.
 * @param {string} code
 * @param {string} label
 */
export async function enrol(code, label) {
  const { publicKey, privateKey: key } = await newKeys().catch((cause) => {
    throw new Error(`This browser cannot make and keep an Ed25519 key (${cause}). The invite is unspent: open it in a current browser.`);
  });
  const body = JSON.stringify({ code, label, public_key: base64url(await crypto.subtle.exportKey("raw", publicKey)) });
  const enrolled = /** @type {Pick<Device, "tenant" | "principal" | "credential">} */ (
    await read(await exchange("/console/device/enrol", { method: "POST", body }))
  );
  await choose({ ...enrolled, key });
  void navigator.storage?.persist?.();
  return enrolled;
}

export class Session {
  /** @type {Promise<unknown> | undefined} */
  #renewal;
  #lastSigned = { call: "", timestamp: 0 };

  /**
   * @param {Device} device
   * @param {() => void} onEnd Called when the node no longer takes the credential.
   */
  constructor(device, onEnd) {
    this.device = device;
    this.onEnd = onEnd;
    /** @type {Me} */
    this.me = { ...device, roles: [], namespaces: [] };
  }

  async open() {
    this.me = /** @type {Me} */ (await this.get("/me"));
  }

  /**
   * Says which controls are worth showing. The node decides what is allowed.
   * @param {Role} role
   * @param {{everywhere?: boolean}} [options]
   */
  has(role, { everywhere = false } = {}) {
    const { roles, namespaces } = this.me;
    return roles.some((held) => held === role || INCLUDED[held].includes(role)) && (!everywhere || namespaces.includes("*"));
  }

  /** @param {string} method @param {string} target @param {string} body */
  async sign(method, target, body) {
    const [call, last] = [`${method}.${target}.${body}`, this.#lastSigned];
    const clock = Math.floor(now() / 1000);
    // A signature is good once, so the same call made twice in a second needs another timestamp.
    const timestamp = call === last.call && Math.abs(last.timestamp - clock) < 30 ? Math.max(clock, last.timestamp + 1) : clock;
    this.#lastSigned = { call, timestamp };
    const bytes = await crypto.subtle.sign("Ed25519", this.device.key, new TextEncoder().encode(`${timestamp}.${call}`));
    return { timestamp, signature: `ed25519=${base64url(bytes)}` };
  }

  /** @param {string} method @param {string} target @param {string} body */
  async #signatureHeaders(method, target, body) {
    const { timestamp, signature } = await this.sign(method, target, body);
    return { "x-ai-memory-timestamp": String(timestamp), "x-ai-memory-signature": signature };
  }

  /** @param {"renew" | "sign-out"} verb */
  async #prove(verb) {
    const { tenant, credential } = this.device;
    const [path, body] = [`/console/device/${verb}`, JSON.stringify({ tenant, credential })];
    try {
      await exchange(path, { method: "POST", body, headers: await this.#signatureHeaders("POST", path, body) });
    } catch (error) {
      if (!refused(error, "unauthenticated")) throw error;
      this.onEnd();
      throw new Refusal("signed_out", "This browser's sign-in has ended. Ask for a new invite.");
    }
  }

  /**
   * @param {string} path Under `/api/v1`.
   * @param {{method?: string, body?: string, target?: string, headers?: Record<string, string>, signal?: AbortSignal}} [options]
   *   With a `target`, the call is signed over it.
   */
  async send(path, { method = "GET", target, ...init } = {}) {
    const attempt = async () => {
      const signature = target === undefined ? {} : await this.#signatureHeaders(method, target, init.body ?? "");
      const headers = { ...init.headers, ...signature, "x-countersign-console": this.device.credential };
      return exchange(`/api/v1${path}`, { ...init, method, headers });
    };
    try {
      return await attempt();
    } catch (error) {
      // None of these has done anything, and each has taught us the node's clock.
      if (!refused(error, "unauthenticated", "stale_signature", "future_signature")) throw error;
      await (this.#renewal ??= this.#prove("renew").finally(() => (this.#renewal = undefined)));
      return attempt();
    }
  }

  /** @param {string} path */
  get = async (path) => read(await this.send(path));

  /**
   * A call that the cookie alone allows.
   * @param {string} path
   * @param {string} [body]
   */
  post = async (path, body = "{}") => read(await this.send(path, { method: "POST", body }));

  /** @param {string} method @param {string} path @param {string} [body] */
  signed = async (method, path, body) => read(await this.send(path, { method, body, target: `/api/v1${path}` }));

  /** Ends the credential. The votes that it has cast still count. */
  async signOut() {
    await this.#prove("sign-out");
    await forget(this.device.credential);
  }
}
