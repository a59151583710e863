// Single sign-on against a real provider.

import assert from "node:assert/strict";
import { createHash, generateKeyPairSync } from "node:crypto";
import { test } from "node:test";

import { generateKeyPair } from "jose";

import { ApiClient } from "./harness/api-client.js";
import { click, newProfile, openRequest, signIn, visit, waitForText, waitUntilLive } from "./harness/browser.js";
import { ADMIN_CONFIG, ALLOW_LOOPBACK, TestNode, eventually, startCluster } from "./harness/node.js";
import { CLIENT_ID, CLIENT_SECRET, startProvider } from "./harness/provider.js";

const MAPPINGS = [
  { group: "owners", roles: ["owner"] },
  { group: "finance", roles: ["approver"], groups: ["finance"] },
];

const person = (name, ...groups) => ({ email: `${name}@example.com`, email_verified: true, groups });

const settingsFor = ({ issuer }) => ({
  issuer,
  client_id: CLIENT_ID,
  client_secret: CLIENT_SECRET,
  mappings: MAPPINGS,
});

async function setUpSso(t, accounts) {
  const node = await TestNode.start(t, ADMIN_CONFIG + ALLOW_LOOPBACK);
  const provider = await startProvider(t, [`${node.url}/w/default/console/sso`], accounts);
  const settings = await node.admin.sendSigned("PUT", "/sso", settingsFor(provider));
  return { node, admin: node.admin, provider, settings };
}

const startSignIn = (page) => page.getByRole("button", { name: "Sign in with 127.0.0.1" }).click();

/** Opens `url` in a new profile, and logs in at the provider. */
async function logIn(t, url, account) {
  const page = await newProfile(t);
  await page.goto(url);
  await startSignIn(page);
  await page.getByLabel("Account").fill(account);
  await click(page, "Log in");
  return page;
}

/** Runs the command line as `admin`, and returns what it printed. */
async function runAsAdmin(node, args, input) {
  const { api_key, secret } = node.admin.credential;
  const env = { COUNTERSIGN_URL: node.url, COUNTERSIGN_API_KEY: api_key, COUNTERSIGN_SECRET: secret };
  const run = node.run(args, env, input);
  assert.equal(await run.exitCode, 0, run.stdout + run.stderr);
  return run.stdout + run.stderr;
}

test("people sign in with their provider", async (t) => {
  const accounts = {
    ann: person("ann", "owners"),
    bob: person("bob", "owners"),
    cat: person("cat", "finance"),
    dan: person("dan"),
  };
  const { node, admin, settings } = await setUpSso(t, accounts);
  const bot = await admin.addPrincipal("bot", ["agent"]);
  await admin.addPrincipal("owner2", ["owner"]);
  await admin.setPolicy('[default]\nincluding = "group:finance"\n[admin]\napprovals = 2\nsso = true');
  const consoleUrl = `${node.url}/console/`;
  let ann;

  await t.test("setting the provider lists the voters who are not linked", () => {
    assert.deepEqual(settings.unlinked_voters, ["admin"]);
  });

  await t.test("two of them meet a quorum under [admin]", async () => {
    ann = await logIn(t, consoleUrl, "ann");
    await waitUntilLive(ann);
    await visit(ann, "people");
    await click(ann, "Add someone…");
    await ann
      .getByRole("dialog")
      .getByLabel(/^Name\s*Lower/)
      .fill("eve");
    await click(ann, "Sign and add");
    await waitForText(ann, "Your change was proposed");

    const [proposal] = (await admin.get("/approvals?status=pending")).requests;
    const bob = await logIn(t, `${node.url}/w/default/console/approvals?approval=${proposal.id}`, "bob");
    await click(bob, "Approve");
    await eventually(async () => assert.deepEqual((await admin.get("/principals/eve")).roles, ["approver"]));
    const { votes } = await admin.reload(proposal);
    assert.deepEqual(
      votes.map((vote) => vote.by),
      ["sso:ann@example.com", "sso:bob@example.com"],
    );
  });

  await t.test("a member of a mapped group fills its place, and loses it with the group", async () => {
    const request = await bot.submit({ action: "pay" });
    const cat = await logIn(t, consoleUrl, "cat");
    await waitUntilLive(cat);
    await openRequest(cat, request);
    await waitForText(cat, "including a member of finance");
    await click(cat, "Approve");
    await eventually(async () => assert.equal(await admin.statusOf(request), "approved"));

    accounts.cat.groups = [];
    await waitForText(await logIn(t, consoleUrl, "cat"), "is mapped to a role");
    await eventually(async () => assert.equal(await admin.statusOf(request), "pending"));
  });

  await t.test("a refusal says why, and offers to sign in again", async () => {
    await waitForText(await logIn(t, consoleUrl, "dan"), "is mapped to a role");
    const stranger = await logIn(t, consoleUrl, "stranger");
    await waitForText(stranger, "access_denied");
    await stranger.getByRole("button", { name: "Sign in with 127.0.0.1" }).waitFor();
  });

  await t.test("a response that this tab did not ask for signs nobody in", async () => {
    const page = await newProfile(t);
    await page.goto(`${node.url}/w/default/console/sso?code=theirs&state=theirs`);
    await waitForText(page, "was not started in this tab");
  });

  await t.test("signing in again after signing out is the same person", async () => {
    await visit(ann, "account");
    await click(ann, "Sign out…");
    await click(ann, "Sign out");
    await startSignIn(ann);
    await waitUntilLive(ann);
    assert.equal((await admin.credentialsOf("sso:ann@example.com")).length, 2);
  });

  await t.test("the log verifies, names the issuer and subjects, and lacks the secret", async () => {
    const log = await runAsAdmin(node, ["audit", "export"]);
    assert.match(log, new RegExp(`"issuer":"${settings.issuer}"[^\\n]*"subject":"ann"`));
    assert.ok(!(log + node.server.stderr).includes("100%"));

    node.writeFile("log.jsonl", log);
    const { public_key } = await admin.get("/identity");
    await runAsAdmin(node, ["audit", "verify", "log.jsonl", `--public-key=${public_key}`]);
  });
});

