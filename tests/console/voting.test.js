// Voting on requests. Subtests share one node and browser, because starting them takes most of a test's time.

import assert from "node:assert/strict";
import { test } from "node:test";

import {
  acceptInvite,
  button,
  click,
  newProfile,
  openRequest,
  setUp,
  signIn,
  textsOf,
  visit,
  waitForList,
  waitForText,
} from "./harness/browser.js";
import { TestNode, eventually } from "./harness/node.js";

test("on a new node, a command from exec is approved in the console and then runs", async (t) => {
  const node = await TestNode.start(t, "");
  const [inviteLink] = /http\S+#invite=\w+/.exec(node.server.stdout);
  const page = await signIn(t, inviteLink);
  await waitForText(page, "Nothing is waiting");

  const exec = node.run(["exec", "--", "echo", "it ran"]);
  await page.locator(".row a").click();
  assert.equal(await page.locator(".command").textContent(), "echo 'it ran'");
  const printedLink = await eventually(() => /review at (\S+)/.exec(exec.stderr)[1]);
  assert.equal(printedLink, page.url());
  assert.equal(exec.stdout, "");

  await click(page, "Approve");
  assert.equal(await exec.exitCode, 0);
  assert.equal(exec.stdout, "it ran\n");
  await waitForText(page, "The agent reports that it succeeded");
});

test("a quorum of two, step by step", async (t) => {
  const { node, admin, bot, page } = await setUp(t);
  await admin.setPolicy("[default]\napprovals = 2");
  const otherPage = await newProfile(t);
  let request;

  await t.test("a new approver who signs in from a review link arrives at that request", async () => {
    await visit(page, "people");
    await click(page, "Add someone…");
    await page.getByRole("textbox", { name: /^Name Lower/ }).fill("approver1");
    await click(page, "Sign and add");
    await click(page, "Make invite link");
    const inviteLink = await page.getByRole("textbox", { name: "Link" }).inputValue();

    request = await bot.submit('{"action": "wire.send", "arguments": {"cents": 18446744073709551615}}');
    await otherPage.goto(`${node.url}/w/default/console/approvals?approval=${request.id}`);
    await otherPage.getByLabel("Invite link").fill(` <${inviteLink}> `);
    await click(otherPage, "Sign in");
    await waitForText(otherPage, "Can still sign: admin, you");
  });

  await t.test("votes from two browsers meet the quorum, and each browser sees the other's vote", async () => {
    await openRequest(page, request);
    await click(page, "Approve");
    await waitForText(page, "It has 1 of 2 approvals");
    assert.equal(await button(page, "Approve").count(), 0);

    await otherPage.locator(".votes").getByText("admin").waitFor();
    await click(otherPage, "Approve");
    await waitForText(page, "Approved, and waiting for the agent");
    await otherPage.locator(".history").getByText("Quorum met").waitFor();
  });

  await t.test("the votes are Ed25519 signatures in an export that passes audit verify", async () => {
    const { votes } = await admin.reload(request);
    assert.deepEqual(
      votes.map((vote) => vote.by),
      ["admin", "approver1"],
    );

    const exported = node.run(["audit", "export"], {
      COUNTERSIGN_URL: node.url,
      COUNTERSIGN_API_KEY: admin.credential.api_key,
    });
    assert.equal(await exported.exitCode, 0, exported.stderr);
    for (const { evidence } of votes) {
      assert.match(evidence.signature, /^ed25519=/);
      assert.ok(exported.stdout.includes(evidence.signature));
    }

    node.writeFile("audit.jsonl", exported.stdout);
    const { public_key } = await admin.get("/identity");
    const verified = node.run(["audit", "verify", "audit.jsonl", `--public-key=${public_key}`]);
    assert.equal(await verified.exitCode, 0, verified.stderr);
  });
});

