import assert from "node:assert/strict";
import { createServer } from "node:http";
import { json } from "node:stream/consumers";
import { test } from "node:test";

import { accept, browser, button, click, lists, live, review, sees, signIn, stage, visit } from "./harness/browser.js";
import { ADMIN, Caller, Node, eventually } from "./harness/node.js";
import { listen, proxy } from "./harness/proxy.js";

async function approves(page, bot) {
  const request = await bot.submit({ action: "deploy" });
  await page.locator(`[data-id="${request.id}"] a`).click();
  await click(page, "Approve");
  await sees(page, "You approved this");
  return request;
}

test("an invite is spent only by a click, and leaves the page no secret to read", async (t) => {
  const node = await Node.start(t);
  const [link, preview, page] = [await node.admin.invite("admin"), await browser(t), await browser(t)];
  await preview.goto(link);
  await button(preview, "Accept invite").waitFor();

  await accept(page, link);
  const [cookie, ...others] = await page.context().cookies();
  assert.deepEqual([cookie.httpOnly, cookie.sameSite, cookie.secure, others], [true, "Strict", false, []]);
  const kept = await page.evaluate(async () => {
    const [device] = await (await import(new URL("assets/node/keyring.js", location.href))).devices();
    const exported = await crypto.subtle.exportKey("pkcs8", device.key).then(() => true, () => false);
    return { fields: Object.keys(device).sort(), exported, cookie: document.cookie, stored: localStorage.length + sessionStorage.length };
  });
  assert.deepEqual(kept, { fields: ["chosenAt", "credential", "key", "principal", "tenant"], exported: false, cookie: "", stored: 0 });

  await click(preview, "Accept invite");
  await sees(preview, "this invite is unknown, used, expired or revoked");
});

test("the cookie is renewed by the key alone, even on a device whose clock is wrong", async (t) => {
  const { node, admin, bot, page } = await stage(t);
  await page.clock.setSystemTime(Date.now() - 3_600_000);
  await page.reload();
  await live(page);
  await page.context().clearCookies();
  await approves(page, bot);

  const { credentials } = await admin.get("/principals/admin");
  const renew = async (credential, headers) => {
    const reply = await fetch(`${node.url}/console/device/renew`, { method: "POST", headers, body: JSON.stringify({ tenant: "default", credential }) });
    return [(await reply.json()).code, reply.headers.get("set-cookie")];
  };
  const own = { "sec-fetch-site": "same-origin" };
  const forged = { ...own, "x-ai-memory-timestamp": Math.floor(Date.now() / 1000), "x-ai-memory-signature": `ed25519=${"A".repeat(86)}` };
  assert.deepEqual(await renew(credentials[1].id, {}), ["forbidden", null]);
  assert.deepEqual(await renew(credentials[1].id, own), ["signature_required", null]);
  assert.deepEqual(await renew(credentials[1].id, forged), ["bad_signature", null]);
  assert.deepEqual(await renew(credentials[0].id, forged), ["unauthenticated", null]);
});

test("signing out ends the credential and keeps its votes, and a revocation shows at once", async (t) => {
  const { admin, bot, page } = await stage(t);
  await admin.policy("[default]\napprovals = 2");
  const request = await approves(page, bot);
  await visit(page, "account");
  await click(page, "Sign out…");
  await click(page, "Sign out");
  await page.getByRole("heading", { name: "Sign in" }).waitFor();
  assert.equal((await admin.get("/principals/admin")).credentials[1].state, "ended");
  assert.deepEqual(await page.context().cookies(), []);
  assert.equal((await admin.show(request)).quorum.received, 1);

  await accept(page, await admin.invite("admin"));
  await lists(page, [request]);
  await admin.signed("DELETE", `/principals/admin/credentials/${(await admin.get("/principals/admin")).credentials[2].id}`);
  await sees(page, "The sign-in of admin has ended");
  assert.equal(await page.locator(".row").count(), 0);
});

test("a second invite does not cost a browser its first sign-in", async (t) => {
  const { admin, page } = await stage(t);
  await admin.principal("approver1", ["approver"]);
  await accept(page, await admin.invite("approver1"));
  await page.getByRole("link", { name: "approver1 · default" }).click();
  await click(page, "Continue as admin in default");
  await sees(page, "You are admin in default");
});

test("behind a proxy that speaks TLS under a path, a webhook's link leads to a vote", async (t) => {
  const node = await Node.prepare(t);
  const front = await proxy(t, node, { tls: true, prefix: "/gate" });
  await node.start(`${ADMIN}public_url = "${front.url}"\nbehind_proxy = true\nallow_networks = ["127.0.0.0/8"]`);
  const owner = await node.admin.tenant("a+b@c");
  const [bot, messages] = [await owner.principal("bot", ["agent"]), []];
  const hook = await listen(t, createServer(async (call, response) => response.end(void messages.push(await json(call)))));
  await owner.signed("PUT", "/webhooks/chat", { url: `http://127.0.0.1:${hook.address().port}/` });

  const page = await signIn(t, await owner.invite("admin"), { ignoreHTTPSErrors: true });
  assert.equal((await page.context().cookies())[0].secure, true);
  const request = await bot.submit({ action: "deploy" });
  await page.goto(front.url + (await eventually(() => messages[0].data.review_path)));
  await click(page, "Approve");
  await sees(page, "You approved this");
  assert.equal((await bot.show(request)).status, "approved");
  await visit(page, "system");
  await click(page, "Send a test");
  await sees(page, "chat took the test message");
});

test("a browser works through each node of a cluster, whichever holds its tenant", async (t) => {
  const nodes = [await Node.prepare(t), await Node.prepare(t)];
  const members = nodes.map(({ port }, at) => `${at + 1} = "127.0.0.1:${port}"`).join(", ");
  await Promise.all(nodes.map((node, at) => {
    node.write("master.key", "a master key for the two nodes of this test");
    return node.start(`${ADMIN}key_file = "master.key"\nquic.listen = "127.0.0.1:${node.port}"\n[cluster]\nnode = ${at + 1}\nshards = 2\nreplicas = 1\nnodes = { ${members} }`);
  }));
  const { admin } = nodes[0];
  await eventually(async () => assert.equal((await admin.get("/cluster")).shards[1].members.length, 1));
  const owner = await eventually(() => admin.tenant("acme", { shard: 1 }));
  const bot = await owner.principal("bot", ["agent"]);
  for (const { url } of nodes) {
    const page = await signIn(t, (await owner.invite("admin")).replace(/^.*?\/w\//, `${url}/w/`));
    const request = await approves(page, new Caller(url, bot));
    await review(page, request);
    await sees(page, "Approved, and waiting");
  }
});
