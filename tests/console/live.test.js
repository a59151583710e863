import assert from "node:assert/strict";
import { test } from "node:test";

import { accept, click, listed, lists, live, review, sees, signIn, stage, visit } from "./harness/browser.js";
import { Node, eventually } from "./harness/node.js";
import { proxy } from "./harness/proxy.js";

async function behindProxy(t) {
  const node = await Node.start(t);
  const [bot, front] = [await node.admin.principal("bot", ["agent"]), await proxy(t, node)];
  return { bot, front, page: await signIn(t, (await node.admin.invite("admin")).replace(node.url, front.url)) };
}

test("the inbox matches the node after a reload and a restart", async (t) => {
  const { node, bot, page } = await stage(t);
  const [first, second] = [await bot.submit({ action: "first" }), await bot.submit({ action: "second" })];
  await page.mouse.move(0, 0);
  await lists(page, [second, first]);
  await page.reload();
  await lists(page, [second, first]);

  await node.kill();
  await sees(page, "Reconnecting");
  await page.context().setOffline(true);
  await node.start();
  await bot.cancel(first);
  const third = await bot.submit({ action: "third" });
  await page.context().setOffline(false);
  await lists(page, [third, second]);
  await live(page);
  assert.match(await page.title(), /^\(2\) Inbox/);
});

test("the inbox matches the node after lagged", async (t) => {
  const { bot, front, page } = await behindProxy(t);
  const first = await bot.submit({ action: "first" });
  await lists(page, [first]);
  front.muted = true;
  await bot.cancel(first);
  const second = await bot.submit({ action: "second" });
  const [stream] = front.streams.keys();
  front.lag();
  await lists(page, [second]);
  assert.ok(front.streams.has(stream), "it was a new connection that did it");
});

test("a click after the deadline says that the request expired", async (t) => {
  const { bot, page } = await stage(t);
  const request = await bot.submit({ action: "deploy", ttl: 3 });
  // The page hears nothing more of it, as on a phone that has been asleep.
  await page.route(`**/approvals/${request.id}`, (route) => (route.request().method() === "GET" ? route.fulfill({ json: { ...request, can_approve: true, can_deny: true } }) : route.continue()));
  await review(page, request);
  assert.equal((await bot.get(`/approvals/${request.id}?wait=60`)).status, "expired");
  await click(page, "Approve");
  await sees(page, "This request expired before your vote arrived");
  await page.unrouteAll({ behavior: "wait" });
  await sees(page, "This request expired, so it will not run");
});

test("a list that changes moves nothing under the mouse", async (t) => {
  const { bot, page } = await stage(t);
  const [aimed, above] = [await bot.submit({ action: "aimed" }), await bot.submit({ action: "above" })];
  await lists(page, [above, aimed]);
  await page.locator(`[data-id="${aimed.id}"] a`).hover();
  await bot.cancel(above);
  const fresh = [await bot.submit({ action: "new" }), await bot.submit({ action: "newer" })];
  await sees(page, "2 new");
  await sees(page, "No longer pending");
  await page.mouse.down();
  await page.mouse.up();
  await page.locator(`article[data-id="${aimed.id}"]`).waitFor();
  await page.mouse.move(900, 300);
  await lists(page, [fresh[1], fresh[0], aimed]);
});

test("a row that has just moved under a finger ignores its tap", async (t) => {
  const { bot, page } = await stage(t, { hasTouch: true });
  const aimed = await bot.submit({ action: "aimed" });
  await lists(page, [aimed]);
  const { x, y } = await page.locator(".row a").boundingBox();
  // What a tap would hit is read in the very turn in which the list moves.
  await page.evaluate(([x, y]) => {
    const rows = document.querySelector(".rows");
    window.hit = new Promise((resolve) => new MutationObserver(() => resolve(document.elementFromPoint(x, y).className)).observe(rows, { childList: true }));
  }, [x + 20, y + 20]);
  await bot.submit({ action: "intruder" });
  assert.equal(await page.evaluate(() => window.hit), "rows");
});

test("filters narrow the list, and are kept in the address", async (t) => {
  const { admin, bot, page } = await stage(t);
  await admin.policy('[[rule]]\nname = "drops"\naction = "drop"\nrisk_tier = "critical"');
  const [drop, read, ended] = [await bot.submit({ action: "drop" }), await bot.submit({ action: "read", namespace: "a&b" }), await bot.submit({ action: "x" })];
  await bot.cancel(ended);
  await click(page, "Filters");
  await page.getByLabel("Risk").selectOption("critical");
  await lists(page, [drop]);
  await page.reload();
  await lists(page, [drop]);
  await click(page, "Filters (1)");
  await click(page, "Clear filters");
  await page.getByLabel("Namespace").fill("a&b");
  await page.keyboard.press("Enter");
  await lists(page, [read]);
  await visit(page, "approvals?order=oldest");
  await page.getByLabel("Status").selectOption("all");
  await lists(page, [drop, read, ended]);
});

test("many tabs, in many tenants, all stay live on few streams", async (t) => {
  const node = await Node.start(t);
  const front = await proxy(t, node);
  const link = async (owner) => (await owner.invite("admin")).replace(node.url, front.url);
  const first = await signIn(t, await link(node.admin));
  const tabs = [[first, node.admin]];
  for (const name of ["t1", "t2", "t3", "t4", "t5", "t6"]) {
    const owner = await node.admin.tenant(name);
    tabs.push([await accept(await first.context().newPage(), await link(owner)), owner]);
  }
  const twins = [await first.context().newPage(), await first.context().newPage()];
  for (const twin of twins) await twin.goto(first.url()).then(() => live(twin));

  const requests = await Promise.all(tabs.map(([, owner]) => owner.submit({ action: "deploy" })));
  for (const [at, [tab]] of tabs.entries()) await lists(tab, [requests[at]]);
  await eventually(() => assert.equal(front.streams.size, 3));
  await twins[1].close();
  await node.admin.cancel(requests[0]);
  for (const tab of [first, twins[0]]) await eventually(async () => assert.deepEqual(await listed(tab), []));
});

test("a new request raises a notification that holds no arguments", async (t) => {
  const { bot, page } = await stage(t);
  await page.addInitScript(() => {
    window.raised = [];
    document.hasFocus = () => false;
    window.Notification = class {
      static permission = "granted";
      static requestPermission = async () => "granted";
      constructor(title, options) {
        window.raised.push(Object.assign(this, { title, ...options }));
      }
    };
  });
  await visit(page, "account");
  await live(page);
  await page.getByLabel("Notify me").check();
  const request = await bot.submit({ action: "pay\u202e", summary: "secret", arguments: { secret: 1 } });
  await page.waitForFunction(() => window.raised.length === 2);
  assert.equal(await page.evaluate(() => window.raised[1].body), "bot asks for pay⟨U+202E⟩");
  await page.evaluate(() => window.raised[1].onclick());
  await page.locator(`article[data-id="${request.id}"]`).waitFor();
});
