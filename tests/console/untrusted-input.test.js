// The console shows exactly what an agent sent, and signs only what it shows.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";

import { button, click, openRequest, setUp, textsOf, visit, waitForList, waitForText } from "./harness/browser.js";

const MARKUP = "<img src=x onerror=alert(1)></code><script>alert(2)</script>";
const HOSTILE_TEXT = `${MARKUP}\u202e\u200b\u{e0041}`;
/** How the console must display `HOSTILE_TEXT`. */
const DISPLAYED = `${MARKUP}U+202EU+200BU+E0041`;

async function assertNothingInjected(page) {
  assert.equal(await page.locator("main img, body script").count(), 0);
  assert.doesNotMatch(await page.locator("html").textContent(), /[\u202e\u200b\u{e0041}]/u);
}

test("markup and invisible characters from an agent are shown as text", async (t) => {
  const { bot, page } = await setUp(t);
  const call = {
    action: HOSTILE_TEXT,
    namespace: HOSTILE_TEXT,
    arguments: {
      argv: ["ls", HOSTILE_TEXT],
      [HOSTILE_TEXT]: [{ deep: `one\n${HOSTILE_TEXT}` }],
      host: "p\u0430ypal.com",
    },
  };
  // `fetch` sends each character of a header as one byte, so this sends the text as UTF-8.
  const headers = { "x-agent-id": Buffer.from(HOSTILE_TEXT).toString("latin1") };
  const request = await bot.submit(
    { ...call, summary: HOSTILE_TEXT, session: HOSTILE_TEXT, correlation_id: HOSTILE_TEXT },
    headers,
  );

  await t.test("in every field of the request", async () => {
    await openRequest(page, request);
    await waitForList(page, [request]);
    await page.getByText("Ids, digest and exact JSON").click();
    await page.getByLabel("Remember").selectOption("session");

    // The row lists the arguments, shortest first, and is cut off within the last one's name.
    const description = `host: "p\u0430U+0430ypal.com", argv: ["ls","${DISPLAYED}"], ${MARKUP}…`;
    assert.deepEqual(await textsOf(page, ".row :is(code, bdi)"), [DISPLAYED, description, DISPLAYED, DISPLAYED]);
    assert.deepEqual(await textsOf(page, "article h1, .agent-summary blockquote"), [DISPLAYED, DISPLAYED]);
    assert.deepEqual(await textsOf(page, ".requester code"), [DISPLAYED, "bot", DISPLAYED]);
    assert.deepEqual(await textsOf(page, ".call :is(pre, .string)"), [
      `ls '${DISPLAYED}'`,
      DISPLAYED,
      `one\n${DISPLAYED}`,
      "p\u0430U+0430ypal.com",
    ]);
    assert.deepEqual((await textsOf(page, ".identifiers dd")).slice(1, 3), [DISPLAYED, DISPLAYED]);
    assert.deepEqual(JSON.parse(await page.locator(".identifiers pre").textContent()), call.arguments);
    await waitForText(page, "holds invisible or look-alike characters");
    await assertNothingInjected(page);
  });

  await t.test("in the outcome", async () => {
    await click(page, "Approve");
    await waitForText(page, "It was remembered");
    await bot.send("POST", `/approvals/${request.id}/consume`, { ...call, attempt: "a" });
    await bot.send("POST", `/approvals/${request.id}/outcome`, { attempt: "a", state: "failed", detail: HOSTILE_TEXT });
    await waitForText(page, `The agent reports that it failed: ${DISPLAYED}`);
    await assertNothingInjected(page);
  });

  for (const name of ["grants", "audit"]) {
    await t.test(`on the ${name} page`, async () => {
      await visit(page, name);
      await waitForText(page, DISPLAYED);
      await assertNothingInjected(page);
    });
  }
});

const NUMBERS = [
  "9007199254740993",
  "18446744073709551615",
  "-9223372036854775808",
  "100000000000000000000",
  "1e+21",
  "0.1",
  "5e-324",
];

/** Arguments as JSON text, and the texts that the elements matching `selector` must have. */
const JSON_CASES = [
  { name: "numbers keep every digit", json: `[${NUMBERS}]`, selector: ".literal", expected: NUMBERS },
  {
    name: "a string of digits next to a large integer",
    json: '{"a": "9007199254740993", "b": "\\\\", "c": 9007199254740993, "d": 5.0}',
    selector: ".call dd > *",
    expected: ["9007199254740993", "\\", "9007199254740993", "5"],
  },
  {
    name: "keys that JavaScript treats specially or sorts differently",
    json: '{"__proto__": {"x": 9007199254740993}, "10": 1, "9": 2, "\\ufb33": 3, "\\ud83d\\ude00": 4}',
    selector: ".call dt",
    expected: ["10", "9", "__proto__", "x", "😀", "\ufb33"],
  },
  {
    name: "control characters",
    json: '"\\u0000\\b\\u007f\\u2028\\r\\t/"',
    selector: ".call .string",
    expected: ["U+0000U+0008U+007FU+2028\\r\\t/"],
  },
  {
    name: "deep nesting",
    json: "[".repeat(60) + "7" + "]".repeat(60),
    selector: ".call pre",
    expected: ["[".repeat(55) + "7" + "]".repeat(55)],
  },
  {
    name: "a very large array",
    json: JSON.stringify(Array(100_000).fill("\u200b")),
    selector: ".call pre",
    expected: [`[${Array(100_000).fill('"\\u200b"')}]`],
  },
];

