// Runs a real `countersign serve`, with its own home directory and port.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { randomInt } from "node:crypto";
import { once } from "node:events";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { createServer } from "node:net";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";

import { ApiClient } from "./api-client.js";

const BINARY = resolve(process.env.COUNTERSIGN_BIN ?? "target/debug/countersign");
const ADMIN_CREDENTIAL = { api_key: "the-admin-api-key", secret: "the-admin-hmac-secret" };

export const TIMEOUT_MS = Number(process.env.TEST_TIMEOUT_MS ?? 90_000);

/** The lines of a node's config that give `admin` its credential. */
export const ADMIN_CONFIG = `api_key = "${ADMIN_CREDENTIAL.api_key}"
hooks.subscription.hmac_secret = "${ADMIN_CREDENTIAL.secret}"
`;

/** The line of a node's config that lets it reach webhooks and peers on loopback. */
export const ALLOW_LOOPBACK = 'allow_networks = ["127.0.0.0/8"]\n';

/** Retries `check` until it stops throwing, and returns its result. */
export async function eventually(check) {
  const deadline = Date.now() + TIMEOUT_MS;
  for (;;) {
    try {
      return await check();
    } catch (error) {
      if (Date.now() > deadline) throw error;
    }
    await sleep(50);
  }
}

/** Finds a port below the ephemeral range, so that no other socket takes it while its node restarts. */
async function findFreePort() {
  for (;;) {
    const port = randomInt(12_000, 20_000);
    const probe = createServer().listen(port, "127.0.0.1");
    try {
      await once(probe, "listening");
    } catch {
      continue;
    }
    await once(probe.close(), "close");
    return port;
  }
}

export class TestNode {
  #processes = new Set();

  constructor(port) {
    this.port = port;
    this.url = `http://127.0.0.1:${port}`;
    this.home = mkdtempSync(join(tmpdir(), "countersign-"));
    this.admin = new ApiClient(this.url, ADMIN_CREDENTIAL);
  }

  /** Chooses a node's port and directory without starting it. The node is removed when the test `t` ends. */
  static async create(t) {
    const node = new TestNode(await findFreePort());
    t.after(async () => {
      await node.kill();
      rmSync(node.home, { recursive: true });
    });
    return node;
  }

  static async start(t, config = ADMIN_CONFIG) {
    const node = await TestNode.create(t);
    await node.serve(config);
    return node;
  }

  /** Starts the server and waits until it is ready. Without `config`, it reuses the previous config file. */
  async serve(config) {
    if (config !== undefined) {
      this.writeFile("config.toml", `listen = "127.0.0.1:${this.port}"\ndata_dir = "data"\n${config}`);
    }
    this.server = this.run(["serve", "--config", "config.toml"]);
    await eventually(() => assert.match(this.server.stdout, /is ready/, this.server.stderr));
  }

  writeFile(name, text) {
    writeFileSync(join(this.home, name), text);
  }

  /** Starts the binary in this node's home. `stdout` and `stderr` grow as it runs, and `exitCode` is a promise. */
  run(args, env = {}, input = "") {
    const child = spawn(BINARY, args, { cwd: this.home, env: { HOME: this.home, PATH: process.env.PATH, ...env } });
    child.stdin.end(input);
    const running = { child, stdout: "", stderr: "", exitCode: once(child, "close").then(([code]) => code) };
    child.stdout.on("data", (data) => {
      running.stdout += data;
    });
    child.stderr.on("data", (data) => {
      running.stderr += data;
    });

    this.#processes.add(running);
    return running;
  }

  /** Kills the server and every other process that `run` started. */
  async kill() {
    for (const { child, exitCode } of this.#processes) {
      child.kill("SIGKILL");
      await exitCode;
    }
    this.#processes.clear();
  }
}

/** Starts a cluster, and waits until it has formed. `config` has more top-level settings. */
export async function startCluster(t, { size, shards, replicas, config = "" }) {
  const nodes = [];
  while (nodes.length < size) nodes.push(await TestNode.create(t));
  const members = nodes.map((node, index) => `${index + 1} = "127.0.0.1:${node.port}"`).join(", ");
  await Promise.all(
    nodes.map((node, index) => {
      node.writeFile("master.key", "a master key for all the nodes of this test");
      return node.serve(`${ADMIN_CONFIG}${config}
key_file = "master.key"
quic.listen = "127.0.0.1:${node.port}"

[cluster]
node = ${index + 1}
shards = ${shards}
replicas = ${replicas}
nodes = { ${members} }`);
    }),
  );

  await eventually(async () => {
    const cluster = await nodes[0].admin.get("/cluster");
    assert.equal(cluster.shards.at(-1).members.length, replicas);
  });
  return nodes;
}
