import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";

import { BadReceipt, callDigest, canonicalJson, parseJson, ReceiptChecker, Unavailable } from "countersign";
import { FileStore } from "countersign/node";

import { setUp } from "./harness.js";

const ARGUMENTS = { id: 2n ** 53n + 1n };
const CONTEXT = { size: 2n ** 53n + 1n };

async function setUpChecker(t) {
  const setup = await setUp(t);
  const { node, url, client } = setup;
  const newChecker = (options, tenant = "default") =>
    new ReceiptChecker(tenant, { url, store: new FileStore(join(node.home, "used")), ...options });
  const newReceipt = () =>
    client.approved({ action: "lookup", arguments: ARGUMENTS, context: CONTEXT }, (_, { receipt }) => receipt);
  return { ...setup, newChecker, newReceipt };
}

test("each call has the digest of its vector", async () => {
  const vectors = JSON.parse(readFileSync(new URL("../../../core/tests/digests.json", import.meta.url), "utf8"));
  assert.ok(vectors.length > 0);
  for (const { name, call, canonical, digest } of vectors) {
    assert.equal(canonicalJson(parseJson(call)), canonical, name);
    assert.equal(await callDigest(parseJson(call)), digest, name);
  }
});

test("of the checkers that share a store, only one accepts a receipt", async (t) => {
  const { newChecker, newReceipt } = await setUpChecker(t);
  const receipt = await newReceipt();

  const results = await Promise.allSettled([1, 2, 3].map(() => newChecker().check(receipt, "lookup", ARGUMENTS)));

  const accepted = results.flatMap(({ value }) => (value ? [[value.agentId, value.context]] : []));
  assert.deepEqual(accepted, [["bot", CONTEXT]]);
  assert.equal(results.filter(({ reason }) => /has been used/.test(reason)).length, 2);
});

test("a receipt permits only its own call, and a refusal does not use it up", async (t) => {
  const { newChecker, newReceipt, owner } = await setUpChecker(t);
  const [checker, receipt] = [newChecker(), await newReceipt()];
  const [header, claims] = receipt.split(".");
  const unsigned = `${Buffer.from('{"alg":"none"}').toString("base64url")}.${claims}.`;
  const otherSignature = (await newReceipt()).split(".")[2];
  await owner.putTenant("other");

  for (const attempt of [
    () => checker.check(receipt, "delete", ARGUMENTS),
    () => checker.check(receipt, "lookup", { id: 2n ** 53n }),
    () => checker.check(receipt, "lookup", { id: new Date() }),
    () => checker.check(receipt, "lookup", ARGUMENTS, { namespace: "eu" }),
    () => checker.check(receipt, "lookup", ARGUMENTS, { mode: "simulate" }),
    () => checker.check(receipt, "lookup", ARGUMENTS, { context: {} }),
    () => checker.check(unsigned, "lookup", ARGUMENTS),
    () => checker.check(`${header}.${claims}.${otherSignature}`, "lookup", ARGUMENTS),
    () => checker.check(undefined, "lookup", ARGUMENTS),
    () => newChecker({}, "other").check(receipt, "lookup", ARGUMENTS),
  ]) {
    await assert.rejects(attempt, BadReceipt, String(attempt));
  }
  await checker.check(receipt, "lookup", ARGUMENTS, { context: CONTEXT });
});

test("a receipt that has expired is refused", async (t) => {
  const { newChecker, newReceipt } = await setUpChecker(t);
  const receipt = await newReceipt();

  t.mock.timers.enable({ apis: ["Date"], now: Date.now() + 301_000 });

  await assert.rejects(newChecker().check(receipt, "lookup", ARGUMENTS), { name: "BadReceipt", message: /exp/ });
});

test("a checker follows a rotation, unless its keys are pinned", async (t) => {
  const { newChecker, newReceipt, owner } = await setUpChecker(t);
  const [following, pinned] = [newChecker(), newChecker({ keys: await owner.get("/tenants/default/jwks.json") })];
  for (const checker of [following, pinned]) await checker.check(await newReceipt(), "lookup", ARGUMENTS);

  await owner.signed("POST", "/identity/rotate", {});

  await following.check(await newReceipt(), "lookup", ARGUMENTS);
  await assert.rejects(pinned.check(await newReceipt(), "lookup", ARGUMENTS), BadReceipt);
});

test("a checker that cannot fetch the keys does not blame the receipt", async (t) => {
  const { newChecker, newReceipt, node } = await setUpChecker(t);
  const receipt = await newReceipt();

  await node.kill();

  await assert.rejects(newChecker().check(receipt, "lookup", ARGUMENTS), Unavailable);
});

test("a file store forgets only the ids that are past their time", async (t) => {
  const { node } = await setUp(t);
  const store = new FileStore(join(node.home, "used"));
  const now = Date.now() / 1000;
  const takeBoth = async () => [await store.take("old", now - 2 * 86_400), await store.take("new", now + 60)];

  assert.deepEqual(await takeBoth(), [true, true]);
  assert.deepEqual(await takeBoth(), [true, false]);
});
