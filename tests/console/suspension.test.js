// The stop button.

import assert from "node:assert/strict";
import { test } from "node:test";

import { button, click, openRequest, setUp, signIn, waitForNoText, waitForText } from "./harness/browser.js";

const SUSPENDED = /403.*"suspended"/;

test("suspending agents", async (t) => {
  const { admin, bot, page: ownerPage } = await setUp(t);
  const otherBot = await admin.addPrincipal("other-bot", ["agent"]);
  await admin.addPrincipal("on-call", ["operator"]);
  const page = await signIn(t, await admin.inviteLink("on-call"));
  const request = await bot.submit({ action: "deploy" });

  await t.test("an operator suspends the agent of a request, and cannot resume it", async () => {
    await openRequest(page, request);
    await click(page, "Suspend…");
    await page.getByLabel("Reason").fill("It is looping");
    await click(page, "Suspend");
    await waitForText(page, /bot is suspended by on-call, .*It is looping/);

    await assert.rejects(bot.submit({ action: "deploy" }), SUSPENDED);
    assert.equal((await otherBot.submit({ action: "deploy" })).status, "pending");
    assert.equal(await button(page, "Resume…").count(), 0);
  });

  await t.test("its request still takes a vote, and says that it cannot be used", async () => {
    await openRequest(ownerPage, request);
    await click(ownerPage, "Approve");
    await waitForText(ownerPage, "You approved this");
    await waitForText(ownerPage, "bot is suspended, so it cannot use an approval until it is resumed");
    await assert.rejects(bot.consume(request, { action: "deploy" }), SUSPENDED);
  });

  await t.test("every page shows the suspension", async () => {
    for (const name of ["Grants", "Policy", "People", "Audit", "System", "admin · default"]) {
      await ownerPage.getByRole("link", { name }).click();
      await ownerPage.locator(".suspensions").getByText("bot is suspended").waitFor();
    }
  });

  await t.test("an owner resumes the agent, which can then use its approval", async () => {
    await click(ownerPage, "Resume…");
    await click(ownerPage, "Resume");
    await waitForNoText(page, "is suspended");
    assert.ok((await bot.consume(request, { action: "deploy" })).receipt);
  });

  await t.test("under [admin], stopping every agent is immediate, and resuming is a proposal", async () => {
    await admin.addPrincipal("owner2", ["owner"]);
    await admin.setPolicy("[admin]\napprovals = 2");
    await click(page, "Stop agents…");
    await click(page, "Suspend");
    await waitForText(ownerPage, "Every agent is suspended by on-call");
    await assert.rejects(otherBot.submit({ action: "deploy" }), SUSPENDED);

    await click(ownerPage, "Resume…");
    await click(ownerPage, "Resume");
    await waitForText(ownerPage, "Your change was proposed");
    await assert.rejects(otherBot.submit({ action: "deploy" }), SUSPENDED);
  });
});
