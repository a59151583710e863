// Invites, the session cookie and signing out, on one node, behind a proxy and in a cluster.

import assert from "node:assert/strict";
import { createServer } from "node:http";
import { json } from "node:stream/consumers";
import { test } from "node:test";

import { ApiClient } from "./harness/api-client.js";
import {
  acceptInvite,
  button,
  click,
  newProfile,
  openRequest,
  setUp,
  signIn,
  visit,
  waitForList,
  waitForText,
  waitUntilLive,
} from "./harness/browser.js";
import { ADMIN_CONFIG, ALLOW_LOOPBACK, TestNode, eventually, startCluster } from "./harness/node.js";
import { ReverseProxy, listenOnLoopback } from "./harness/proxy.js";

async function submitAndApprove(page, bot) {
  const request = await bot.submit({ action: "deploy" });
  await page.locator(`[data-id="${request.id}"] a`).click();
  await click(page, "Approve");
  await waitForText(page, "You approved this");
  return request;
}

test("an invite", async (t) => {
  const node = await TestNode.start(t);
  const link = await node.admin.inviteLink("admin");
  const previewPage = await newProfile(t);
  const page = await newProfile(t);

  await t.test("is not used up by opening its link", async () => {
    await previewPage.goto(link);
    await button(previewPage, "Accept invite").waitFor();
    await acceptInvite(page, link);
  });

  await t.test("leaves no secret that a script can read", async () => {
    const cookies = await page.context().cookies();
    const cookieFlags = cookies.map(({ httpOnly, sameSite, secure }) => ({ httpOnly, sameSite, secure }));
    assert.deepEqual(cookieFlags, [{ httpOnly: true, sameSite: "Strict", secure: false }]);

    const readable = await page.evaluate(async () => {
      const { listDevices } = await import(new URL("assets/client/devices.js", location.href));
      const [device] = await listDevices();
      const [keyExport] = await Promise.allSettled([crypto.subtle.exportKey("pkcs8", device.key)]);
      return {
        deviceFields: Object.keys(device).sort(),
        keyExport: keyExport.status,
        cookie: document.cookie,
        storedItems: localStorage.length + sessionStorage.length,
      };
    });
    assert.deepEqual(readable, {
      deviceFields: ["chosenAt", "credential", "isFromSso", "key", "principal", "tenant"],
      keyExport: "rejected",
      cookie: "",
      storedItems: 0,
    });
  });

  await t.test("cannot be accepted twice", async () => {
    await click(previewPage, "Accept invite");
    await waitForText(previewPage, "this invite is unknown, used, expired or revoked");
  });
});

test("renewing the cookie", async (t) => {
  const { node, admin, bot, page } = await setUp(t);

  await t.test("needs only the device's key, even if the device's clock is wrong", async () => {
    await page.clock.setSystemTime(Date.now() - 3_600_000);
    await page.reload();
    await waitUntilLive(page);
    await page.context().clearCookies();
    await submitAndApprove(page, bot);
  });

  await t.test("is refused without the console's origin and a device's valid signature", async () => {
    async function renewalErrorCode(credential, headers) {
      const body = JSON.stringify({ tenant: "default", credential: credential.id });
      const response = await fetch(`${node.url}/console/device/renew`, { method: "POST", headers, body });
      assert.equal(response.headers.get("set-cookie"), null);
      return (await response.json()).code;
    }

    const [hmacCredential, device] = await admin.credentialsOf("admin");
    const unsigned = { "sec-fetch-site": "same-origin" };
    const forged = {
      ...unsigned,
      "x-ai-memory-timestamp": Math.floor(Date.now() / 1000),
      "x-ai-memory-signature": `ed25519=${"A".repeat(86)}`,
    };
    assert.equal(await renewalErrorCode(device, {}), "forbidden");
    assert.equal(await renewalErrorCode(device, unsigned), "signature_required");
    assert.equal(await renewalErrorCode(device, forged), "bad_signature");
    assert.equal(await renewalErrorCode(hmacCredential, forged), "unauthenticated");
  });
});