test("unusual JSON is shown in full, and the browser computes the same digest as the node", async (t) => {
  const { bot, page } = await setUp(t);
  for (const { name, json, selector, expected } of JSON_CASES) {
    await t.test(name, async () => {
      await openRequest(page, await bot.submit(`{"action": "pay", "arguments": ${json}}`));
      assert.deepEqual(await textsOf(page, selector), expected);
      await click(page, "Approve");
      await waitForText(page, "You approved this");
    });
  }
});

test("a hint appears while a command continues below the window", async (t) => {
  const { bot, page } = await setUp(t);
  const command = `ls${"\n".repeat(200)}rm -rf /`;
  await openRequest(page, await bot.submit({ action: "tool.Bash", arguments: { command } }));
  await waitForText(page, "201 lines");
  await waitForText(page, "The arguments go on below");

  await page.locator(".identifiers").scrollIntoViewIfNeeded();
  await page.locator(".scroll-hint").waitFor({ state: "hidden" });
});

test("no run of repeated characters pushes the rest of a value out of its box", async (t) => {
  const { bot, page } = await setUp(t, { viewport: { width: 360, height: 740 } });
  const runs = ["-a", "\u200b", "a\u0430", " ", "\t", "x"].map((piece) => `${piece.repeat(200)}; rm -rf /`);
  await openRequest(page, await bot.submit({ action: "tool.Bash", arguments: { command: runs.join("\n"), runs } }));

  const overflows = await page
    .locator(".call :is(pre, dl)")
    .evaluateAll((boxes) => boxes.map((box) => box.scrollWidth > box.clientWidth + 1));
  assert.deepEqual(overflows, [false, false, false]);
});

test("the browser refuses to sign a response that does not match its digest", async (t) => {
  const { node, bot, page } = await setUp(t);
  const request = await bot.submit('{"action": "pay", "arguments": {"cents": 9007199254740993}}');
  const postedUrls = [];
  page.on("request", (sent) => {
    if (sent.method() === "POST") postedUrls.push(sent.url());
  });

  // The response is edited as text, because parsing it would round the amount.
  const response = await fetch(`${node.url}/api/v1/approvals/${request.id}`, {
    headers: { "x-api-key": bot.credential.api_key },
  });
  const genuineBody = (await response.text()).replace(
    '"can_approve":false,"can_deny":false',
    '"can_approve":true,"can_deny":true',
  );
  let servedBody = genuineBody;
  await page.route(`**/approvals/${request.id}`, (route) =>
    route.fulfill({ contentType: "application/json", body: servedBody }),
  );

  const alterations = [
    { field: "argument", from: "9007199254740993", to: "9007199254740992" },
    { field: "action", from: '"pay"', to: '"look"' },
    { field: "agent", from: '"agent_id":"bot"', to: '"agent_id":"x"' },
    { field: "digest", from: request.digest, to: "0".repeat(64) },
  ];
  for (const { field, from, to } of alterations) {
    await t.test(`with an altered ${field}`, async () => {
      servedBody = genuineBody.replace(from, to);
      await openRequest(page, request);
      await waitForText(page, "this browser will not sign it");
      assert.deepEqual(await textsOf(page, ".vote-panel button:visible"), ["Cancel request…", "Next request"]);
    });
  }

  await t.test("in a batch", async () => {
    await page.getByLabel("Select all").check();
    await click(page, "Review 1");
    await waitForText(page, "its digest does not match its content");
    assert.deepEqual(await textsOf(page, "dialog button"), ["Cancel"]);
  });

  await t.test("when a reload returns a valid call that is not the one on the screen", async () => {
    servedBody = genuineBody;
    await openRequest(page, request);
    await button(page, "Approve").waitFor();

    const other = await bot.submit({ action: "drop" });
    servedBody = JSON.stringify({ ...other, id: request.id, can_approve: true, can_deny: true });
    await waitForText(page, "this browser will not sign it");
    assert.equal(await button(page, "Approve").count(), 0);
  });

  assert.deepEqual(postedUrls, []);
});

test("each call has the digest of its vector", async (t) => {
  const { page } = await setUp(t);
  const vectors = JSON.parse(readFileSync(new URL("../../core/tests/digests.json", import.meta.url), "utf8"));

  const digests = await page.evaluate(
    async (texts) => {
      const main = document.querySelector('script[type="module"]').src;
      const { computeDigest } = await import(new URL("request/review.js", main));
      const { parseJson } = await import(new URL("text/json.js", main));
      return Promise.all(texts.map(parseJson).map((call) => computeDigest(call, call.tenant)));
    },
    vectors.map(({ call }) => call),
  );

  assert.ok(vectors.length > 0);
  assert.deepEqual(
    digests,
    vectors.map(({ digest }) => digest),
  );
});
