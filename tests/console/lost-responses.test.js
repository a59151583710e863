// A slow or lost response never misleads the user about what was done.

import assert from "node:assert/strict";
import { test } from "node:test";

import {
  button,
  click,
  holdCall,
  loseResponse,
  newProfile,
  openRequest,
  setUp,
  visit,
  waitForList,
  waitForText,
  waitUntilLive,
} from "./harness/browser.js";

const UNCERTAIN = "this may or may not have been done";

test("slow and lost responses", async (t) => {
  const { admin, bot, page } = await setUp(t);

  await t.test("a slow vote says that it is under way, and disables the other buttons", async () => {
    const request = await bot.submit({ action: "a" });
    await openRequest(page, request);
    const release = await holdCall(page, "POST", `**/approvals/${request.id}`);
    await click(page, "Approve");
    await waitForText(page, "Sending your vote…");
    assert.equal(await button(page, "Deny").isDisabled(), true);

    release();
    await waitForText(page, "You approved this");
  });

  await t.test("a vote whose response is lost is reported as counted", async () => {
    const request = await bot.submit({ action: "b" });
    await openRequest(page, request);
    await loseResponse(page, "POST", `**/approvals/${request.id}`);
    await click(page, "Approve");
    await waitForText(page, "You approved this");
  });

  await t.test("a batch that is sent again is reported as counted", async () => {
    const requests = [await bot.submit({ action: "c" }), await bot.submit({ action: "d" })];
    await visit(page, "approvals");
    await waitForList(page, requests.toReversed());
    await page.getByLabel("Select all").check();
    await click(page, "Review 2");
    await loseResponse(page, "POST", "**/approvals/batch");
    await click(page, "Approve 2");
    await waitForText(page, UNCERTAIN);

    await click(page, "Approve 2");
    await waitForText(page, "You approved 2 requests.");
    assert.equal(await page.locator("dialog .notice.bad").count(), 0);
  });

  const editor = page.getByLabel("Policy, in TOML");

  await t.test("a save that is under way cannot be cancelled", async () => {
    await visit(page, "policy");
    await editor.fill("[default] # First");
    await click(page, "Review change…");
    const release = await holdCall(page, "PUT", "**/api/v1/policy");
    await click(page, "Sign and save");
    await waitForText(page, "Waiting for the node…");
    assert.equal(await button(page, "Cancel").isDisabled(), true);
    await page.keyboard.press("Escape");
    assert.equal(await page.locator("dialog").isVisible(), true);

    release();
    await waitForText(page, "You saved the policy");
  });

  await t.test("a save whose response is lost is not taken for someone else's change", async () => {
    await editor.fill("[default] # Second");
    await click(page, "Review change…");
    await loseResponse(page, "PUT", "**/api/v1/policy");
    await click(page, "Sign and save");
    await waitForText(page, UNCERTAIN);

    await click(page, "Sign and save");
    await waitForText(page, "You saved the policy");
    await waitForText(page, "Version 2, in force");
  });

  await t.test("an invite whose response is lost is accepted at the second try, as one device", async () => {
    await admin.sendSigned("PUT", "/principals/person", { roles: ["approver"] });
    const invited = await newProfile(t);
    await invited.goto(await admin.inviteLink("person"));
    await loseResponse(invited, "POST", "**/device/enrol");
    await click(invited, "Accept invite");
    await waitForText(invited, UNCERTAIN);

    await click(invited, "Accept invite");
    await waitUntilLive(invited);
    assert.equal((await admin.credentialsOf("person")).length, 1);
  });
});
