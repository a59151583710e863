// How the node serves the console's files, and how it protects the console from other origins.

import assert from "node:assert/strict";
import { readFileSync, readdirSync } from "node:fs";
import { createServer } from "node:http";
import { test } from "node:test";

import { click, newProfile, openRequest, setUp } from "./harness/browser.js";
import { TestNode } from "./harness/node.js";
import { listenOnLoopback } from "./harness/proxy.js";

/** Clicks Approve, and intercepts the signed vote so that it does not reach the node. */
async function captureVote(page, request) {
  await openRequest(page, request);
  const intercepted = new Promise((resolve) => {
    void page.route(`**/approvals/${request.id}`, (route) => {
      if (route.request().method() !== "POST") return route.continue();
      resolve(route.request());
    });
  });
  await click(page, "Approve");

  const vote = await intercepted;
  const customHeaders = Object.entries(vote.headers()).filter(([name]) => name.startsWith("x-"));
  return { url: vote.url(), headers: Object.fromEntries(customHeaders), body: vote.postData() };
}

test("a page on another origin", async (t) => {
  const { node, admin, bot, page } = await setUp(t, { allowPolicyViolations: true });
  const request = await bot.submit({ action: "pay" });
  // The other origin is given the most that it could learn: a valid signature and the credential's id.
  const vote = await captureVote(page, request);

  // Another port of the same host is the same site, so `SameSite` alone would not withhold the cookie.
  const framingServer = createServer((_request, response) => {
    response.setHeader("content-type", "text/html").end(`<iframe src="${node.url}/console/"></iframe>`);
  });
  const otherPage = await page.context().newPage();
  await otherPage.goto(`http://127.0.0.1:${await listenOnLoopback(t, framingServer)}/`);

  await t.test("cannot frame the console", () => {
    assert.match(otherPage.frames()[1].url(), /^chrome-error:/);
  });

  await t.test("cannot vote or cancel through the browser", async () => {
    const corsResult = await otherPage.evaluate(async ({ url, headers, body }) => {
      async function post(target, mode) {
        try {
          const response = await fetch(target, { method: "POST", mode, credentials: "include", headers, body });
          return response.type;
        } catch {
          return "blocked";
        }
      }
      const result = await post(url, "cors");
      await post(url, "no-cors");
      await post(`${url}/cancel`, "no-cors");
      return result;
    }, vote);

    assert.equal(corsResult, "blocked");
    assert.equal(await admin.statusOf(request), "pending");
  });

  await t.test("is refused by the node even if the cookie is sent", async () => {
    const [cookie] = await page.context().cookies();
    async function statusWith(extraHeaders) {
      const headers = { ...vote.headers, cookie: `${cookie.name}=${cookie.value}`, ...extraHeaders };
      const response = await fetch(vote.url, { method: "POST", body: vote.body, headers });
      return response.status;
    }

    assert.equal(await statusWith({}), 403);
    assert.equal(await statusWith({ "sec-fetch-site": "same-site" }), 403);
    assert.equal(await statusWith({ "sec-fetch-site": "cross-site" }), 403);
    assert.equal(await statusWith({ "sec-fetch-site": "same-origin", "x-countersign-console": "0".repeat(32) }), 401);
    const { status, votes } = await admin.reload(request);
    assert.equal(status, "pending");
    assert.deepEqual(votes, []);

    // The same vote succeeds from the console's own origin, so nothing else was wrong with it.
    assert.equal(await statusWith({ "sec-fetch-site": "same-origin" }), 200);
  });
});

test("the console's files", async (t) => {
  const node = await TestNode.start(t);

  await t.test("each source file is served unchanged, with the security policy and a working ETag", async () => {
    const names = readdirSync("src/lib/console", { recursive: true }).filter((name) =>
      /\.(js|css|svg|html)$/.test(name),
    );
    for (const name of names) {
      const response = await fetch(`${node.url}/w/any/console/assets/${name}`);
      assert.equal(await response.text(), readFileSync(`src/lib/console/${name}`, "utf8"), name);
      assert.match(response.headers.get("content-security-policy"), /^default-src 'none'; script-src 'self';/);

      const revalidated = await fetch(response.url, {
        headers: { "if-none-match": `W/${response.headers.get("etag")}` },
      });
      assert.equal(revalidated.status, 304);
    }
  });

  await t.test("other paths are not found", async () => {
    for (const path of ["/console/assets/%2e%2e%2fmain.rs", "/console/nothing", "/w//console/"]) {
      assert.equal((await fetch(node.url + path)).status, 404, path);
    }
  });

  await t.test("a device route refuses GET", async () => {
    assert.equal((await fetch(`${node.url}/console/device/renew`)).status, 405);
  });

  await t.test("the root and paths without a trailing slash lead to the sign-in page", async () => {
    const page = await newProfile(t);
    for (const path of ["/", "/console", "/w/any/console"]) {
      await page.goto(node.url + path);
      await page.getByRole("heading", { name: "Sign in" }).waitFor();
    }
  });
});
