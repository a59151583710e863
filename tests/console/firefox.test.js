// Signing in and voting in Firefox, which has its own WebCrypto, IndexedDB and Web Locks.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { test } from "node:test";

import puppeteer from "puppeteer-core";

import { TIMEOUT_MS, TestNode, eventually } from "./harness/node.js";

test("Firefox signs in, stays signed in after a reload, and votes", async (t) => {
  const { admin } = await TestNode.start(t);
  const bot = await admin.addPrincipal("bot", ["agent"]);

  // Playwright drives only its own build of Firefox.
  const executablePath = execFileSync("which", ["firefox-esr"], { encoding: "utf8" }).trim();
  const browser = await puppeteer.launch({ browser: "firefox", executablePath, timeout: TIMEOUT_MS });
  t.after(() => browser.close());
  const page = await browser.newPage();
  page.setDefaultTimeout(TIMEOUT_MS);
  const errors = [];
  page.on("pageerror", (error) => errors.push(error));

  const waitForText = (text) =>
    eventually(async () => assert.match(await page.evaluate(() => document.body.innerText), text));
  async function click(selector) {
    await page.waitForSelector(`${selector}:not(.click-guard *)`);
    await page.click(selector);
  }

  await page.goto(await admin.inviteLink("admin"));
  await click("button.primary");
  await waitForText(/Nothing is waiting/);
  await page.reload();
  await waitForText(/Live/);

  const request = await bot.submit('{"action": "pay", "arguments": {"cents": 9007199254740993, "to": "❤️"}}');
  await click(".row a");
  await waitForText(/9007199254740993/);
  await click(".vote-panel button.primary");
  await waitForText(/You approved this/);

  const { status, votes } = await admin.reload(request);
  assert.equal(status, "approved");
  assert.match(votes[0].evidence.signature, /^ed25519=/);
  assert.deepEqual(errors, []);
});
