// What the console offers auditors, and what it says about a restored node.

import assert from "node:assert/strict";
import { join } from "node:path";
import { test } from "node:test";

import { button, click, openRequest, setUp, signIn, visit, waitForNoText, waitForText } from "./harness/browser.js";
import { ADMIN_CONFIG, TestNode } from "./harness/node.js";

test("an audit reader", async (t) => {
  const { node, admin, bot } = await setUp(t);
  await admin.addPrincipal("reader", ["audit_reader"]);
  const page = await signIn(t, await admin.inviteLink("reader"));
  const request = await bot.submit({ action: "refund", arguments: { amount: 5 } });
  await openRequest(page, request);

  await t.test("cannot vote", async () => {
    await waitForText(page, "You are not among those who can vote");
    assert.equal(await button(page, "Approve").count(), 0);
  });

  await t.test("downloads evidence that verifies offline", async () => {
    await admin.vote(request, "approve");
    const started = page.waitForEvent("download");
    await click(page, "Download evidence");
    const download = await started;
    assert.equal(download.suggestedFilename(), `${request.id}.bundle.json`);
    await download.saveAs(join(node.home, "bundle.json"));

    const { public_key } = await admin.get("/identity");
    const verify = node.run(["audit", "verify-bundle", "bundle.json", `--public-key=${public_key}`]);
    assert.equal(await verify.exitCode, 0, verify.stderr);
    assert.match(verify.stdout, /admin approved it/);
  });

  await t.test("opens the Audit page", async () => {
    await visit(page, "audit");
    await waitForText(page, "admin approved");
  });
});

test("a restored node says that it is silent until it is activated", async (t) => {
  const old = await TestNode.start(t);
  const restored = await TestNode.create(t);
  const backup = join(old.home, "backup");
  assert.equal(await old.run(["backup", backup, "--config", "config.toml"]).exitCode, 0);
  assert.equal(await restored.run(["restore", backup], { COUNTERSIGN_SERVE_DATA_DIR: "data" }).exitCode, 0);
  await restored.serve(ADMIN_CONFIG);

  // The test client dates its signatures in the past, which a restored node refuses.
  const credential = { COUNTERSIGN_API_KEY: restored.admin.credential.api_key, COUNTERSIGN_URL: restored.url };
  const invite = restored.run(["principals", "invite", "admin", "--json"], {
    ...credential,
    COUNTERSIGN_SECRET: restored.admin.credential.secret,
  });
  assert.equal(await invite.exitCode, 0, invite.stderr);
  const page = await signIn(t, JSON.parse(invite.stdout).url);
  await waitForText(page, "This tenant was restored from a backup");

  assert.equal(await restored.run(["activate", "--config", "config.toml"]).exitCode, 0);
  await waitForNoText(page, "This tenant was restored from a backup");
});
