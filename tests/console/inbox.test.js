// The inbox: live updates, protection against misplaced clicks, filters and notifications.

import assert from "node:assert/strict";
import { test } from "node:test";

import {
  acceptInvite,
  click,
  newProfile,
  setUp,
  signIn,
  visit,
  waitForList,
  waitForText,
  waitUntilLive,
} from "./harness/browser.js";
import { TestNode, eventually } from "./harness/node.js";
import { ReverseProxy } from "./harness/proxy.js";

test("the inbox matches the node", async (t) => {
  const { node, bot, page } = await setUp(t);
  const first = await bot.submit({ action: "first" });
  const second = await bot.submit({ action: "second" });
  // The list is frozen while the mouse is over it.
  await page.mouse.move(0, 0);
  await waitForList(page, [second, first]);

  await t.test("after the page reloads", async () => {
    await page.reload();
    await waitForList(page, [second, first]);
  });

  await t.test("after the node restarts and changes while the browser is offline", async () => {
    await node.kill();
    await waitForText(page, "Reconnecting");
    await page.context().setOffline(true);
    await node.serve();
    await bot.cancel(first);
    const third = await bot.submit({ action: "third" });

    await page.context().setOffline(false);
    await waitForList(page, [third, second]);
    await waitUntilLive(page);
    assert.match(await page.title(), /^\(2\) Inbox/);
  });
});

test("the inbox reloads when the stream says that it lagged", async (t) => {
  const node = await TestNode.start(t);
  const bot = await node.admin.addPrincipal("bot", ["agent"]);
  const proxy = await ReverseProxy.start(t, node);
  const page = await newProfile(t);
  // Without its timers the console never polls, so only the stream can make it reload.
  await page.addInitScript(() => (window.setInterval = () => 0));
  await acceptInvite(page, proxy.rewriteLink(await node.admin.inviteLink("admin")));
  const first = await bot.submit({ action: "first" });
  await waitForList(page, [first]);

  proxy.dropEvents = true;
  await bot.cancel(first);
  const second = await bot.submit({ action: "second" });
  const [stream] = proxy.streams.keys();
  proxy.resumeWithLagged();

  await waitForList(page, [second]);
  assert.ok(proxy.streams.has(stream), "the inbox reloaded because it reconnected, not because of the event");
});

test("no row moves while the mouse is over the list", async (t) => {
  const { bot, page } = await setUp(t);
  const target = await bot.submit({ action: "target" });
  const above = await bot.submit({ action: "above" });
  await waitForList(page, [above, target]);
  await page.locator(`[data-id="${target.id}"] a`).hover();

  await bot.cancel(above);
  const newer = await bot.submit({ action: "newer" });
  const newest = await bot.submit({ action: "newest" });
  await waitForText(page, "2 new");
  await waitForText(page, "No longer pending");

  await page.mouse.down();
  await page.mouse.up();
  await page.locator(`article[data-id="${target.id}"]`).waitFor();

  await page.mouse.move(900, 300);
  await waitForList(page, [newest, newer, target]);
});

test("a row that has just moved under a finger ignores the tap", async (t) => {
  const { bot, page } = await setUp(t, { hasTouch: true });
  const target = await bot.submit({ action: "target" });
  await waitForList(page, [target]);

  // Record which element a tap would hit at the moment when the list changes.
  const box = await page.locator(".row a").boundingBox();
  const tapPoint = { x: box.x + 20, y: box.y + 20 };
  await page.evaluate(({ x, y }) => {
    window.tappedClass = new Promise((resolve) => {
      const observer = new MutationObserver(() => resolve(document.elementFromPoint(x, y).className));
      observer.observe(document.querySelector(".rows"), { childList: true });
    });
  }, tapPoint);

  await bot.submit({ action: "newer" });
  assert.equal(await page.evaluate(() => window.tappedClass), "rows");
});

test("filters", async (t) => {
  const { admin, bot, page } = await setUp(t);
  await admin.setPolicy('[[rule]]\nname = "drops"\naction = "drop"\nrisk_tier = "critical"');
  const critical = await bot.submit({ action: "drop" });
  const namespaced = await bot.submit({ action: "read", namespace: "a&b" });
  const cancelled = await bot.submit({ action: "x" });
  await bot.cancel(cancelled);

  await t.test("a filter narrows the list and survives a reload", async () => {
    await click(page, "Filters");
    await page.getByLabel("Risk").selectOption("critical");
    await waitForList(page, [critical]);
    await page.reload();
    await waitForList(page, [critical]);
  });

  await t.test("after clearing, a filter may contain characters that a URL must escape", async () => {
    await click(page, "Filters (1)");
    await click(page, "Clear filters");
    await page.getByLabel("Namespace").fill("a&b");
    await page.keyboard.press("Enter");
    await waitForList(page, [namespaced]);
  });

  await t.test("changing the status keeps the filters in the URL", async () => {
    await visit(page, "approvals?order=oldest");
    await page.getByLabel("Status").selectOption("all");
    await waitForList(page, [critical, namespaced, cancelled]);
  });
});

test("many tabs in one browser", async (t) => {
  const node = await TestNode.start(t);
  const proxy = await ReverseProxy.start(t, node);
  const firstTab = await signIn(t, proxy.rewriteLink(await node.admin.inviteLink("admin")));

  const tenants = [{ owner: node.admin, tab: firstTab }];
  for (const name of ["t1", "t2", "t3", "t4", "t5", "t6"]) {
    const owner = await node.admin.addTenant(name);
    const tab = await firstTab.context().newPage();
    await acceptInvite(tab, proxy.rewriteLink(await owner.inviteLink("admin")));
    tenants.push({ owner, tab });
  }

  async function duplicateFirstTab() {
    const tab = await firstTab.context().newPage();
    await tab.goto(firstTab.url());
    await waitUntilLive(tab);
    return tab;
  }
  const followerTab = await duplicateFirstTab();
  const leaderTab = await duplicateFirstTab();
  const requests = await Promise.all(tenants.map(({ owner }) => owner.submit({ action: "deploy" })));

  await t.test("seven tenants stay live on three streams", async () => {
    for (const [index, { tab }] of tenants.entries()) await waitForList(tab, [requests[index]]);
    await eventually(() => assert.equal(proxy.streams.size, 3));
  });

  await t.test("a tenant's other tabs stay live when its newest tab closes", async () => {
    await leaderTab.close();
    await node.admin.cancel(requests[0]);
    await waitForList(firstTab, []);
    await waitForList(followerTab, []);
  });
});

test("a new request shows a notification without its arguments, which opens the request", async (t) => {
  const { bot, page } = await setUp(t);
  await page.addInitScript(() => {
    window.notifications = [];
    document.hasFocus = () => false;
    window.Notification = class {
      static permission = "granted";
      static requestPermission = async () => "granted";

      constructor(title, options) {
        Object.assign(this, { title, ...options });
        window.notifications.push(this);
      }
    };
  });
  await visit(page, "account");
  await waitUntilLive(page);
  await page.getByLabel("Notify me").check();

  // The first notification only confirms that notifications are on.
  const request = await bot.submit({ action: "pay\u202e", summary: "secret", arguments: { secret: 1 } });
  await page.waitForFunction(() => window.notifications.length === 2);
  assert.equal(await page.evaluate(() => window.notifications[1].body), "bot asks for pay⟨U+202E⟩");

  await page.evaluate(() => window.notifications[1].onclick());
  await page.locator(`article[data-id="${request.id}"]`).waitFor();
});