test("the kinds of vote", async (t) => {
  const { admin, bot, page } = await setUp(t);
  await admin.setPolicy(`[[rule]]
name = "refunds"
action = "refund"
shape = ["customer"]
amount = "arguments.amount"
remember = "session"`);

  await t.test("the reason for a denial reaches the agent", async () => {
    const request = await bot.submit({ action: "drop" });
    await openRequest(page, request);
    await page.getByLabel("Reason").fill("wrong table");
    await click(page, "Deny");
    await waitForText(page, "You denied this");
    assert.equal((await bot.reload(request)).reason, "wrong table");
  });

  await t.test("an approval can allow only a simulation, and can be changed to a denial", async () => {
    const request = await bot.submit({ action: "deploy" });
    await openRequest(page, request);
    await click(page, "Simulate only");
    await waitForText(page, "You approved a simulation");
    assert.equal((await bot.reload(request)).effective_mode, "simulate");

    await click(page, "Deny instead…");
    await click(page, "Deny");
    await waitForText(page, "Denied by admin");
  });

  await t.test("a remembered approval covers the calls that the page describes, until it is revoked", async () => {
    const refund = (customer, amount) => bot.submit({ action: "refund", arguments: { customer, amount } });
    await openRequest(page, await refund("c1", 4200));
    const rememberSelect = page.getByLabel("Remember");
    assert.deepEqual(await textsOf(rememberSelect, "option"), ["Just this once", "For this session"]);
    await rememberSelect.selectOption("session");
    await waitForText(
      page,
      'lets bot run refund in default again without asking, with customer "c1" and any other arguments, for up to 4,200 each time',
    );

    await click(page, "Approve");
    await waitForText(page, "It was remembered");
    assert.equal((await refund("c1", 100)).status, "approved");
    assert.equal((await refund("c1", 4201)).status, "pending");
    assert.equal((await refund("c2", 100)).status, "pending");

    await page.getByRole("link", { name: "Grants" }).click();
    await waitForText(page, "1 call");
    await click(page, "Revoke…");
    await click(page, "Revoke");
    await waitForText(page, "The grant is revoked");
    assert.equal((await refund("c1", 100)).status, "pending");
  });
});

test("a batch vote covers only the requests that it showed, and a closed request fails alone", async (t) => {
  const { bot, page } = await setUp(t);
  const submitDelete = (path) => bot.submit({ action: "fs.delete", arguments: { path } });
  const first = await submitDelete("/a");
  const second = await submitDelete("/b");
  const third = await submitDelete("/c");
  await waitForList(page, [third, second, first]);

  await page.getByLabel("Select all").check();
  await click(page, "Review 3");
  await button(page, "Approve 3").waitFor();
  assert.deepEqual(await textsOf(page, "dialog .string"), ["/c", "/b", "/a"]);

  const late = await submitDelete("/");
  await bot.cancel(second);
  await click(page, "Approve 3");
  await waitForText(page, "You approved 2 requests");
  await waitForText(page, "was cancelled before your vote arrived");

  const statuses = await Promise.all([first, second, third, late].map((request) => bot.statusOf(request)));
  assert.deepEqual(statuses, ["approved", "cancelled", "approved", "pending"]);
});

test("a vote after the deadline is told that the request expired", async (t) => {
  const { bot, page } = await setUp(t);
  const request = await bot.submit({ action: "deploy", ttl: 3 });
  // Keep the page from learning of the expiry, as on a phone that has been asleep.
  await page.route(`**/approvals/${request.id}`, (route) => {
    if (route.request().method() !== "GET") return route.continue();
    return route.fulfill({ json: { ...request, can_approve: true, can_deny: true } });
  });
  await openRequest(page, request);
  assert.equal((await bot.get(`/approvals/${request.id}?wait=60`)).status, "expired");

  await click(page, "Approve");
  await waitForText(page, "This request expired before your vote arrived");
  await page.unrouteAll({ behavior: "wait" });
  await waitForText(page, "This request expired, so it will not run");
});

