import assert from "node:assert/strict";
import { createServer } from "node:http";
import { once } from "node:events";
import { mock, test } from "node:test";

import { AlreadyUsed, Changed, Client, Closed, gated, NotJson, Pending, SimulateOnly, Unavailable } from "countersign";
import { savedProfile } from "countersign/node";

import { TestNode } from "../../../tests/console/harness/node.js";
import { losingFirstResponse, setUp } from "./harness.js";

const RESUMABLE = { key: ({ charge }) => charge, wait: 0 };

test("a function runs after its approval, on the arguments that were reviewed", async (t) => {
  const { client, decide, requests } = await setUp(t);
  const args = { id: 2n ** 64n - 1n, to: ["ann"] };
  const onPending = () => {
    args.to.push("mallory");
    return decide("approve");
  };

  const result = await gated(client, "pay", (reviewed) => reviewed, { onPending })(args);

  assert.deepEqual(result, { id: 2n ** 64n - 1n, to: ["ann"] });
  const [request] = await requests();
  assert.deepEqual([request.arguments, request.outcome], [result, { state: "succeeded" }]);
});

test("a denial or a simulation does not run the function", async (t) => {
  const { client, decide } = await setUp(t);
  const run = mock.fn();
  const payAfter = (...vote) => gated(client, "pay", run, { onPending: () => decide(...vote) })({});

  await assert.rejects(payAfter("deny", { reason: "Too much" }), {
    name: "Closed",
    message: /denied by admin: Too much/,
  });
  await assert.rejects(payAfter("approve_simulate"), SimulateOnly);

  assert.equal(run.mock.callCount(), 0);
});

test("calls with the same key share a request and run once", async (t) => {
  const { agentOptions, decide, requests } = await setUp(t);
  const run = mock.fn();
  const refund = (amount) => gated(new Client(agentOptions), "refund", run, RESUMABLE)({ charge: "ch_1", amount });

  await assert.rejects(refund(1), Pending);
  await assert.rejects(refund(2), Changed);
  await decide("approve");
  const results = await Promise.allSettled([refund(1), refund(1), refund(1)]);

  assert.equal(results.filter(({ reason }) => reason instanceof AlreadyUsed).length, 2);
  assert.equal(run.mock.callCount(), 1);
  assert.equal((await requests()).length, 1);
});

test("a key is refused if it is missing, and is separate for each namespace", async (t) => {
  const { client } = await setUp(t);
  const lookup = (namespace, charge) =>
    gated(client, "lookup", () => namespace, { ...RESUMABLE, namespace })({ charge });

  for (const charge of [undefined, ""]) await assert.rejects(lookup("eu", charge), TypeError);
  assert.deepEqual([await lookup("eu", "ch_1"), await lookup("us", "ch_1")], ["eu", "us"]);
});

test("a call without a key cancels its request when it stops waiting", async (t) => {
  const { client, requests } = await setUp(t);
  const stop = new AbortController();

  await assert.rejects(gated(client, "pay", assert.fail, { wait: 0 })({}), Closed);
  const aborted = gated(client, "pay", assert.fail, { signal: stop.signal, onPending: () => stop.abort() })({});
  await assert.rejects(aborted, { name: "AbortError" });

  assert.deepEqual(
    (await requests()).map(({ status }) => status),
    ["cancelled", "cancelled"],
  );
});

test("a failure is reported with the error's type, and without its message", async (t) => {
  const { client, requests } = await setUp(t);

  await assert.rejects(gated(client, "lookup", () => Promise.reject(new RangeError("a secret")))({}), RangeError);

  assert.deepEqual((await requests())[0].outcome, { state: "failed", detail: "RangeError" });
});

test("a value that JSON would change is refused before it is sent", async (t) => {
  const { client, requests } = await setUp(t);
  const cycle = {};
  cycle.self = cycle;

  for (const value of [
    new Date(),
    new Map(),
    NaN,
    2 ** 53 + 2,
    2n ** 64n + 1n,
    "\ud800",
    [undefined],
    () => 1,
    cycle,
  ]) {
    await assert.rejects(gated(client, "lookup", assert.fail)({ value }), NotJson);
  }
  assert.deepEqual(await requests(), []);
});

test("a call whose receipt is lost on the way still runs, once", async (t) => {
  const { agentOptions, requests } = await setUp(t);
  const run = mock.fn();

  await gated(new Client({ ...agentOptions, fetch: losingFirstResponse() }), "lookup", run)({});

  assert.deepEqual([run.mock.callCount(), (await requests()).length], [1, 1]);
});

test("a waiting call outlasts a crash of the node", async (t) => {
  const { node, client, decide } = await setUp(t);
  let recovered;
  const onPending = async () => {
    await node.kill();
    recovered = node.serve().then(() => decide("approve"));
  };

  assert.equal(await gated(client, "pay", () => "paid", { onPending })({}), "paid");
  await recovered;
});

test("only a node's receipt releases a call", async (t) => {
  const { agentOptions } = await setUp(t);
  const responses = [
    [200, { "content-type": "text/html" }, "<h1>Sign in</h1>"],
    [200, { "content-type": "application/json" }, '{"id": "1", "status": "consumed"}'],
    [307, { location: `${agentOptions.url}/api/v1/approvals` }, ""],
  ];
  for (const [status, headers, body] of responses) {
    const impostor = createServer((_, response) => response.writeHead(status, headers).end(body));
    await once(impostor.listen(0, "127.0.0.1"), "listening");
    t.after(() => impostor.close().closeAllConnections());
    const client = new Client({ ...agentOptions, url: `http://127.0.0.1:${impostor.address().port}`, patience: 0 });

    await assert.rejects(gated(client, "lookup", assert.fail)({}), Unavailable);
  }
});

test("a client fails over to the next node", async (t) => {
  const { agentOptions, url } = await setUp(t);
  const stopped = await TestNode.create(t);

  const client = new Client({ ...agentOptions, url: `${stopped.url},${url}`, patience: 0 });

  assert.equal(await gated(client, "lookup", () => "found")({}), "found");
});

test("a laptop's client can use the profile that its node saved", async (t) => {
  const node = await TestNode.start(t, "");
  process.env.XDG_CONFIG_HOME = `${node.home}/.config`;

  const request = await new Client(await savedProfile()).ask({ action: "pay" }, "key");

  assert.deepEqual([request.status, request.agent_id], ["pending", "agent"]);
});
