import assert from "node:assert/strict";
import { readFileSync, readdirSync } from "node:fs";
import { createServer } from "node:http";
import { test } from "node:test";

import { browser, button, click, lists, review, sees, stage, visit } from "./harness/browser.js";
import { Node } from "./harness/node.js";
import { listen } from "./harness/proxy.js";

const MARKUP = "<img src=x onerror=alert(1)></code><script>alert(2)</script>";
const TRICK = `${MARKUP}\u202e\u200b\u{e0041}`;
const SHOWN = `${MARKUP}U+202EU+200BU+E0041`;

async function isInert(page) {
  assert.equal(await page.locator("main img, body script").count(), 0);
  assert.doesNotMatch(await page.locator("html").textContent(), /[\u202e\u200b\u{e0041}]/u);
}

test("markup and invisible characters in every field of an agent's are shown, and do nothing", async (t) => {
  const { bot, page } = await stage(t);
  const call = { action: TRICK, namespace: TRICK, arguments: { argv: ["ls", TRICK], [TRICK]: [{ deep: `one\n${TRICK}` }], host: "p\u0430ypal.com" } };
  const agent = Buffer.from(TRICK).toString("latin1");
  const request = await bot.submit({ ...call, summary: TRICK, session: TRICK, correlation_id: TRICK }, { "x-agent-id": agent });
  await review(page, request);
  await lists(page, [request]);
  await page.getByText("Ids, digest and exact JSON").click();
  await page.getByLabel("Remember").selectOption("session");

  const texts = (selector) => page.locator(selector).allTextContents();
  assert.deepEqual(await texts(".row :is(code, bdi)"), Array(4).fill(SHOWN));
  assert.deepEqual(await texts("article h1, .says blockquote"), [SHOWN, SHOWN]);
  assert.deepEqual(await texts(".asker code"), [SHOWN, "bot", SHOWN]);
  assert.deepEqual(await texts(".call :is(pre, .string)"), [`ls '${SHOWN}'`, SHOWN, `one\n${SHOWN}`, "p\u0430U+0430ypal.com"]);
  assert.deepEqual((await texts(".particulars dd")).slice(1, 3), [SHOWN, SHOWN]);
  assert.deepEqual(JSON.parse(await page.locator(".particulars pre").textContent()), call.arguments);
  await sees(page, "holds invisible or look-alike characters");
  await isInert(page);

  await click(page, "Approve");
  await sees(page, "It is remembered");
  await bot.call("POST", `/approvals/${request.id}/consume`, { ...call, attempt: "a" });
  await bot.call("POST", `/approvals/${request.id}/outcome`, { attempt: "a", state: "failed", detail: TRICK });
  await sees(page, `The agent reports that it failed: ${SHOWN}`);
  await isInert(page);
  for (const name of ["grants", "audit"]) {
    await visit(page, name);
    await sees(page, SHOWN);
    await isInert(page);
  }
});

test("numbers keep every digit, and the browser's digest is the node's for any JSON", async (t) => {
  const { bot, page } = await stage(t);
  const numbers = ["9007199254740993", "18446744073709551615", "-9223372036854775808", "100000000000000000000", "1e+21", "0.1", "5e-324"];
  const cases = [
    [`[${numbers}]`, ".literal", numbers],
    ['{"a": "9007199254740993", "b": "\\\\", "c": 9007199254740993, "d": 5.0}', ".call dd > *", ["9007199254740993", "\\", "9007199254740993", "5"]],
    ['{"__proto__": {"x": 9007199254740993}, "10": 1, "9": 2, "\\ufb33": 3, "\\ud83d\\ude00": 4}', ".call dt", ["10", "9", "__proto__", "x", "😀", "\ufb33"]],
    ['"\\u0000\\b\\u007f\\u2028\\r\\t/"', ".call .string", ["U+0000U+0008U+007FU+2028\\r\\t/"]],
    ["[".repeat(60) + "7" + "]".repeat(60), ".call pre", ["[".repeat(55) + "7" + "]".repeat(55)]],
    [JSON.stringify(Array(100_000).fill("\u200b")), ".call pre", [`[${Array(100_000).fill('"\\u200b"')}]`]],
  ];
  for (const [json, selector, shown] of cases) {
    const request = await bot.submit(`{"action": "pay", "arguments": ${json}}`);
    await review(page, request);
    assert.deepEqual(await page.locator(selector).allTextContents(), shown);
    await click(page, "Approve");
    await sees(page, "You approved this");
  }
});

test("a command that goes on below the window says so", async (t) => {
  const { bot, page } = await stage(t);
  await review(page, await bot.submit({ action: "tool.Bash", arguments: { command: `ls${"\n".repeat(200)}rm -rf /` } }));
  await sees(page, "201 lines");
  await sees(page, "The arguments go on below");
  await page.locator(".particulars").scrollIntoViewIfNeeded();
  await page.locator(".more").waitFor({ state: "hidden" });
});

test("no run of characters pushes the rest of a value out of its box", async (t) => {
  const { bot, page } = await stage(t, { viewport: { width: 360, height: 740 } });
  const runs = ["-a", "\u200b", "a\u0430", " ", "\t", "x"].map((piece) => `${piece.repeat(200)}; rm -rf /`);
  await review(page, await bot.submit({ action: "tool.Bash", arguments: { command: runs.join("\n"), runs } }));
  const spilling = await page.locator(".call :is(pre, dl)").evaluateAll((boxes) => boxes.map((box) => box.scrollWidth > box.clientWidth + 1));
  assert.deepEqual(spilling, [false, false, false]);
});