test("users who cannot vote", async (t) => {
  const { admin, bot, page } = await setUp(t);

  await t.test("the requester cannot approve their own request, but can cancel it", async () => {
    await openRequest(page, await admin.submit({ action: "own" }));
    await waitForText(page, "This is your own request");
    assert.equal(await button(page, "Approve").count(), 0);

    await click(page, "Cancel request…");
    await click(page, "Cancel the request");
    await waitForText(page, "Cancelled by admin");
  });

  await t.test("a viewer gets no vote buttons and no administrative pages", async () => {
    await admin.addPrincipal("viewer1", ["viewer"]);
    await acceptInvite(page, await admin.inviteLink("viewer1"));
    await openRequest(page, await bot.submit({ action: "deploy" }));
    await waitForText(page, "You are not among those who can vote");
    assert.deepEqual(await textsOf(page, ".vote-panel button:visible"), ["Next request"]);

    const navLabels = await page.locator("nav a").evaluateAll((links) => links.map((link) => link.firstChild.data));
    assert.deepEqual(navLabels, ["Inbox", "Grants", "Policy"]);
  });

  await t.test("a review link whose id is a path finds no request", async () => {
    await visit(page, "approvals?approval=../me");
    await waitForText(page, "There is no such request");
  });
});

test("a request can be found and approved with the keyboard alone", async (t) => {
  const { bot, page } = await setUp(t);
  const older = await bot.submit({ action: "older" });
  const newer = await bot.submit({ action: "newer" });
  await waitForList(page, [newer, older]);

  async function tabTo(target) {
    const hasFocus = () => target.evaluate((element) => element === document.activeElement);
    for (let presses = 0; !(await hasFocus()); presses++) {
      assert.ok(presses < 30, "Tab never reaches it");
      await page.keyboard.press("Tab");
    }
  }

  await tabTo(page.locator(".row a").first());
  await page.keyboard.press("ArrowDown");
  await page.keyboard.press("Enter");
  await tabTo(button(page, "Approve"));
  await page.keyboard.press("Enter");

  await waitForText(page, "You approved this");
  assert.equal(await bot.statusOf(older), "approved");
  assert.equal(await bot.statusOf(newer), "pending");
});

test("an erased request is shown as erased, and not as an empty or altered call", async (t) => {
  const { admin, bot, page } = await setUp(t);
  const request = await bot.submit({ action: "refund", arguments: { card: "private" }, summary: "For Alice" });
  await bot.cancel(request);
  await admin.sendSigned("POST", `/approvals/${request.id}/erase`, {});

  await visit(page, `approvals?status=cancelled&approval=${request.id}`);

  await waitForText(page, "An owner erased this request's arguments");
  await waitForText(page, "Its contents were erased");
  assert.doesNotMatch(await page.locator("article.request").textContent(), /does not match|null|private|Alice/);
});

test("a call's context is shown as the client's report, and the vote signs it", async (t) => {
  const { admin, bot, page } = await setUp(t);
  await admin.setPolicy('[default]\nremember_by = "context.project"');
  const call = { action: "tool.Bash", arguments: { command: "make test" }, summary: "Nothing much" };
  const request = await bot.submit({ ...call, context: { project: "/srv/shop" } });

  assert.equal(await page.locator(".row-summary").textContent(), "make test");
  await openRequest(page, request);
  assert.match(await page.locator(".context").textContent(), /as the client reports it.*project\/srv\/shop/);

  await page.getByLabel("Remember").selectOption("session");
  await waitForText(page, "with any arguments, anywhere in the project /srv/shop");
  await click(page, "Approve");
  await waitForText(page, "Approved, and waiting for the agent");
  assert.equal(await admin.statusOf(request), "approved");
});

test("an owner who has signed in only in a browser signs the starter policy at the link from init", async (t) => {
  const node = await TestNode.start(t, "");
  const page = await signIn(t, /http\S+#invite=\w+/.exec(node.server.stdout)[0]);
  const init = ["init", "--host", "claude", "--starter-policy"];

  const first = node.run(init);
  assert.equal(await first.exitCode, 0, first.stderr);
  await page.goto(/http\S+/.exec(first.stdout)[0]);
  await click(page, "Sign and save");
  await waitForText(page, "Version 1, in force");

  const second = node.run(init);
  assert.equal(await second.exitCode, 0, second.stderr);
  assert.match(second.stdout + second.stderr, /already in force/);
});
