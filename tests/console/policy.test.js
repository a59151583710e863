// The Policy page. The subtests of a test run in order, and each continues from the last.

import assert from "node:assert/strict";
import { test } from "node:test";

import { button, click, setUp, signIn, textsOf, visit, waitForNoText, waitForText } from "./harness/browser.js";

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
    assert.equal(await page.locator(".line-numbers").textContent(), "1\n2\n3\n4\n5\n6\n7");
  });

  await t.test("a call is tested against the draft", async () => {
    await editor.fill(after);
    await page.getByRole("alert").waitFor({ state: "detached" });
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

  await t.test("the page of the first owner then shows the new version", async () => {
    await waitForText(page, "Version 2, in force");
    await waitForNoText(page, "Nothing has changed yet");
    assert.equal(await editor.inputValue(), after);
  });
});

const REFUNDS = '[[rule]]\nname = "refunds"\naction = "refund"\n';

test("a draft", async (t) => {
  const { admin, page } = await setUp(t);
  await admin.setPolicy(REFUNDS);
  const tomorrow = new Date(Date.now() + 86_400_000);
  await admin.sendSigned("POST", "/grants", { rule: "refunds", principal: "bot", expires_at: tomorrow });
  await visit(page, "policy");
  const editor = page.getByLabel("Policy, in TOML");
  const verdict = page.locator(".definitions");

  await t.test("a tried call gets the verdict of a real one, with its grant", async () => {
    await page.getByLabel("Action").fill("refund");
    await page.getByLabel("Principal").fill("bot");
    await page.getByLabel("Agent id").fill("night-shift");
    await click(page, "Test");
    await verdict.getByText("a grant that admin signed").waitFor();
    await verdict.getByText("Allow").waitFor();
  });

  await t.test("a tried call by a principal that may not use the agent id is refused", async () => {
    await admin.addPrincipal("plain", ["agent"]);
    await page.getByLabel("Principal").fill("plain");
    await click(page, "Test");
    await verdict.getByText("Refused").waitFor();
  });

  await t.test("an edit is marked as unsaved, and removes the verdict on the earlier text", async () => {
    await editor.fill(`${REFUNDS}when = "true"\n`);
    await waitForText(page, "Unsaved edits to version 1");
    await verdict.waitFor({ state: "detached" });
    assert.equal(await page.getByText(/, in force/).count(), 0);
  });

  await t.test("the review warns that the change ends a grant", async () => {
    await click(page, "Review change…");
    await waitForText(page, "This ends 1 grant of the rule refunds for good");
    await click(page, "Cancel");
  });

  await t.test("a rule without roles names only the people that it needs", async () => {
    await editor.fill('[default]\nroles = []\nincluding = ["admin"]');
    await click(page, "Test");
    await verdict.getByText("1 approval, including admin", { exact: true }).waitFor();
  });

  await t.test("someone else's change is announced, and leaves the draft alone", async () => {
    await admin.setPolicy(`${REFUNDS}ttl = "1m"\n`);
    await waitForText(page, "Version 2 has come into force since");
    assert.match(await editor.inputValue(), /including/);
  });

  await t.test("discarding asks first", async () => {
    await click(page, "Discard edits…");
    await click(page, "Cancel");
    assert.match(await editor.inputValue(), /including/);

    await click(page, "Discard edits…");
    await click(page, "Discard");
    await waitForText(page, "Version 2, in force");
  });
});

test("before anyone signs a policy, they are shown what it would do to open requests", async (t) => {
  const { admin, bot, page } = await setUp(t);
  await admin.addPrincipal("owner2", ["owner"]);
  const secondOwnerPage = await signIn(t, await admin.inviteLink("owner2"));
  await admin.setPolicy("[admin]\napprovals = 2\n");
  for (const action of ["read", "drop", "refund"]) await bot.submit({ action, arguments: { amount: 5 } });
  const draft = `[[rule]]\nname = "reads"\naction = "read"\neffect = "allow"
[[rule]]\nname = "drops"\naction = "drop"\neffect = "deny"
${REFUNDS}when = "arguments.amuont > 1"\nvoters = ["nobody"]\n`;
  const expected = ["approves 1 pending request", "denies 1 open request", "holds 1 open request", "names nobody"];

  await visit(page, "policy");
  await page.getByLabel("Policy, in TOML").fill(draft);
  await click(page, "Review change…");
  for (const text of expected) await waitForText(page, text);

  await click(page, "Sign and save");
  await secondOwnerPage.locator(".row a").filter({ hasText: "policy" }).click();
  for (const text of expected) await waitForText(secondOwnerPage, text);
});
