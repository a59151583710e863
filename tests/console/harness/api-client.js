// Calls a node's API with an HMAC credential, so that tests can prepare and check state without the browser.

import assert from "node:assert/strict";
import { createHash, createHmac } from "node:crypto";

/** A body may be given as text, for JSON that a JavaScript value cannot represent. */
const bodyText = (body) => (typeof body === "object" ? JSON.stringify(body) : body);

export class ApiClient {
  #lastTimestamp = 0;

  constructor(url, credential) {
    this.url = url;
    this.credential = credential;
  }

  /** Asserts that the API call succeeds, and returns the response's JSON or text. */
  async send(method, path, body, headers = {}) {
    const response = await fetch(`${this.url}/api/v1${path}`, {
      method,
      body: bodyText(body),
      headers: { "x-api-key": this.credential.api_key, ...headers },
    });
    const text = await response.text();
    assert.ok(response.ok, `${method} ${path}: ${response.status} ${text}`);
    return response.headers.get("content-type")?.includes("json") ? JSON.parse(text) : text;
  }

  sendSigned(method, path, body, target = `/api/v1${path}`) {
    // The node accepts each signature once, so every API call gets a later timestamp than the last. Starting
    // in the past leaves room for many of them before they are too far in the future.
    const now = Math.floor(Date.now() / 1000);
    const timestamp = Math.max(this.#lastTimestamp + 1, now - 200);
    this.#lastTimestamp = timestamp;

    const key = createHash("sha256").update(this.credential.secret).digest();
    const message = `${timestamp}.${method}.${target}.${bodyText(body) ?? ""}`;
    const mac = createHmac("sha256", key).update(message).digest("hex");
    return this.send(method, path, body, {
      "x-ai-memory-timestamp": timestamp,
      "x-ai-memory-signature": `sha256=${mac}`,
    });
  }

  get(path) {
    return this.send("GET", path);
  }

  submit(body, headers) {
    return this.send("POST", "/approvals", body, headers);
  }

  /** Fetches the current state of `request`. */
  reload(request) {
    return this.get(`/approvals/${request.id}`);
  }

  async statusOf(request) {
    const { status } = await this.reload(request);
    return status;
  }

  cancel(request) {
    return this.send("POST", `/approvals/${request.id}/cancel`);
  }

  /** `call` is the body that `request` was submitted with. */
  consume(request, call) {
    return this.send("POST", `/approvals/${request.id}/consume`, { ...call, attempt: "a" });
  }

  vote(request, decision, fields) {
    return this.sendSigned("POST", `/approvals/${request.id}`, { decision, ...fields }, request.id);
  }

  setPolicy(text) {
    return this.sendSigned("PUT", "/policy", text);
  }

  async credentialsOf(name) {
    const { credentials } = await this.get(`/principals/${name}`);
    return credentials;
  }

  async inviteLink(name) {
    const { url } = await this.sendSigned("POST", `/principals/${name}/invites`, {});
    return url;
  }

  /** Returns a client for the new tenant's owner. */
  async addTenant(name, spec = {}) {
    const { owner } = await this.sendSigned("PUT", `/tenants/${name}`, spec);
    return new ApiClient(this.url, owner);
  }

  /** Returns a client for the new principal. */
  async addPrincipal(name, roles, fields) {
    await this.sendSigned("PUT", `/principals/${name}`, { roles, ...fields });
    const credential = await this.sendSigned("POST", `/principals/${name}/credentials`, { signing: "hmac" });
    return new ApiClient(this.url, credential);
  }
}
