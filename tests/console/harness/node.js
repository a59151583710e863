// A real `countersign serve`, with a home and a port of its own, and callers of its API.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { createHash, createHmac, randomInt } from "node:crypto";
import { once } from "node:events";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { createServer } from "node:net";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { setTimeout as pause } from "node:timers/promises";

const BINARY = resolve(process.env.COUNTERSIGN_BIN ?? "target/debug/countersign");
export const DEADLINE = 90_000;
export const ADMIN = 'api_key = "the-admin-api-key"\nhooks.subscription.hmac_secret = "the-admin-hmac-secret"\n';

/** Tries `check` until it stops throwing, and gives what it returns. */
export async function eventually(check) {
  for (const end = Date.now() + DEADLINE; ; await pause(50)) {
    try {
      return await check();
    } catch (error) {
      if (Date.now() > end) throw error;
    }
  }
}

/** A port below the ephemeral range, so that nothing takes it while its node restarts. */
export async function freePort() {
  for (;;) {
    const probe = createServer().listen(randomInt(12_000, 20_000), "127.0.0.1");
    if (await once(probe, "listening").catch(() => false)) {
      const { port } = probe.address();
      await once(probe.close(), "close");
      return port;
    }
  }
}

export class Node {
  #running = new Set();

  /** `t` is the test, or anything else with `after`. */
  static async prepare(t) {
    const node = Object.assign(new Node(), { home: mkdtempSync(join(tmpdir(), "countersign-")), port: await freePort() });
    node.url = `http://127.0.0.1:${node.port}`;
    node.admin = new Caller(node.url, { api_key: "the-admin-api-key", secret: "the-admin-hmac-secret" });
    t.after(async () => {
      await node.kill();
      rmSync(node.home, { recursive: true });
    });
    return node;
  }

  static start = async (t, config = ADMIN) => (await Node.prepare(t)).start(config);

  async start(config) {
    if (config !== undefined) this.write("config.toml", `listen = "127.0.0.1:${this.port}"\ndata_dir = "data"\n${config}`);
    this.server = this.run(["serve", "--config", "config.toml"]);
    await eventually(() => assert.match(this.server.out, /is ready/, this.server.log));
    return this;
  }

  write = (name, text) => writeFileSync(join(this.home, name), text);

  /** Starts the binary in this node's home. */
  run(args, env = {}) {
    const child = spawn(BINARY, args, { cwd: this.home, env: { HOME: this.home, PATH: process.env.PATH, ...env }, stdio: ["ignore", "pipe", "pipe"] });
    const run = { child, out: "", log: "", status: once(child, "close").then(([status]) => status) };
    child.stdout.on("data", (data) => (run.out += data));
    child.stderr.on("data", (data) => (run.log += data));
    this.#running.add(run);
    return run;
  }

  async kill() {
    for (const { child, status } of this.#running) {
      child.kill("SIGKILL");
      await status;
    }
    this.#running.clear();
  }
}

export class Caller {
  #timestamp = 0;

  constructor(url, { api_key, secret }) {
    Object.assign(this, { url, api_key, secret });
  }

  /** `body` may be text, for JSON that JavaScript cannot hold. */
  async call(method, path, body, headers = {}) {
    const reply = await fetch(`${this.url}/api/v1${path}`, { method, body: textOf(body), headers: { "x-api-key": this.api_key, ...headers } });
    const text = await reply.text();
    assert.ok(reply.ok, `${method} ${path}: ${reply.status} ${text}`);
    return reply.headers.get("content-type")?.includes("json") ? JSON.parse(text) : text;
  }

  signed(method, path, body, target = `/api/v1${path}`) {
    // Two calls that are alike must differ in their timestamps.
    const now = Math.floor(Date.now() / 1000);
    const timestamp = (this.#timestamp = Math.max(this.#timestamp + 1, now - 200));
    const key = createHash("sha256").update(this.secret).digest();
    const mac = createHmac("sha256", key).update(`${timestamp}.${method}.${target}.${textOf(body) ?? ""}`).digest("hex");
    return this.call(method, path, body, { "x-ai-memory-timestamp": timestamp, "x-ai-memory-signature": `sha256=${mac}` });
  }

  get = (path) => this.call("GET", path);
  show = ({ id }) => this.get(`/approvals/${id}`);
  submit = (body, headers) => this.call("POST", "/approvals", body, headers);
  cancel = ({ id }) => this.call("POST", `/approvals/${id}/cancel`);
  decide = ({ id }, decision, more) => this.signed("POST", `/approvals/${id}`, { decision, ...more }, id);
  policy = (text) => this.signed("PUT", "/policy", text);
  invite = async (name, body = {}) => (await this.signed("POST", `/principals/${name}/invites`, body)).url;
  tenant = async (name, body = {}) => new Caller(this.url, (await this.signed("PUT", `/tenants/${name}`, body)).owner);

  async principal(name, roles, more) {
    await this.signed("PUT", `/principals/${name}`, { roles, ...more });
    return new Caller(this.url, await this.signed("POST", `/principals/${name}/credentials`, { signing: "hmac" }));
  }
}

const textOf = (body) => (typeof body === "object" ? JSON.stringify(body) : body);