test("the browser signs nothing whose digest is not that of what it shows", async (t) => {
  const { bot, page } = await stage(t);
  const request = await bot.submit('{"action": "pay", "arguments": {"cents": 9007199254740993}}');
  const writes = [];
  let swap;
  page.on("request", (call) => call.method() === "POST" && writes.push(call.url()));
  const whole = await (await fetch(`${bot.url}/api/v1/approvals/${request.id}`, { headers: { "x-api-key": bot.api_key } })).text();
  const votable = whole.replace('"can_approve":false,"can_deny":false', '"can_approve":true,"can_deny":true');
  await page.route(`**/approvals/${request.id}`, (route) => route.fulfill({ contentType: "application/json", body: votable.replace(...swap) }));

  for (swap of [["9007199254740993", "9007199254740992"], ['"pay"', '"look"'], ['"agent_id":"bot"', '"agent_id":"x"'], [request.digest, "0".repeat(64)]]) {
    await review(page, request);
    await sees(page, "this browser will not sign it");
    assert.deepEqual(await page.locator(".decide button:visible").allTextContents(), ["Cancel request…", "Next request"]);
  }
  await page.getByLabel("Select all").check();
  await click(page, "Review 1");
  await sees(page, "its digest does not match its content");
  assert.deepEqual(await page.locator("dialog button").allTextContents(), ["Cancel"]);

  // Nor can a later reply, sound in itself, put another call under what is on the screen.
  swap = ["", ""];
  await review(page, request);
  await button(page, "Approve").waitFor();
  const other = await bot.submit({ action: "drop" });
  swap = [/.*/s, JSON.stringify({ ...other, id: request.id, can_approve: true, can_deny: true })];
  await sees(page, "this browser will not sign it");
  assert.equal(await button(page, "Approve").count(), 0);
  assert.deepEqual(writes, []);
});

test("a page on another origin can neither vote nor frame the console", async (t) => {
  const { node, admin, bot, page } = await stage(t, { framing: true });
  const request = await bot.submit({ action: "pay" });
  // It is given all that it could hope to learn: a sound signature, and the credential's id.
  await review(page, request);
  const held = new Promise((resolve) => page.route(`**/approvals/${request.id}`, (route) => (route.request().method() === "POST" ? resolve(route.request()) : route.continue())));
  await click(page, "Approve");
  const vote = await held;
  const headers = Object.fromEntries(Object.entries(vote.headers()).filter(([name]) => name.startsWith("x-")));

  // Another port is the same site, so SameSite does not keep the cookie back.
  const elsewhere = await listen(t, createServer((_, response) => response.setHeader("content-type", "text/html").end(`<iframe src="${node.url}/console/"></iframe>`)));
  const stranger = await page.context().newPage();
  await stranger.goto(`http://127.0.0.1:${elsewhere.address().port}/`);
  const tries = await stranger.evaluate(async ([url, headers, body]) => {
    const attempt = (url, mode) => fetch(url, { method: "POST", mode, credentials: "include", headers, body }).then(({ type }) => type, () => "blocked");
    return [await attempt(url, "cors"), await attempt(url, "no-cors"), await attempt(`${url}/cancel`, "no-cors")];
  }, [vote.url(), headers, vote.postData()]);
  assert.equal(tries[0], "blocked");
  assert.match(stranger.frames()[1].url(), /^chrome-error:/);

  const [{ name, value }] = await page.context().cookies();
  const send = async (more) => (await fetch(vote.url(), { method: "POST", body: vote.postData(), headers: { ...headers, cookie: `${name}=${value}`, ...more } })).status;
  assert.deepEqual([await send({}), await send({ "sec-fetch-site": "same-site" }), await send({ "sec-fetch-site": "cross-site" })], [403, 403, 403]);
  assert.equal(await send({ "sec-fetch-site": "same-origin", "x-countersign-console": "0".repeat(32) }), 401);
  const { status, votes } = await admin.show(request);
  assert.deepEqual([status, votes], ["pending", []]);
  assert.equal(await send({ "sec-fetch-site": "same-origin" }), 200);
});

test("the binary serves each of the console's files as it is in the tree", async (t) => {
  const node = await Node.start(t);
  for (const name of readdirSync("src/console", { recursive: true }).filter((name) => /\.(js|css|svg|html)$/.test(name))) {
    const reply = await fetch(`${node.url}/w/any/console/assets/${name}`);
    assert.equal(await reply.text(), readFileSync(`src/console/${name}`, "utf8"), name);
    assert.match(reply.headers.get("content-security-policy"), /^default-src 'none'; script-src 'self';/);
    const again = await fetch(reply.url, { headers: { "if-none-match": `W/${reply.headers.get("etag")}` } });
    assert.equal(again.status, 304);
  }
  for (const path of ["/console/assets/%2e%2e%2fmain.rs", "/console/nothing", "/w//console/"]) assert.equal((await fetch(node.url + path)).status, 404, path);
  assert.equal((await fetch(`${node.url}/console/device/renew`)).status, 405);

  const page = await browser(t);
  for (const path of ["/", "/console", "/w/any/console"]) {
    await page.goto(node.url + path);
    await page.getByRole("heading", { name: "Sign in" }).waitFor();
  }
});
