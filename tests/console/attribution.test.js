// The pages say who decided or changed something, and what.

import assert from "node:assert/strict";
import { test } from "node:test";

import {
  acceptInvite,
  click,
  openRequest,
  setUp,
  tableRow,
  textsOf,
  visit,
  waitForList,
  waitForText,
} from "./harness/browser.js";

const POLICY = `[[rule]]
name = "reads"
action = "read"
effect = "allow"

[[rule]]
name = "refunds"
action = "refund"
shape = ["customer"]

[[rule]]
name = "deploys"
action = "deploy"
approvals = 2
`;

const tomorrow = () => new Date(Date.now() + 86_400_000);

test("grants", async (t) => {
  const { admin, bot, page } = await setUp(t);
  await admin.setPolicy(POLICY);
  const signer = await admin.addPrincipal("signer", ["approver"]);
  const refund = (customer) =>
    bot.submit({ action: "refund", arguments: { customer } }, { "x-agent-id": "night-shift" });
  await signer.vote(await refund("c1"), "approve", { remember: "forever" });
  await signer.vote(await refund("c2"), "deny", { remember: "forever" });
  const approved = await refund("c1");
  const denied = await refund("c2");

  await t.test("a remembered denial names its signer, and counts the calls that it refused", async () => {
    await openRequest(page, denied);
    await waitForText(page, "Denied by a remembered denial that signer signed");
    await page.getByRole("link", { name: "a remembered denial" }).first().click();
    await tableRow(page, "Refuses").getByText("1 call").waitFor();
  });

  await t.test(
    "a call that a grant approved links to the grant, which says what it covers and has covered",
    async () => {
      await openRequest(page, approved);
      await waitForText(page, "It was decided in advance, by a remembered approval that signer signed");
      await page.getByRole("link", { name: "a remembered approval" }).click();
      await waitForText(page, "Allows refund in default for bot as the agent night-shift");
      await waitForText(page, 'with customer "c1" and any other arguments');

      await page.getByRole("link", { name: "1 call" }).click();
      await waitForList(page, [approved]);
    },
  );

  await t.test("a grant whose signer has lost their role says that it covers nothing", async () => {
    await admin.sendSigned("PUT", "/principals/signer", { roles: ["viewer"] });
    await visit(page, "grants");
    await tableRow(page, "Allows").getByText("Covers nothing").waitFor();
  });

  await t.test("a revoked grant names who revoked it", async () => {
    await click(page, "Revoke…");
    await click(page, "Revoke");
    await waitForText(page, "The grant is revoked");
    await page.getByLabel("Show").selectOption("Ended");
    await tableRow(page, "Revoked by admin").waitFor();
  });

  await t.test("a proposed grant is listed", async () => {
    await admin.sendSigned("POST", "/grants", { rule: "deploys", principal: "bot", expires_at: tomorrow() });
    await waitForText(page, "admin proposes to make a grant, and has 1 of 2 approvals");
  });

  await t.test("an approver in one namespace sees a wider grant that approves calls there", async () => {
    await admin.sendSigned("POST", "/grants", { rule: "refunds", principal: "bot", expires_at: tomorrow() });
    await admin.addPrincipal("narrow", ["approver"], { namespaces: ["billing"] });
    await acceptInvite(page, await admin.inviteLink("narrow"));
    await visit(page, "grants");
    await tableRow(page, "Allows what the rule refunds asks about for bot").waitFor();
  });
});

test("the history", async (t) => {
  const { admin, bot, page } = await setUp(t, { timezoneId: "Pacific/Kiritimati", locale: "en-US" });
  await admin.setPolicy(POLICY);
  await admin.sendSigned("PUT", "/principals/reader", { roles: ["viewer"], namespaces: ["billing"] });
  const consumed = await bot.submit({ action: "read" }, { "x-agent-id": "Night-Shift" });
  await bot.consume(consumed, { action: "read" });
  const vetoed = await bot.submit({ action: "refund" });
  await admin.vote(vetoed, "approve");
  await admin.vote(vetoed, "deny");
  const expired = await bot.submit({ action: "refund", ttl: 1 });
  await bot.get(`/approvals/${expired.id}?wait=60`);

  await t.test("the log says whom a change affected, and which rule allowed a call", async () => {
    await visit(page, "audit");
    await tableRow(page, /Principal set by admin: reader \(.*billing.*viewer/).waitFor();
    await tableRow(page, "Allowed by the rule reads").waitFor();
  });

  await t.test("the chart counts each request once, on its local day", async () => {
    await page.getByText("Figures").click();
    const day = new Date(vetoed.created_at).toLocaleDateString("en-US", {
      month: "short",
      day: "numeric",
      timeZone: "Pacific/Kiritimati",
    });
    const figures = await textsOf(page, "details td:not(:first-child)");
    assert.equal(
      figures.reduce((sum, figure) => sum + Number(figure), 0),
      3,
    );
    assert.ok((await textsOf(page, "details td:first-child")).includes(day));
    await waitForText(page, "Expired1of 3 that closed");
  });

  await t.test("the status Approved includes what was since consumed", async () => {
    await visit(page, "approvals?status=approved");
    await waitForList(page, [consumed]);
  });

  await t.test("an agent is found in any case", async () => {
    await visit(page, "approvals?status=all&agent_id=night-SHIFT");
    await waitForList(page, [consumed]);
  });

  await t.test("an upper bound includes its whole minute", async () => {
    await click(page, "Filters (1)");
    const localTime = new Date(consumed.created_at).toLocaleString("sv", { timeZone: "Pacific/Kiritimati" });
    await page.getByLabel("Asked until").fill(localTime.replace(" ", "T").slice(0, -":SS".length));
    await page.waitForURL(/created_before/);
    const bound = Date.parse(new URL(page.url()).searchParams.get("created_before"));
    assert.equal(bound, Math.floor(Date.parse(consumed.created_at) / 60_000) * 60_000 + 59_999);
    await waitForList(page, [consumed]);
  });
});