test("ending a sign-in", async (t) => {
  const { admin, bot, page } = await setUp(t);
  await admin.setPolicy("[default]\napprovals = 2");
  const request = await submitAndApprove(page, bot);

  await t.test("signing out ends the credential, and its votes still count", async () => {
    await visit(page, "account");
    await click(page, "Sign out…");
    await click(page, "Sign out");
    await page.getByRole("heading", { name: "Sign in" }).waitFor();

    const credentials = await admin.credentialsOf("admin");
    assert.equal(credentials[1].state, "ended");
    assert.deepEqual(await page.context().cookies(), []);
    assert.equal((await admin.reload(request)).quorum.received, 1);
  });

  await t.test("revoking the credential signs the browser out without a reload", async () => {
    await acceptInvite(page, await admin.inviteLink("admin"));
    await waitForList(page, [request]);

    const credentials = await admin.credentialsOf("admin");
    await admin.sendSigned("DELETE", `/principals/admin/credentials/${credentials[2].id}`);
    await waitForText(page, "The sign-in of admin has ended");
    assert.equal(await page.locator(".row").count(), 0);
  });
});

test("a browser keeps its first sign-in when it accepts a second invite", async (t) => {
  const { admin, page } = await setUp(t);
  await admin.addPrincipal("approver1", ["approver"]);
  await acceptInvite(page, await admin.inviteLink("approver1"));

  await page.getByRole("link", { name: "approver1 · default" }).click();
  await click(page, "Continue as admin in default");
  await waitForText(page, "You are admin in default");
});

test("behind a TLS proxy with a path prefix", async (t) => {
  const node = await TestNode.create(t);
  const proxy = await ReverseProxy.start(t, node, { tls: true, prefix: "/gate" });
  await node.serve(`${ADMIN_CONFIG}public_url = "${proxy.url}"\nbehind_proxy = true\n${ALLOW_LOOPBACK}`);
  // The tenant's name has characters that a URL must escape.
  const owner = await node.admin.addTenant("a+b@c");
  const bot = await owner.addPrincipal("bot", ["agent"]);

  const webhookMessages = [];
  const receiver = createServer(async (request, response) => {
    webhookMessages.push(await json(request));
    response.end();
  });
  await owner.sendSigned("PUT", "/webhooks/chat", { url: `http://127.0.0.1:${await listenOnLoopback(t, receiver)}/` });
  const page = await signIn(t, await owner.inviteLink("admin"), { ignoreHTTPSErrors: true });

  await t.test("the cookie is Secure", async () => {
    const [cookie] = await page.context().cookies();
    assert.equal(cookie.secure, true);
  });

  await t.test("the link in a webhook's message leads to a vote", async () => {
    const request = await bot.submit({ action: "deploy" });
    const reviewPath = await eventually(() => webhookMessages[0].data.review_path);
    await page.goto(proxy.url + reviewPath);
    await click(page, "Approve");
    await waitForText(page, "You approved this");
    assert.equal(await bot.statusOf(request), "approved");
  });

  await t.test("the System page can test a webhook", async () => {
    await visit(page, "system");
    await click(page, "Send a test");
    await waitForText(page, "chat took the test message");
  });
});

test("a browser can sign in and vote through any node of a cluster, whichever node stores the tenant", async (t) => {
  const nodes = await startCluster(t, { size: 2, shards: 2, replicas: 1 });
  const { admin } = nodes[0];
  const owner = await eventually(() => admin.addTenant("acme", { shard: 1 }));
  const bot = await owner.addPrincipal("bot", ["agent"]);

  for (const node of nodes) {
    const link = await owner.inviteLink("admin");
    const page = await signIn(t, link.replace(/^.*?\/w\//, `${node.url}/w/`));
    const request = await submitAndApprove(page, new ApiClient(node.url, bot.credential));
    await openRequest(page, request);
    await waitForText(page, "Approved, and waiting");
  }
});
