import assert from "node:assert/strict";
import { test } from "node:test";

import { accept, browser, button, click, lists, review, sees, signIn, stage, visit } from "./harness/browser.js";
import { Node, eventually } from "./harness/node.js";

test("from a first start, an exec arrives, is approved and runs", async (t) => {
  const node = await Node.start(t, "");
  const page = await signIn(t, /http\S+#invite=\w+/.exec(node.server.out)[0]);
  await sees(page, "Nothing is waiting");

  const exec = node.run(["exec", "--", "echo", "it ran"]);
  await page.locator(".row a").click();
  assert.equal(await page.locator(".command").textContent(), "echo 'it ran'");
  assert.equal(await eventually(() => /review at (\S+)/.exec(exec.log)[1]), page.url());
  assert.equal(exec.out, "");
  await click(page, "Approve");
  assert.deepEqual([await exec.status, exec.out], [0, "it ran\n"]);
  await sees(page, "The agent reports that it succeeded");
});

test("two browsers meet a quorum of two, and their votes pass audit verify", async (t) => {
  const { node, admin, bot, page } = await stage(t);
  await admin.policy("[default]\napprovals = 2");
  await visit(page, "people");
  await click(page, "Add someone…");
  await page.getByRole("textbox", { name: /^Name Lower/ }).fill("approver1");
  await click(page, "Sign and add");
  await click(page, "Make invite link");
  const link = await page.getByRole("textbox", { name: "Link" }).inputValue();

  const request = await bot.submit('{"action": "wire.send", "arguments": {"cents": 18446744073709551615}}');
  // Someone who follows a review link before signing in ends up at that request.
  const other = await browser(t);
  await other.goto(`${node.url}/w/default/console/approvals?approval=${request.id}`);
  await other.getByLabel("Invite link").fill(` <${link}> `);
  await click(other, "Sign in");
  await sees(other, "Can still sign: admin, you");

  await review(page, request);
  await click(page, "Approve");
  await sees(page, "It has 1 of 2 approvals");
  assert.equal(await button(page, "Approve").count(), 0);
  await other.locator(".votes").getByText("admin").waitFor();
  await click(other, "Approve");
  await sees(page, "Approved, and waiting for the agent");
  await other.locator(".history").getByText("Quorum met").waitFor();

  const { votes } = await admin.show(request);
  assert.deepEqual(votes.map(({ by, evidence }) => [by, evidence.signature.split("=")[0]]), [["admin", "ed25519"], ["approver1", "ed25519"]]);
  const exported = node.run(["audit", "export"], { COUNTERSIGN_URL: node.url, COUNTERSIGN_API_KEY: admin.api_key });
  assert.equal(await exported.status, 0, exported.log);
  for (const { evidence } of votes) assert.ok(exported.out.includes(evidence.signature));
  node.write("audit.jsonl", exported.out);
  const verified = node.run(["audit", "verify", "audit.jsonl", `--public-key=${(await admin.get("/identity")).public_key}`]);
  assert.equal(await verified.status, 0, verified.log);
});

test("a vote can deny with a reason, allow only a simulation, be taken back, or be remembered", async (t) => {
  const { admin, bot, page } = await stage(t);
  await admin.policy('[[rule]]\nname = "refunds"\naction = "refund"\nshape = ["customer"]\namount = "arguments.amount"\nremember = "session"');

  const denied = await bot.submit({ action: "drop" });
  await review(page, denied);
  await page.getByLabel("Reason").fill("wrong table");
  await click(page, "Deny");
  await sees(page, "You denied this");
  assert.equal((await bot.show(denied)).reason, "wrong table");

  const simulated = await bot.submit({ action: "deploy" });
  await review(page, simulated);
  await click(page, "Simulate only");
  await sees(page, "You approved a simulation");
  assert.equal((await bot.show(simulated)).effective_mode, "simulate");
  await click(page, "Deny instead…");
  await click(page, "Deny");
  await sees(page, "Denied by admin");

  const refund = (customer, amount) => bot.submit({ action: "refund", arguments: { customer, amount } });
  await review(page, await refund("c1", 4200));
  assert.deepEqual(await page.getByLabel("Remember").locator("option").allTextContents(), ["Just this once", "For this session"]);
  await page.getByLabel("Remember").selectOption("session");
  await sees(page, "lets bot run refund in default again without asking, with the same customer and any other arguments, for up to 4,200 each time");
  await click(page, "Approve");
  await sees(page, "It is remembered");
  const statuses = [await refund("c1", 100), await refund("c1", 4201), await refund("c2", 100)].map(({ status }) => status);
  assert.deepEqual(statuses, ["approved", "pending", "pending"]);

  await page.getByRole("link", { name: "Grants" }).click();
  await sees(page, "1 call");
  await click(page, "Revoke…");
  await click(page, "Revoke");
  await sees(page, "The grant is revoked");
  assert.equal((await refund("c1", 100)).status, "pending");
});

test("several are decided at once after each is shown, and one that has ended fails alone", async (t) => {
  const { bot, page } = await stage(t);
  const requests = [];
  for (const path of ["/a", "/b", "/c"]) requests.unshift(await bot.submit({ action: "fs.delete", arguments: { path } }));
  await lists(page, requests);
  await page.getByLabel("Select all").check();
  await click(page, "Review 3");
  await button(page, "Approve 3").waitFor();
  assert.deepEqual(await page.locator("dialog .string").allTextContents(), ["/c", "/b", "/a"]);

  const late = await bot.submit({ action: "fs.delete", arguments: { path: "/" } });
  await bot.cancel(requests[1]);
  await click(page, "Approve 3");
  await sees(page, "You approved 2 requests");
  await sees(page, "was cancelled before your vote arrived");
  const statuses = await Promise.all([late, ...requests].map(async (request) => (await bot.show(request)).status));
  assert.deepEqual(statuses, ["pending", "approved", "cancelled", "approved"]);
});

test("controls and pages appear only for those whose roles allow them", async (t) => {
  const { admin, bot, page } = await stage(t);
  const request = await bot.submit({ action: "deploy" });
  await review(page, await admin.submit({ action: "own" }));
  await sees(page, "This is your own request");
  assert.equal(await button(page, "Approve").count(), 0);
  await click(page, "Cancel request…");
  await click(page, "Cancel the request");
  await sees(page, "Cancelled by admin");

  await admin.principal("viewer1", ["viewer"]);
  await accept(page, await admin.invite("viewer1"));
  await review(page, request);
  await sees(page, "You are not among those who can vote");
  assert.deepEqual(await page.locator(".decide button:visible").allTextContents(), ["Next request"]);
  assert.deepEqual(await page.locator("nav a").evaluateAll((links) => links.map((link) => link.firstChild.data)), ["Inbox", "Grants", "Policy"]);
  await visit(page, "approvals?approval=../me");
  await sees(page, "There is no such request");
});

test("a request can be found and approved by keyboard alone", async (t) => {
  const { bot, page } = await stage(t);
  const [older, newer] = [await bot.submit({ action: "older" }), await bot.submit({ action: "newer" })];
  await lists(page, [newer, older]);
  async function tabTo(target) {
    for (let presses = 0; !(await target.evaluate((element) => element === document.activeElement)); presses++) {
      assert.ok(presses < 30, "Tab never reaches it");
      await page.keyboard.press("Tab");
    }
  }
  await tabTo(page.locator(".row a").first());
  await page.keyboard.press("ArrowDown");
  await page.keyboard.press("Enter");
  await tabTo(button(page, "Approve"));
  await page.keyboard.press("Enter");
  await sees(page, "You approved this");
  assert.deepEqual([(await bot.show(older)).status, (await bot.show(newer)).status], ["approved", "pending"]);
});

test("a change of policy is tried, shown as a difference, and waits for a second owner", async (t) => {
  const { admin, page } = await stage(t);
  await admin.principal("owner2", ["owner"]);
  const other = await signIn(t, await admin.invite("owner2"));
  const before = '[admin]\napprovals = 2\nroles = ["owner"]\n\n[default]\neffect = "ask"\n';
  await admin.policy(before.replaceAll("\n", "\r\n"));

  await visit(page, "policy");
  const editor = page.getByLabel("Policy, in TOML");
  await editor.fill(before.replace("effect", "efect"));
  await click(page, "Review change…");
  assert.match(await page.getByRole("alert").textContent(), /line 6/);
  const after = before.replace('"ask"', '"deny"');
  await editor.fill(after);
  await click(page, "Test");
  await page.locator(".facts").getByText("Deny").waitFor();
  await click(page, "Review change…");
  await page.locator("dialog ins").waitFor();
  assert.deepEqual(await page.locator("dialog :is(del, ins)").allTextContents(), ['effect = "ask"', 'effect = "deny"']);
  await click(page, "Sign and save");
  await sees(page, "Nothing has changed yet");

  await other.locator(".row a").click();
  await other.locator("ins").getByText('effect = "deny"').waitFor();
  assert.equal(await button(other, "Simulate only").count(), 0);
  await click(other, "Approve");
  await sees(other, "The change has been made");
  assert.equal(await admin.get("/policy"), after);
});

test("an owner changes roles, revokes a credential and removes a person", async (t) => {
  const { admin, page } = await stage(t);
  await admin.principal("approver1", ["approver"]);
  await visit(page, "people");
  const person = page.getByRole("region", { name: "approver1" });
  await click(person, "Edit…");
  await page.getByLabel(/^Auditor/).check();
  await page.getByLabel(/^Namespaces/).fill("prod/*, staging");
  await click(page, "Sign and save");
  await sees(page, "approver1 is saved");
  const { roles, namespaces } = await admin.get("/principals/approver1");
  assert.deepEqual([roles, namespaces], [["approver", "auditor"], ["prod/*", "staging"]]);

  await page.locator("dialog").waitFor({ state: "detached" });
  await person.getByText("1 credential").click();
  await click(person, "Revoke…");
  await click(page, "Revoke");
  await person.getByText("0 credentials").waitFor();
  await click(person, "Remove…");
  await click(page, "Remove");
  await person.waitFor({ state: "detached" });
  assert.deepEqual((await admin.get("/principals")).principals.map(({ name }) => name), ["admin", "bot"]);
});
