// The System page, with a real cluster, a real peer and a webhook's receiver.

import assert from "node:assert/strict";
import { createServer } from "node:http";
import { test } from "node:test";

import { button, click, signIn, tableRow, visit, waitForNoText, waitForText } from "./harness/browser.js";
import { ADMIN_CONFIG, ALLOW_LOOPBACK, TestNode, eventually, startCluster } from "./harness/node.js";
import { listenOnLoopback } from "./harness/proxy.js";

test("a cluster with a peer", async (t) => {
  const nodes = await startCluster(t, { size: 3, shards: 1, replicas: 3, config: ALLOW_LOOPBACK });
  const { admin } = nodes[0];
  const partner = await TestNode.create(t);
  await partner.serve(`${ADMIN_CONFIG}${ALLOW_LOOPBACK}quic.listen = "127.0.0.1:${partner.port}"`);

  async function addPeer(owner, name, peerNodes, roles) {
    const { public_key } = await peerNodes[0].admin.get("/identity");
    const addresses = peerNodes.map(({ port }) => `127.0.0.1:${port}`);
    await owner.sendSigned("PUT", `/peers/${name}`, {
      addresses,
      tenant: "default",
      public_key,
      roles,
      namespaces: ["*"],
    });
  }
  await addPeer(partner.admin, "home", nodes, ["agent"]);
  await addPeer(admin, "partner", [partner], ["viewer"]);

  const page = await signIn(t, await admin.inviteLink("admin"));
  await visit(page, "system");
  const nodeRow = (node) => page.getByRole("row", { name: new RegExp(`^\\d 127.0.0.1:${node.port}`) });
  const badge = (row, text) => row.getByText(text, { exact: true }).waitFor();

  await t.test("shows every node, the leader and the link to the peer", async () => {
    for (const node of nodes) await badge(nodeRow(node), "Reachable");
    await page.getByRole("row", { name: /^0 Node \d 1, 2, 3/ }).waitFor();
    await badge(tableRow(page, "partner"), "Connected");
  });

  await t.test("shows a peer that has stopped, and the messages that wait for it", async () => {
    await partner.kill();
    await admin.submit({ action: "deploy" });
    await badge(tableRow(page, "partner"), "Disconnected");
    await badge(tableRow(page, "partner"), "1");
  });

  await t.test("shows a node that has stopped", async () => {
    await nodes[2].kill();
    await badge(nodeRow(nodes[2]), "Unreachable");
    await badge(nodeRow(nodes[1]), "Reachable");
  });
});

test("a webhook", async (t) => {
  const { admin } = await TestNode.start(t, ADMIN_CONFIG + ALLOW_LOOPBACK);
  let respond = (response) => response.end();
  const port = await listenOnLoopback(
    t,
    createServer((_request, response) => respond(response)),
  );
  const page = await signIn(t, await admin.inviteLink("admin"), { viewport: { width: 1280, height: 400 } });
  await visit(page, "system");

  await t.test("is added in the console, which shows its secret", async () => {
    await click(page, "Add a webhook…");
    await page.getByLabel("Name").fill("chat");
    await page.getByLabel("URL").fill(`http://127.0.0.1:${port}/`);
    await click(page, "Sign and add");
    assert.match(await page.getByRole("textbox", { name: "Secret" }).inputValue(), /^whsec_/);
    await click(page, "Done");
    await click(page, "Send a test");
    await waitForText(page, "chat took the test message");
  });

  await t.test("a test that hangs removes the result of the previous one", async () => {
    const held = new Promise((resolve) => (respond = resolve));
    await click(page, "Send a test");
    await button(page, "Sending…").waitFor();
    await waitForNoText(page, "chat took the test message");

    (await held).writeHead(500).end();
    await waitForText(page, "chat did not take the test message");
  });

  await t.test("a delivery that is failing is listed as such, and a retry reports on the screen", async () => {
    respond = (response) => response.writeHead(500).end();
    await admin.submit({ action: "deploy" });
    await page.getByLabel("State of deliveries").selectOption("Failing or failed");
    await page.locator("tbody").getByText("Failing").waitFor();

    await click(page, "Retry");
    const { y } = await page.getByText("You queued the delivery again").boundingBox();
    assert.ok(y >= 0 && y < 400, `the result is at ${y}`);
  });

  await t.test("a delivery to a deleted webhook offers no retry", async () => {
    await click(page, "Delete…");
    await click(page, "Delete");
    await waitForText(page, "No webhooks");
    await page.getByLabel("State of deliveries").selectOption("Any state");
    await tableRow(page, "chat").waitFor();
    await eventually(async () => assert.equal(await button(page, "Retry").count(), 0));
  });
});
