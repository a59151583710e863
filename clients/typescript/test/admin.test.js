import assert from "node:assert/strict";
import { test } from "node:test";

import { AdminClient, ed25519Signer, generateSigningKey, hmacSigner, Indeterminate } from "countersign";

import { losingFirstResponse, setUp } from "./harness.js";

test("many identical signed calls in one second all take effect", async (t) => {
  const { owner } = await setUp(t);

  const issued = await Promise.all(Array.from({ length: 15 }, () => owner.issueCredential("bot")));

  assert.equal(new Set(issued.map(({ api_key }) => api_key)).size, 15);
});

test("a signed call whose response is lost takes effect once, and says that it may have", async (t) => {
  const { owner, ownerOptions } = await setUp(t);

  const unlucky = new AdminClient({ ...ownerOptions, fetch: losingFirstResponse() });
  await assert.rejects(unlucky.issueCredential("bot"), Indeterminate);

  assert.equal((await owner.get("/principals/bot")).credentials.length, 2);
});

test("a wrong secret is refused with the node's code", async (t) => {
  const { ownerOptions } = await setUp(t);

  const impostor = new AdminClient({ ...ownerOptions, signer: hmacSigner("wrong") });

  await assert.rejects(impostor.deletePrincipal("bot"), { name: "Refused", code: "bad_signature" });
});

test("an Ed25519 vote signs the call that was read, and the log verifies offline", async (t) => {
  const { node, url, owner, client } = await setUp(t);
  const name = "ann+test@example.com";
  await owner.putPrincipal(name, { roles: ["approver"] });
  const { publicKey, privateKey } = await generateSigningKey();
  const { api_key: apiKey } = await owner.issueCredential(name, { signing: "ed25519", public_key: publicKey });
  const ann = new AdminClient({ url, apiKey, signer: ed25519Signer(privateKey) });
  const request = await ann.getRequest((await client.ask({ action: "pay", arguments: { id: 2n ** 63n } }, "key")).id);

  await assert.rejects(ann.vote({ ...request, arguments: {} }, { decision: "approve" }), /nothing was signed/);
  assert.equal((await ann.vote(request, { decision: "approve" })).status, "approved");

  const env = { COUNTERSIGN_URL: url, COUNTERSIGN_API_KEY: node.admin.credential.api_key };
  const exported = node.run(["audit", "export"], env);
  assert.equal(await exported.exitCode, 0, exported.stderr);
  assert.match(exported.stdout, /"nonce"/);
  node.writeFile("log.jsonl", exported.stdout);
  const { public_key } = await owner.get("/identity");
  const verified = node.run(["audit", "verify", "log.jsonl", `--public-key=${public_key}`]);
  assert.equal(await verified.exitCode, 0, verified.stderr);
});

test("the pending requests are read across pages", async (t) => {
  const { owner, client } = await setUp(t);
  const ids = [];
  for (let index = 0; index < 120; index++) ids.push((await client.ask({ action: "pay" }, `${index}`)).id);

  const listed = [];
  for await (const row of owner.pending()) listed.push(row.id);

  assert.deepEqual(listed, ids);
});

test("the stream misses nothing when the node crashes, and ends when it is aborted", async (t) => {
  const { node, owner, client } = await setUp(t);
  const stop = new AbortController();
  const stream = owner.stream({ signal: stop.signal });
  const next = async () => (await stream.next()).value;
  assert.deepEqual(await next(), { event: "sync" });

  const before = await client.ask({ action: "pay" }, "before");
  assert.equal((await next()).pending_id, before.id);
  await node.kill();
  await node.serve();
  const during = await client.ask({ action: "pay" }, "during");
  const { event, pending_id } = await next();
  assert.deepEqual([event, pending_id], ["approval_requested", during.id]);

  const last = stream.next();
  stop.abort();
  assert.equal((await last).done, true);
});

test("the stream throws if the key is refused", async (t) => {
  const { url } = await setUp(t);

  await assert.rejects(new AdminClient({ url, apiKey: "unknown" }).stream().next(), { code: "unauthenticated" });
});
