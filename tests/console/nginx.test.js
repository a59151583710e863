// Three nodes behind the real nginx, with the config in `deploy/`.

import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { test } from "node:test";

import { click, signIn, visit, waitForText, waitUntilLive } from "./harness/browser.js";
import { TestNode, eventually, startCluster } from "./harness/node.js";
import { selfSignedCertificate } from "./harness/proxy.js";

/** Runs nginx in the home and on the port of `place`, which is a node that is never started. */
function startNginx(t, place, nodes) {
  selfSignedCertificate(place.home);
  const site = readFileSync("deploy/nginx.conf", "utf8")
    .replace(/10\.0\.0\.(\d):9077/g, (_, number) => `127.0.0.1:${nodes[number - 1].port}`)
    .replace("listen 443", `listen 127.0.0.1:${place.port}`)
    .replace("/etc/ssl/example.com/fullchain.pem", "cert.pem")
    .replace("/etc/ssl/example.com/privkey.pem", "key.pem")
    .replace("/var/log/nginx/", "");
  const folders = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map((kind) => `${kind}_temp_path .;`).join(" ");
  const config = `daemon off; master_process off; pid nginx.pid; events {} http { access_log off; ${folders}\n${site} }`;
  place.writeFile("nginx.conf", config);

  const program = execFileSync("tests/find-program", ["nginx", "nginx"], { encoding: "utf8" }).trim();
  const nginx = spawn(program, ["-p", place.home, "-c", "nginx.conf", "-e", "stderr"], { stdio: "inherit" });
  t.after(async () => {
    if (nginx.kill("SIGKILL")) await once(nginx, "close");
  });
}

test("behind nginx, under a path prefix", async (t) => {
  const place = await TestNode.create(t);
  const url = `https://127.0.0.1:${place.port}/approvals`;
  const config = `public_url = "${url}"\nbehind_proxy = true`;
  const nodes = await startCluster(t, { size: 3, shards: 1, replicas: 3, config });
  startNginx(t, place, nodes);
  await eventually(() => readFileSync(`${place.home}/nginx.pid`));

  const owner = await nodes[0].admin.addTenant("a+b@example.com");
  const bot = await owner.addPrincipal("bot", ["agent"]);
  await owner.addPrincipal("ann+ops@example.com", ["owner"]);
  const page = await signIn(t, await owner.inviteLink("ann+ops@example.com"), { ignoreHTTPSErrors: true });
  const get = (path) => page.context().request.get(url + path);

  await t.test("the stream is not buffered, and a person with an email name can vote", async () => {
    await waitUntilLive(page);
    const request = await bot.submit({ action: "deploy" });
    await page.locator(".row a").click();
    await click(page, "Approve");
    await waitForText(page, "You approved this");
    assert.equal(await bot.statusOf(request), "approved");
  });

  await t.test("a signed call whose path has that name is accepted", async () => {
    await visit(page, "account");
    const issued = page.waitForResponse((response) => response.url().endsWith("/ann+ops@example.com/invites"));
    await click(page, "Add a device…");
    await click(page, "Make invite link");
    assert.equal((await issued).status(), 201);
  });

  await t.test("nginx and the node log the id that the response has", async () => {
    const id = (await get("/healthz")).headers()["x-request-id"];
    await eventually(() => assert.ok(readFileSync(`${place.home}/countersign.log`, "utf8").includes(id)));
    await eventually(() => assert.ok(nodes.some((node) => node.server.stderr.includes(id))));
  });

  await t.test("the metrics are not published", async () => {
    assert.equal((await get("/metrics")).status(), 404);
  });

  await t.test("nginx goes to another node when one is lost", async () => {
    await nodes[0].kill();
    for (let count = 0; count < nodes.length; count++) assert.equal((await get("/healthz")).status(), 200);
  });
});
