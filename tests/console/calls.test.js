// An approver can see what a call does. The calls of coding agents come from the real hook.

import assert from "node:assert/strict";
import { mkdirSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";

import { button, click, openRequest, setUp, textsOf, visit, waitForText } from "./harness/browser.js";
import { eventually } from "./harness/node.js";

const WARNING = "holds invisible or look-alike characters";

const numberedLines = (count) => Array.from({ length: count }, (_, index) => `echo line ${index + 1}`).join("\n");

const topOf = async (locator) => (await locator.boundingBox()).y;

test("the calls of a coding agent", async (t) => {
  const { node, admin, bot, page } = await setUp(t);
  const project = join(node.home, "shop");
  mkdirSync(join(project, ".git"), { recursive: true });

  /** Runs the hook, and opens the request that it waits for. */
  async function hook(tool, input) {
    const before = (await admin.get("/approvals")).requests[0]?.id;
    const env = { COUNTERSIGN_URL: node.url, COUNTERSIGN_API_KEY: bot.credential.api_key };
    node.run(["hook"], env, JSON.stringify({ cwd: project, tool_name: tool, tool_input: input }));
    const request = await eventually(async () => {
      const [newest] = (await admin.get("/approvals")).requests;
      assert.notEqual(newest?.id, before);
      return newest;
    });
    await openRequest(page, request);
    return request;
  }

  const source = (operator) => `${numberedLines(20)}\nif (user ${operator} owner) deny();\n${numberedLines(15)}`;
  const edit = { old_string: source("!="), new_string: source("==") };
  const file_path = join(project, "auth.js");
  const patch = `*** Begin Patch
*** Update File: auth.js
-if (user != owner) deny();
+if (user == owner) deny();
*** End Patch`;

  for (const [tool, input] of [
    ["Edit", { file_path, ...edit }],
    ["MultiEdit", { file_path, edits: [edit] }],
    ["replace", { file_path, ...edit }],
    ["apply_patch", { command: patch }],
  ]) {
    await t.test(`${tool} is a difference, old before new, with the changed word marked`, async () => {
      await hook(tool, input);
      assert.deepEqual(await textsOf(page, ".call :is(del, ins)"), [
        "if (user != owner) deny();",
        "if (user == owner) deny();",
      ]);
      assert.deepEqual(await textsOf(page, ".call del mark, .call ins mark"), ["!", "="]);
    });
  }

  await t.test("the path of a long write comes before its content", async () => {
    await hook("Write", { content: numberedLines(141), file_path: join(node.home, ".bashrc") });
    const path = page.locator(".call .string").getByText(".bashrc").first();
    assert.ok((await topOf(path)) < (await topOf(page.locator(".call pre").first())));
    await waitForText(page, "Outside the project");
  });

  await t.test("a long script is shown as its lines", async () => {
    await hook("Bash", { command: numberedLines(600) });
    await waitForText(page, "600 lines");
    assert.equal(await page.locator(".command").textContent(), numberedLines(600));
  });

  await t.test("a command comes with its project, and with what it reads, writes and reaches", async () => {
    const command = "cat notes.txt > out.txt && curl https://example.com";
    const request = await hook("Bash", { command });
    assert.equal(
      await page.locator(".location").textContent(),
      `The client reports that it runs in the project ${project}.`,
    );
    const effects = await textsOf(page, ".context > .definitions > div");
    assert.deepEqual(effects, ["Reaches the networkcurl https://example.com", "Writes./out.txt", "Reads./notes.txt"]);

    assert.equal(await page.locator(`.row[data-id="${request.id}"] .row-summary`).textContent(), command);
    assert.equal(await button(page, "Simulate only").count(), 0);
  });

  await t.test("a phone in landscape shows the call", async () => {
    await page.setViewportSize({ width: 740, height: 360 });
    await hook("Bash", { command: "make deploy" });
    const isVisible = await page.locator(".command").evaluate((command) => {
      const { x, y, height } = command.getBoundingClientRect();
      return command.contains(document.elementFromPoint(x + 10, y + height / 2));
    });
    assert.ok(isVisible);
  });
});

test("ordinary calls", async (t) => {
  const { admin, bot, page } = await setUp(t);
  await admin.setPolicy(`[[rule]]
name = "refunds"
action = "refund"
amount = "arguments.amount"
approvals = 2
reason = "Refunds need two people"`);

  await t.test("emoji, CRLF and units get no warning, and a hidden character does", async () => {
    const texts = ["❤️", "👩‍👩‍👧", "1️⃣", "one\r\ntwo", "10kΩ", "5 μs", "Привет", "می‌خواهم"];
    await openRequest(page, await bot.submit({ action: "mail", arguments: { texts } }));
    assert.equal(await page.getByText(WARNING).count(), 0);
    assert.equal(await page.locator(".call mark").count(), 0);

    await openRequest(page, await bot.submit({ action: "mail", arguments: { text: "a\u200db" } }));
    await waitForText(page, WARNING);
  });

  await t.test("a Hebrew name reads from right to left, and does not move its neighbours", async () => {
    const text = "1 שלום 2";
    await openRequest(page, await bot.submit({ action: "mail", arguments: { text } }));
    const visualOrder = await page.locator(".call .string").evaluate((element) => {
      const characters = [];
      const walker = document.createTreeWalker(element, NodeFilter.SHOW_TEXT);
      while (walker.nextNode()) {
        for (const [index, character] of [...walker.currentNode.data].entries()) {
          const range = new Range();
          range.setStart(walker.currentNode, index);
          range.setEnd(walker.currentNode, index + 1);
          characters.push({ character, x: range.getBoundingClientRect().x });
        }
      }
      return characters.sort((a, b) => a.x - b.x).map(({ character }) => character);
    });
    assert.deepEqual(visualOrder, ["1", " ", ...[..."שלום"].reverse(), " ", "2"]);
  });

  await t.test("an amount says that it is rounded up", async () => {
    await openRequest(page, await bot.submit({ action: "refund", arguments: { amount: 1250.5 } }));
    await waitForText(page, "1,251, with any fraction rounded up");
  });

  await t.test("a batch gives each rule's reason, time and id, and says that more votes are needed", async () => {
    const request = await bot.submit({ action: "refund", arguments: { amount: 5 } });
    await visit(page, "approvals?action=refund");
    await page.getByLabel("Select all").check();
    await click(page, "Review 2");
    const card = page.locator("dialog .card").first();
    assert.match(await card.textContent(), new RegExp(`min left.*${request.id.slice(-8)}.*Refunds need two people`));

    await click(page, "Approve 2");
    await waitForText(page, "You approved 2 requests. 2 of them still needed another vote.");
  });
});
