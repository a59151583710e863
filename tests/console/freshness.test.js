// An open page follows the node, and says so when it cannot.

import assert from "node:assert/strict";
import { test } from "node:test";

import {
  acceptInvite,
  button,
  click,
  openRequest,
  setUp,
  tableRow,
  visit,
  waitForList,
  waitForNoText,
  waitForText,
  waitUntilLive,
} from "./harness/browser.js";

test("a request that the user has approved", async (t) => {
  const { node, admin, bot, page } = await setUp(t);
  await admin.setPolicy('[[rule]]\nname = "two"\naction = "two"\napprovals = 2');
  const other = await admin.addPrincipal("other", ["approver"]);

  for (const [decision, result] of [
    ["approve", "Approved, and waiting for the agent"],
    ["deny", "You approved this. It was denied all the same."],
  ]) {
    await t.test(`stops counting its approvals when the other person votes to ${decision}`, async () => {
      const request = await bot.submit({ action: "two" });
      await openRequest(page, request);
      await click(page, "Approve");
      await waitForText(page, "It has 1 of 2 approvals");

      await other.vote(request, decision);
      await waitForText(page, result);
      await waitForNoText(page, "It has 1 of 2 approvals");
    });
  }

  await t.test("says that it may be out of date only while the node is down", async () => {
    await node.kill();
    await waitForText(page, "cannot be reached");
    await waitForText(page, "Reconnecting");

    await node.serve();
    await waitForNoText(page, "cannot be reached");
    await waitUntilLive(page);
  });

  await t.test("a request whose only vote is revoked can be approved again at once", async () => {
    const request = await bot.submit({ action: "one" });
    await other.vote(request, "approve");
    await openRequest(page, request);
    await waitForText(page, "Approved, and waiting for the agent");

    await admin.sendSigned("DELETE", `/principals/other/credentials/${other.credential.id}`);
    await waitForText(page, "(no longer counts)");
    await click(page, "Approve");
    await waitForText(page, "You approved this.");
    assert.ok((await bot.consume(request, { action: "one" })).receipt);
  });
});

test("a page that stays open", async (t) => {
  const { admin, bot, page } = await setUp(t);
  await admin.setPolicy('[[rule]]\nname = "mail"\naction = "mail"');

  await t.test("Grants shows a new grant, and its use", async () => {
    await visit(page, "grants");
    await waitForText(page, "No grant is in force");
    const expires_at = new Date(Date.now() + 86_400_000);
    await admin.sendSigned("POST", "/grants", { rule: "mail", principal: "bot", max_calls: 5, expires_at });
    await waitForText(page, "0 of 5 calls");
    await bot.submit({ action: "mail" });
    await waitForText(page, "1 of 5 calls");
  });

  await t.test("Grants loads again by itself after an error", async () => {
    await page.route("**/api/v1/grants?*", (route) => route.abort());
    await waitForText(page, "This may be out of date");
    await waitForText(page, "Behind");
    await tableRow(page, "1 of 5 calls").waitFor();

    await page.unrouteAll();
    await waitForNoText(page, "This may be out of date");
    await waitUntilLive(page);
  });

  await t.test("People shows someone new", async () => {
    await visit(page, "people");
    await page.getByRole("region", { name: "bot" }).waitFor();
    await admin.addPrincipal("second", ["owner"]);
    await page.getByRole("region", { name: "second" }).waitFor();
  });

  await t.test("an edit does not undo a demotion that came in between", async () => {
    await click(page.getByRole("region", { name: "second" }), "Edit…");
    await admin.sendSigned("PUT", "/principals/second", { roles: ["viewer"] });
    await click(page, "Sign and save");
    await waitForText(page, "Someone has changed second in the meantime");
    assert.deepEqual((await admin.get("/principals/second")).roles, ["viewer"]);
  });

  await t.test("an edit does not bring back someone who was removed in between", async () => {
    await admin.sendSigned("DELETE", "/principals/second");
    await click(page, "Sign and save");
    await waitForText(page, "second has been removed in the meantime");
    await assert.rejects(admin.get("/principals/second"), /404/);
  });
});

test("a change to the user's own access", async (t) => {
  const { admin, bot, page } = await setUp(t);
  await admin.addPrincipal("person", ["approver"]);
  await acceptInvite(page, await admin.inviteLink("person"));
  const production = await bot.submit({ action: "a", namespace: "prod" });
  const staging = await bot.submit({ action: "b", namespace: "staging" });
  await page.mouse.move(0, 0);
  await waitForList(page, [staging, production]);

  await t.test("narrowing removes the rows that they may no longer see", async () => {
    await admin.sendSigned("PUT", "/principals/person", { roles: ["approver"], namespaces: ["staging"] });
    await waitForList(page, [staging]);
  });

  await t.test("a promotion adds the pages of the new role", async () => {
    await admin.sendSigned("PUT", "/principals/person", { roles: ["owner"] });
    await page.getByRole("link", { name: "People" }).waitFor();
  });

  await t.test("an invite does not offer a sign-in that has been revoked", async () => {
    const [device] = await admin
      .credentialsOf("person")
      .then((all) => all.filter(({ signing }) => signing === "ed25519"));
    await admin.sendSigned("DELETE", `/principals/person/credentials/${device.id}`);
    await waitForText(page, "The sign-in of person has ended");

    await page.goto(await admin.inviteLink("person"));
    await button(page, "Continue as admin in default").waitFor();
    assert.equal(await page.getByText(/as person/).count(), 0);
  });
});
