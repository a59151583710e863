// The Policy and People pages. The subtests of a test run in order, and each continues from the last.

import assert from "node:assert/strict";
import { test } from "node:test";

import { button, click, setUp, signIn, textsOf, visit, waitForText } from "./harness/browser.js";

test("changing the policy", async (t) => {
  const { admin, page } = await setUp(t);
  await admin.addPrincipal("owner2", ["owner"]);
  const secondOwnerPage = await signIn(t, await admin.inviteLink("owner2"));

  const before = '[admin]\napprovals = 2\nroles = ["owner"]\n\n[default]\neffect = "ask"\n';
  const after = before.replace('"ask"', '"deny"');
  // The stored policy has CRLF line endings, which must not show up in the diff.
  await admin.setPolicy(before.replaceAll("\n", "\r\n"));
  await visit(page, "policy");
  const editor = page.getByLabel("Policy, in TOML");

  await t.test("a mistake is reported with its line before anything is signed", async () => {
    await editor.fill(before.replace("effect", "efect"));
    await click(page, "Review change…");
    assert.match(await page.getByRole("alert").textContent(), /line 6/);
  });

  await t.test("a call is tested against the draft", async () => {
    await editor.fill(after);
    await click(page, "Test");
    await page.locator(".definitions").getByText("Deny").waitFor();
  });

  await t.test("the change is shown as a diff", async () => {
    await click(page, "Review change…");
    await page.locator("dialog ins").waitFor();
    assert.deepEqual(await textsOf(page, "dialog :is(del, ins)"), ['effect = "ask"', 'effect = "deny"']);
  });

  await t.test("the change takes effect when a second owner approves it", async () => {
    await click(page, "Sign and save");
    await waitForText(page, "Nothing has changed yet");

    await secondOwnerPage.locator(".row a").click();
    await secondOwnerPage.locator("ins").getByText('effect = "deny"').waitFor();
    assert.equal(await button(secondOwnerPage, "Simulate only").count(), 0);
    await click(secondOwnerPage, "Approve");
    await waitForText(secondOwnerPage, "The change has been made");
    assert.equal(await admin.get("/policy"), after);
  });
});

test("managing a person", async (t) => {
  const { admin, page } = await setUp(t);
  await admin.addPrincipal("approver1", ["approver"]);
  await visit(page, "people");
  const personCard = page.getByRole("region", { name: "approver1" });

  await t.test("an owner changes their roles and namespaces", async () => {
    await click(personCard, "Edit…");
    await page.getByLabel(/^Auditor/).check();
    await page.getByLabel(/^Namespaces/).fill("prod/*, staging");
    await click(page, "Sign and save");
    await waitForText(page, "approver1 is saved");
    await page.locator("dialog").waitFor({ state: "detached" });

    const { roles, namespaces } = await admin.get("/principals/approver1");
    assert.deepEqual(roles, ["approver", "auditor"]);
    assert.deepEqual(namespaces, ["prod/*", "staging"]);
  });

  await t.test("an owner revokes their credential", async () => {
    await personCard.getByText("1 credential").click();
    await click(personCard, "Revoke…");
    await click(page, "Revoke");
    await personCard.getByText("0 credentials").waitFor();
  });

  await t.test("an owner removes them", async () => {
    await click(personCard, "Remove…");
    await click(page, "Remove");
    await personCard.waitFor({ state: "detached" });

    const { principals } = await admin.get("/principals");
    assert.deepEqual(
      principals.map((principal) => principal.name),
      ["admin", "bot"],
    );
  });
});
