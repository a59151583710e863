// Drives headless Chromium. The run fails if any page throws, violates its content security policy or opens
// a native dialog.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { after } from "node:test";

import { chromium } from "playwright-core";

import { TIMEOUT_MS, TestNode, eventually } from "./node.js";

const browser = await chromium.launch({
  executablePath: execFileSync("which", ["chromium"], { encoding: "utf8" }).trim(),
  args: ["--disable-gpu", "--disable-quic"],
});
after(() => browser.close());

/**
 * Opens a tab in a new browser profile, which closes with the test `t`. Options other than
 * `allowPolicyViolations` go to Playwright's `newContext`.
 */
export async function newProfile(t, { allowPolicyViolations = false, ...contextOptions } = {}) {
  const context = await browser.newContext({ viewport: { width: 1280, height: 800 }, ...contextOptions });
  context.setDefaultTimeout(TIMEOUT_MS);

  const faults = [];
  context.on("weberror", (fault) => faults.push(fault.error().stack));
  context.on("dialog", (dialog) => {
    faults.push(`a dialog: ${dialog.message()}`);
    return dialog.dismiss();
  });
  context.on("console", (message) => {
    const isViolation = /Content Security Policy|Trusted/.test(message.text());
    if (isViolation && !allowPolicyViolations) faults.push(message.text());
  });

  if (process.env.CONSOLE_FROM_DISK) {
    await context.route("**/console/assets/**/*.{js,css}", (route) => {
      const name = route.request().url().split("/assets/")[1];
      return route.fulfill({ path: `src/lib/console/${name}` });
    });
  }

  t.after(async () => {
    await context.close();
    // Throwing here would skip the later hooks, which stop the test's processes.
    if (faults.length > 0) process.exitCode = 1;
    for (const fault of faults) console.error(`A page in "${t.name}" went wrong: ${fault}`);
  });
  return context.newPage();
}

export const button = (page, name) => page.getByRole("button", { name, exact: true });

export const click = (page, name) => button(page, name).click();

export const textsOf = (page, selector) => page.locator(selector).allTextContents();

export const waitForText = (page, text) => page.getByText(text).filter({ visible: true }).first().waitFor();

export const waitUntilLive = (page) => page.locator('.connection[data-state="Live"]').waitFor();

/** Waits until the inbox lists exactly `requests`, in order. Stale rows do not count. */
export function waitForList(page, requests) {
  const expectedIds = requests.map((request) => request.id);
  return eventually(async () => {
    const ids = await page.locator(".row:not([data-stale])").evaluateAll((rows) => rows.map((row) => row.dataset.id));
    assert.deepEqual(ids, expectedIds);
  });
}

/** Waits until no visible element has `text`. */
export const waitForNoText = (page, text) =>
  page.getByText(text).filter({ visible: true }).first().waitFor({ state: "detached" });

/** The row of a table that has `text`. */
export const tableRow = (page, text) => page.getByRole("row").filter({ hasText: text });

export async function acceptInvite(page, link) {
  await page.goto(link);
  await click(page, "Accept invite");
  await page.waitForURL((url) => url.hash === "");
  await waitUntilLive(page);
}

/** Accepts an invite in a new browser profile, and returns its tab. */
export async function signIn(t, link, options) {
  const page = await newProfile(t, options);
  await acceptInvite(page, link);
  return page;
}

/** Loads another page of the console that `page` is showing. */
export const visit = (page, relativeUrl) => page.goto(new URL(relativeUrl, page.url()).href);

export async function openRequest(page, request) {
  await visit(page, `approvals?approval=${request.id}`);
  await page.locator(".vote-panel").waitFor();
}

/** Starts a node that has the agent `bot`, and a browser that is signed in as the node's owner, `admin`. */
export async function setUp(t, options) {
  const node = await TestNode.start(t);
  const { admin } = node;
  const bot = await admin.addPrincipal("bot", ["agent"], { acts_as: ["*"] });
  const page = await signIn(t, await admin.inviteLink("admin"), options);
  return { node, admin, bot, page };
}

/** Passes the route of the next API call with `method`, whose URL matches `pattern`, to `handle`. */
async function interceptOnce(page, method, pattern, handle) {
  let isUsed = false;
  await page.route(pattern, (route) => {
    if (isUsed || route.request().method() !== method) return route.fallback();
    isUsed = true;
    return handle(route);
  });
}

/** Keeps the next matching API call from reaching the node until the returned function is called. */
export async function holdCall(page, method, pattern) {
  let release;
  const released = new Promise((resolve) => (release = resolve));
  await interceptOnce(page, method, pattern, (route) => released.then(() => route.continue()));
  return release;
}

/** Lets the next matching API call take effect, and then drops its response. */
export function loseResponse(page, method, pattern) {
  return interceptOnce(page, method, pattern, async (route) => {
    await route.fetch({ headers: { ...(await route.request().allHeaders()), "sec-fetch-site": "same-origin" } });
    await route.abort();
  });
}
