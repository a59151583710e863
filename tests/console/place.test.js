// A list keeps the user's place: their selection, their draft, their page and their focus.

import assert from "node:assert/strict";
import { test } from "node:test";

import { button, click, setUp, tableRow, textsOf, visit, waitForText } from "./harness/browser.js";
import { eventually } from "./harness/node.js";

/** Submits requests one after another, and returns them with the newest first. */
async function submitMany(bot, count) {
  const requests = [];
  while (requests.length < count)
    requests.unshift(await bot.submit({ action: "a", arguments: { n: requests.length } }));
  return requests;
}

test("an inbox with more than one page", async (t) => {
  const { bot, page } = await setUp(t);
  await visit(page, "account");
  const requests = await submitMany(bot, 55);
  await visit(page, "approvals");
  const row = (index) => page.locator(`.row[data-id="${requests[index].id}"]`);
  const opened = (index) => page.locator(`article[data-id="${requests[index].id}"] .vote-panel`).waitFor();

  await t.test("keeps a selection that new requests push past the first page", async () => {
    for (let index = 30; index < 50; index++) await row(index).getByRole("checkbox").check();
    await page.mouse.move(0, 0);
    const [newest] = await submitMany(bot, 12);

    await page.locator(`.row[data-id="${newest.id}"]`).waitFor();
    await waitForText(page, "20 selected");
    assert.equal(await row(49).getByRole("checkbox").isChecked(), true);
    assert.equal(await page.locator(".row[data-stale]").count(), 0);
  });

  await t.test("keeps a reason while another request is open", async () => {
    await row(30).getByRole("link").click();
    await opened(30);
    await page.getByLabel("Reason").fill("half a thought");
    await row(35).getByRole("link").click();
    await opened(35);
    assert.equal(await page.getByLabel("Reason").inputValue(), "");

    await row(30).getByRole("link").click();
    await opened(30);
    assert.equal(await page.getByLabel("Reason").inputValue(), "half a thought");
  });

  await t.test("goes on from a decided request to the one below it", async () => {
    await click(page, "Approve");
    await row(30).waitFor({ state: "detached" });
    await click(page, "Next request");
    await opened(31);
  });

  await t.test("closes the Review dialog on Back", async () => {
    await click(page, "Review 19");
    await button(page, "Approve 19").waitFor();
    await page.goBack();
    await page.locator("dialog").waitFor({ state: "detached" });
  });
});

test("the audit log", async (t) => {
  const { bot, page } = await setUp(t);
  await visit(page, "account");
  await submitMany(bot, 70);
  await visit(page, "audit?days=30");
  const indexes = async () => (await textsOf(page, 'td[data-heading="Index"]')).map(Number);
  const waitForFirstIndex = (index) => eventually(async () => assert.equal((await indexes())[0], index));
  await button(page, "Older").waitFor();
  const [newest] = await indexes();

  await t.test("pages back from the entries on the screen, whatever has arrived since", async () => {
    await click(page, "Older");
    await waitForFirstIndex(newest - 20);
    await submitMany(bot, 30);
    await waitForText(page, `${newest + 31} entries`);
    assert.equal((await indexes())[0], newest - 20);

    await click(page, "Older");
    await waitForFirstIndex(newest - 40);
  });

  await t.test("comes back to the same page and period from a request", async () => {
    await page.locator("tbody a").first().click();
    await page.locator(".vote-panel").waitFor();
    await page.goBack();
    await waitForFirstIndex(newest - 40);
    assert.equal(await page.getByLabel("Period").inputValue(), "30");
  });

  await t.test("stops at its first entry after double clicks, and keeps the focus on the page", async () => {
    await eventually(async () => {
      await button(page, "Older").dblclick({ force: true });
      assert.equal((await indexes()).at(-1), 0);
    });
    assert.equal(await page.getByRole("alert").count(), 0);
    assert.notEqual(await page.evaluate(() => document.activeElement.tagName), "BODY");
  });
});

test("long lists of grants and people", async (t) => {
  const { admin, page } = await setUp(t);
  await visit(page, "account");
  await admin.setPolicy('[[rule]]\nname = "old"\naction = "old"');
  const grant = (rule) =>
    admin.sendSigned("POST", "/grants", { rule, principal: "bot", expires_at: new Date(Date.now() + 86_400_000) });
  for (let count = 0; count < 55; count++) {
    await grant("old");
    await admin.sendSigned("PUT", `/principals/agent-${count}`, { roles: ["agent"] });
  }
  await admin.setPolicy('[[rule]]\nname = "new"\naction = "new"');
  await grant("new");

  await t.test("Grants opens on those in force, and can search the ended ones", async () => {
    await visit(page, "grants");
    await tableRow(page, "the rule new").waitFor();
    assert.equal(await page.locator("tbody tr").count(), 1);

    await page.getByLabel("Show").selectOption("Ended");
    await click(page, "Show more");
    await page.locator("tbody tr").nth(54).waitFor();
    await page.getByRole("searchbox").fill("NEW");
    await page.keyboard.press("Enter");
    await waitForText(page, "No grant matches");
  });

  await t.test("revoking keeps the focus on the page", async () => {
    await visit(page, "grants");
    await click(page, "Revoke…");
    await click(page, "Revoke");
    await waitForText(page, "No grant is in force");
    await page.locator("dialog").waitFor({ state: "detached" });
    assert.notEqual(await page.evaluate(() => document.activeElement.tagName), "BODY");
  });

  await t.test("People shows a new person who sorts after the first page", async () => {
    await visit(page, "people");
    await button(page, "Show more").waitFor();
    await click(page, "Add someone…");
    await page.getByRole("textbox", { name: /^Name Lower/ }).fill("zed");
    await click(page, "Sign and add");
    await button(page, "Make invite link").waitFor();
    await click(page, "Cancel");
    await page.getByRole("region", { name: "zed" }).waitFor();
  });
});
