// Web Push, from the node to the service worker.
//
// A test cannot use a browser's real push service. So the page is given a subscription that points to a local
// one, which checks each message with outside libraries and hands it to Chromium as its own service would.

import assert from "node:assert/strict";
import { createECDH, createPublicKey, randomBytes } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";
import { buffer } from "node:stream/consumers";
import { test } from "node:test";

import ece from "http_ece";
import { jwtVerify } from "jose";

import { acceptInvite, click, newProfile, visit, waitForText, waitUntilLive } from "./harness/browser.js";
import { ADMIN_CONFIG, ALLOW_LOOPBACK, TestNode, eventually } from "./harness/node.js";

/** A push service for one browser. It answers with `status`, and keeps the messages that it has accepted. */
async function startPushService(t) {
  const privateKey = createECDH("prime256v1");
  const keys = { p256dh: privateKey.generateKeys("base64url"), auth: randomBytes(16).toString("base64url") };
  const service = { status: 201, attempts: 0, accepted: [] };

  const server = createServer(async (request, response) => {
    const body = await buffer(request);
    service.attempts += 1;
    if (service.status === 201) service.accepted.push({ headers: request.headers, body });
    response.writeHead(service.status).end();
  }).listen(0, "127.0.0.1");
  await once(server, "listening");
  t.after(() => server.close().closeAllConnections());

  const origin = `http://127.0.0.1:${server.address().port}`;
  service.subscription = { endpoint: `${origin}/device`, keys };

  /** Waits for a message, checks that the holder of `vapidKey` sent it, and decrypts it. */
  service.receive = async (vapidKey) => {
    const { headers, body } = await eventually(() => service.accepted.shift() ?? assert.fail("no push has arrived"));
    const [, token, key] = /^vapid t=(.+), k=(.+)$/.exec(headers.authorization);
    assert.equal(key, vapidKey);
    const point = Buffer.from(key, "base64url");
    const [x, y] = [point.subarray(1, 33), point.subarray(33)].map((half) => half.toString("base64url"));
    const publicKey = createPublicKey({ format: "jwk", key: { kty: "EC", crv: "P-256", x, y } });
    await jwtVerify(token, publicKey, { audience: origin, algorithms: ["ES256"], requiredClaims: ["exp", "sub"] });

    assert.equal(headers["content-encoding"], "aes128gcm");
    assert.match(headers.topic, /^[\w-]{1,32}$/);
    assert.ok(Number(headers.ttl) > 0 && body.length <= 4096);
    return ece.decrypt(body, { version: "aes128gcm", privateKey, authSecret: keys.auth }).toString();
  };
  return service;
}

/** Returns a function that gives a decrypted message to the page's service worker. */
async function connectToWorker(page) {
  const devTools = await page.context().newCDPSession(page);
  const registered = new Promise((resolve) => {
    devTools.on("ServiceWorker.workerRegistrationUpdated", ({ registrations }) => registrations.forEach(resolve));
  });
  await devTools.send("ServiceWorker.enable");
  const { registrationId } = await registered;
  return (data) =>
    devTools.send("ServiceWorker.deliverPushMessage", { origin: new URL(page.url()).origin, registrationId, data });
}

test("a person turns on push", async (t) => {
  const node = await TestNode.start(t, ADMIN_CONFIG + ALLOW_LOOPBACK);
  const { admin } = node;
  const bot = await admin.addPrincipal("bot", ["agent"]);
  const service = await startPushService(t);

  const page = await newProfile(t, { permissions: ["notifications"] });
  await page.context().addInitScript((subscription) => {
    PushManager.prototype.subscribe = async ({ applicationServerKey }) => {
      localStorage.setItem("VAPID key", applicationServerKey);
      return { toJSON: () => subscription };
    };
  }, service.subscription);
  await acceptInvite(page, await admin.inviteLink("admin"));
  await visit(page, "account");
  await click(page, "Turn on push");
  await waitForText(page, "Push is on");

  const vapidKey = await page.evaluate(() => localStorage.getItem("VAPID key"));
  const deliver = await connectToWorker(page);
  const [worker] = page.context().serviceWorkers();
  const notifications = () =>
    worker.evaluate(async () =>
      (await self.registration.getNotifications()).map(({ title, body }) => `${title}: ${body}`),
    );
  const waitForNotifications = (expected) => eventually(async () => assert.deepEqual(await notifications(), expected));
  const call = { action: "refund", arguments: { amount: 900 } };
  let request;

  await t.test("the console can be installed", async () => {
    const devTools = await page.context().newCDPSession(page);
    assert.deepEqual((await devTools.send("Page.getAppManifest")).errors, []);
    const { installabilityErrors } = await devTools.send("Page.getInstallabilityErrors");
    assert.deepEqual(
      installabilityErrors.filter(({ errorId }) => errorId !== "in-incognito"),
      [],
    );
  });

  await t.test("a new request is shown, without its call", async () => {
    request = await bot.submit(call);
    await deliver(await service.receive(vapidKey));
    await waitForNotifications(["A request needs approval: medium risk, write_low, 0 of 1 approvals"]);
  });

  await t.test("a tap opens the request", async () => {
    await worker.evaluate(async () => {
      const [notification] = await self.registration.getNotifications();
      const tap = new self.NotificationEvent("notificationclick", { notification });
      // Only the browser's own events can be extended.
      tap.waitUntil = () => {};
      self.dispatchEvent(tap);
    });
    await page.waitForURL(`**/approvals?approval=${request.id}`);
    await click(page, "Approve");
    assert.equal(JSON.parse(await service.receive(vapidKey)).close, true);
  });

  await t.test("the call is shown on request, and its notification goes once it is settled", async () => {
    await visit(page, "account");
    await click(page, "Show the call");
    await waitForText(page, "also on a locked screen");

    const other = await bot.submit(call);
    await deliver(await service.receive(vapidKey));
    await waitForNotifications([
      "A request needs approval: bot wants refund: amount: 900\nmedium risk, write_low, 0 of 1 approvals",
    ]);
    await bot.cancel(other);
    await deliver(await service.receive(vapidKey));
    await waitForNotifications([]);
  });

  await t.test("a push that fails is sent again, also after a crash", async () => {
    service.status = 503;
    service.attempts = 0;
    const { id } = await bot.submit(call);
    await eventually(() => assert.ok(service.attempts >= 2));
    await node.kill();
    service.status = 201;
    await node.serve();

    // What was sent just before the crash may be sent again.
    await eventually(async () => assert.equal(JSON.parse(await service.receive(vapidKey)).id, id));
  });

  await t.test("a subscription that its service has dropped is removed, and the next visit renews it", async () => {
    service.status = 410;
    await bot.submit(call);
    await waitForText(page, "Push is off");

    service.status = 201;
    await page.reload();
    await waitUntilLive(page);
    await click(page, "Turn off push");
    await waitForText(page, "Push is off");
  });
});