test("an owner links a subject to someone who already votes", async (t) => {
  const { node, admin } = await setUpSso(t, { 248: person("cat", "finance") });
  await admin.addPrincipal("cat@example.com", ["approver"]);
  await waitForText(await logIn(t, `${node.url}/console/`, "248"), 'link it to the subject "248"');

  const owner = await signIn(t, await admin.inviteLink("admin"));
  await visit(owner, "people");
  await waitForText(owner, "until linked: admin, cat@example.com");
  await owner.getByRole("region", { name: "cat@example.com" }).getByRole("button", { name: "Link…" }).click();
  await owner.getByLabel("Subject").fill("248");
  await click(owner, "Sign and link");
  await waitForText(owner, "cat@example.com is linked");

  await waitForText(await logIn(t, `${node.url}/console/`, "248"), "cat@example.com");
  assert.deepEqual((await admin.get("/principals/cat@example.com")).groups, ["finance"]);
  assert.match(await runAsAdmin(node, ["sso", "unlink", "cat@example.com"]), /is unlinked/);
});

test("an operator's own UI enrols a key with an ID token, through any node", async (t) => {
  const nodes = await startCluster(t, { size: 2, shards: 2, replicas: 1, config: ALLOW_LOOPBACK });
  const owner = await nodes[0].admin.addTenant("acme", { shard: 1 });
  const provider = await startProvider(t, ["https://app.example/"], {});
  await eventually(() => owner.sendSigned("PUT", "/sso", settingsFor(provider)));

  const newKey = () => generateKeyPairSync("ed25519").publicKey.export({ format: "jwk" }).x;
  const nonceFor = (tenant, key) =>
    createHash("sha256").update(`countersign sso v1\n${tenant}\n${key}`).digest("base64url");
  const key = newKey();
  const claims = { sub: "cat", nonce: nonceFor("acme", key), groups: ["finance"], email: "cfo@example.com" };
  const enrol = (id_token, public_key = key, node = nodes[0]) =>
    new ApiClient(node.url, { api_key: "" }).send("POST", "/tenants/acme/sso/enrol", { id_token, public_key });

  const unsigned = ['{"alg":"none"}', JSON.stringify(claims), ""].map((part) =>
    Buffer.from(part).toString("base64url"),
  );
  const otherKey = (await generateKeyPair("RS256")).privateKey;
  const refused = [
    ["another audience", await provider.signToken({ ...claims, aud: "other" }), /is not for the client/],
    ["another issuer", await provider.signToken({ ...claims, iss: "https://other.example" }), /is not from the issuer/],
    ["another key's nonce", await provider.signToken({ ...claims, nonce: nonceFor("acme", newKey()) }), /nonce/],
    ["another tenant's nonce", await provider.signToken({ ...claims, nonce: nonceFor("default", key) }), /nonce/],
    ["a past expiry", await provider.signToken({ ...claims, exp: 1 }), /has expired/],
    ["another signing key", await provider.signToken(claims, otherKey), /is not signed by a key/],
    [
      "the client's secret as its key",
      await provider.signToken(claims, Buffer.from(CLIENT_SECRET), { alg: "HS256" }),
      /public-key/,
    ],
    ["no signature", unsigned.join("."), /is not a signed JWT/],
  ];
  for (const [flaw, token, message] of refused) {
    await t.test(`a token with ${flaw} is refused`, () =>
      assert.rejects(enrol(token), new RegExp(`401.*${message.source}`)),
    );
  }

  await t.test("a good token works once, and an unverified address names nobody", async () => {
    for (const [index, node] of nodes.entries()) {
      const token = await provider.signToken({ ...claims, jti: String(index) });
      const credential = await enrol(token, key, node);
      assert.match(credential.principal, /^sso:[0-9a-f]{32}$/);
      assert.deepEqual((await new ApiClient(node.url, credential).get("/me")).groups, ["finance"]);
      await assert.rejects(enrol(token, key, nodes[1 - index]), /401.*has been used/);
    }
  });
});

test("the command line sets a provider, and says when the address guard keeps the node from it", async (t) => {
  const node = await TestNode.start(t);
  const { issuer } = await startProvider(t, ["https://app.example/"], {});
  const file = `issuer = "${issuer}"\nclient_id = "gate"\n\n[[mappings]]\ngroup = "staff"\nroles = ["approver"]\n`;

  const output = await runAsAdmin(node, ["sso", "set", "-"], file);

  assert.match(output, /Redirect URI +http:.*\/w\/default\/console\/sso/);
  assert.match(output, /not linked: admin/);
  assert.match(output, /nobody can sign in yet.*address_refused/);
});
