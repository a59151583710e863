// Searching the history, and lists whose pages are short or empty although more rows follow.

import assert from "node:assert/strict";
import { test } from "node:test";

import { button, click, setUp, visit, waitForList, waitForText } from "./harness/browser.js";

/** Submits more text than the node searches for one page. */
async function submitFiller(bot) {
  for (let count = 0; count < 45; count++) {
    await bot.submit({ action: "filler", arguments: { text: "x".repeat(250_000) } });
  }
}

test("requests are found by their call and by who handled them", async (t) => {
  const { admin, bot, page } = await setUp(t);
  await admin.setPolicy('[[rule]]\nname = "refunds"\naction = "refund"');
  const refund = await bot.submit({ action: "refund", arguments: { to: "Zoë & co" }, correlation_id: "ticket-7" });
  const deploy = await admin.submit({ action: "deploy" });
  await admin.vote(refund, "deny");

  for (const [name, parameter, value, expected] of [
    ["Action", "action", "deploy", deploy],
    ["Rule", "rule", "refunds", refund],
    ["Voter", "voter", "admin", refund],
    ["Requested by", "requested_by", "admin", deploy],
    ["Correlation id", "correlation_id", "ticket-7", refund],
    ["Text in the arguments or summary", "text", "ZOË & CO", refund],
  ]) {
    await t.test(`the filter "${name}" narrows the list and survives a reload`, async () => {
      const input = page.getByRole("textbox", { name, exact: true });
      await visit(page, "approvals?status=all");
      await click(page, "Filters");
      await input.fill(value);
      await input.press("Enter");
      await waitForList(page, [expected]);
      assert.equal(new URL(page.url()).searchParams.get(parameter), value);

      await page.reload();
      await click(page, "Filters (1)");
      assert.equal(await input.inputValue(), value);
      await waitForList(page, [expected]);
    });
  }
});

test("a long search", async (t) => {
  const { bot, page } = await setUp(t);
  await visit(page, "account");
  const oldest = await bot.submit({ action: "a", summary: "needle" });
  await submitFiller(bot);
  const middle = await bot.submit({ action: "b", summary: "needle" });
  await submitFiller(bot);
  const newest = await bot.submit({ action: "c", summary: "needle" });

  // Every page after the first waits until the test releases it.
  let release;
  let released;
  let continuations = 0;
  const holdPages = () => (released = new Promise((resolve) => (release = resolve)));
  await page.route(/\/api\/v1\/approvals\?.*cursor=/, async (route) => {
    continuations++;
    await released;
    await route.continue();
  });

  await t.test("shows its progress and what it has found so far", async () => {
    holdPages();
    await visit(page, "approvals?status=all&text=needle");
    await waitForList(page, [newest]);
    await waitForText(page, "Searched back to");
    await waitForText(page, "At least 1 request");
  });

  await t.test("stops, and continues from where it stopped", async () => {
    await click(page, "Stop");
    await waitForText(page, "Stopped. More may match.");
    release();
    await waitForList(page, [newest, middle]);
    await bot.submit({ action: "unrelated" });
    await page.locator("nav").getByText("94").waitFor();
    assert.equal(continuations, 1);

    await click(page, "Continue");
    await waitForList(page, [newest, middle, oldest]);
    await waitForText(page, /^3 requests$/);
    assert.equal(continuations, 2);
  });

  await t.test("is repeated on request, and not after every event", async () => {
    const added = await bot.submit({ action: "d", summary: "needle" });
    await page.locator("nav").getByText("95").waitFor();
    await waitForText(page, "These results do not update live.");
    assert.equal(continuations, 2);

    await click(page, "Search again");
    await waitForList(page, [added, newest, middle, oldest]);
  });

  await t.test("says that nothing matches only at the end", async () => {
    holdPages();
    await visit(page, "approvals?status=all&text=absent");
    await waitForText(page, "None found yet");
    assert.equal(await page.getByText("No request matches").count(), 0);

    release();
    await waitForText(page, "No request matches");
  });

  await t.test("is abandoned when the filters change", async () => {
    holdPages();
    await visit(page, "approvals?status=all&text=needle");
    await button(page, "Stop").waitFor();
    await page.getByLabel("Status").selectOption("denied");
    release();

    await waitForText(page, "No request matches");
    await waitForList(page, []);
    assert.equal(await page.locator(".search-bar").isVisible(), false);
  });
});

test("an empty page is not taken for the end of a collection", async (t) => {
  const { page } = await setUp(t);
  const isFirstPage = (url) => url.pathname.endsWith("/api/v1/principals") && !url.searchParams.has("cursor");
  await page.route(isFirstPage, (route) => route.fulfill({ json: { principals: [], next: "a" } }));

  await visit(page, "people");

  await page.getByRole("region", { name: "bot" }).waitFor();
  assert.equal(await button(page, "Show more").count(), 0);
});
