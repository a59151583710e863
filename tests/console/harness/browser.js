// Headless Chromium. A test fails if a page throws, breaks its content security policy or opens an alert.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { after } from "node:test";

import { chromium } from "playwright-core";

import { DEADLINE, Node, eventually } from "./node.js";

const chrome = await chromium.launch({
  executablePath: execFileSync("which", ["chromium"], { encoding: "utf8" }).trim(),
  args: ["--disable-gpu", "--disable-quic"],
});
after(() => chrome.close());

/** A tab in a browser profile of its own. */
export async function browser(t, options = {}) {
  const context = await chrome.newContext({ viewport: { width: 1280, height: 800 }, ...options });
  const faults = [];
  context.setDefaultTimeout(DEADLINE);
  context.on("weberror", (fault) => faults.push(fault.error().stack));
  context.on("dialog", (dialog) => faults.push(`a dialog: ${dialog.message()}`) && dialog.dismiss());
  context.on("console", (message) => /Content Security Policy|Trusted/.test(message.text()) && !options.framing && faults.push(message.text()));
  if (process.env.CONSOLE_FROM_DISK) {
    await context.route("**/console/assets/**", (route) => route.fulfill({ path: `src/console/${route.request().url().split("/assets/")[1]}` }));
  }
  t.after(async () => {
    await context.close();
    // A hook that throws keeps the later ones from running, and those end processes.
    if (faults.length > 0) process.exitCode = 1;
    for (const fault of faults) console.error(`A page in "${t.name}" went wrong: ${fault}`);
  });
  return context.newPage();
}

export const button = (page, name) => page.getByRole("button", { name, exact: true });
export const click = (page, name) => button(page, name).click();
export const sees = (page, text) => page.getByText(text).filter({ visible: true }).first().waitFor();
export const live = (page) => page.locator('.connection[data-state="Live"]').waitFor();

export async function accept(page, link) {
  await page.goto(link);
  await click(page, "Accept invite");
  await page.waitForURL((url) => url.hash === "");
  await live(page);
  return page;
}

export const signIn = async (t, link, options) => accept(await browser(t, options), link);

/** Opens a page of the console that `page` is in. */
export const visit = (page, address) => page.goto(new URL(address, page.url()).href);

export async function review(page, { id }) {
  await visit(page, `approvals?approval=${id}`);
  await page.locator(".decide").waitFor();
}

/** The ids of the requests that the list says are in it. */
export const listed = (page) => page.locator(".row:not(.gone)").evaluateAll((rows) => rows.map((row) => row.dataset.id));

export const lists = (page, requests) => eventually(async () => assert.deepEqual(await listed(page), requests.map(({ id }) => id)));

/** A node with an agent, and a browser that is signed in as its owner. */
export async function stage(t, options) {
  const node = await Node.start(t);
  const bot = await node.admin.principal("bot", ["agent"], { acts_as: ["*"] });
  return { node, admin: node.admin, bot, page: await signIn(t, await node.admin.invite("admin"), options) };
}
