// A real node with an owner and an agent, and a `fetch` that fails on purpose.

import assert from "node:assert/strict";

import { AdminClient, Client, hmacSigner } from "countersign";

import { eventually, TestNode } from "../../../tests/console/harness/node.js";

export { eventually };

const POLICY = '[[rule]]\nname = "reads"\naction = ["lookup", "tool.lookup"]\neffect = "allow"';

export async function setUp(t) {
  const node = await TestNode.start(t);
  const { url } = node;
  const ownerOptions = { url, apiKey: node.admin.credential.api_key, signer: hmacSigner(node.admin.credential.secret) };
  const owner = new AdminClient(ownerOptions);
  await owner.setPolicy(POLICY);
  await owner.putPrincipal("bot", { roles: ["agent"] });
  const agentOptions = { url, apiKey: (await owner.issueCredential("bot")).api_key };

  /** Waits for a pending request, and votes on it. */
  async function decide(decision, fields) {
    const row = await eventually(async () => {
      const { value } = await owner.pending().next();
      assert.ok(value, "no request is pending");
      return value;
    });
    return owner.vote(await owner.getRequest(row.id), { decision, ...fields });
  }

  async function requests() {
    const page = await owner.get("/approvals", { order: "oldest" });
    return Promise.all(page.requests.map((row) => owner.getRequest(row.id)));
  }

  return { node, url, owner, ownerOptions, agentOptions, client: new Client(agentOptions), decide, requests };
}

/** Returns a `fetch` that sends everything, but loses the response to the first request. */
export function losingFirstResponse() {
  let hasLost = false;
  return async (url, init) => {
    const response = await fetch(url, init);
    if (hasLost) return response;
    hasLost = true;
    await response.text();
    throw new TypeError("the connection was reset");
  };
}
