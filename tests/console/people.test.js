// People, agents, their devices and their invites.

import assert from "node:assert/strict";
import { test } from "node:test";

import { ApiClient } from "./harness/api-client.js";
import {
  acceptInvite,
  button,
  click,
  newProfile,
  setUp,
  signIn,
  tableRow,
  visit,
  waitForNoText,
  waitForText,
} from "./harness/browser.js";
import { TestNode } from "./harness/node.js";

const LOCKOUT = "After this, no owner can sign";

const nameField = (page) => page.getByRole("textbox", { name: /^Name Lower/ });

/** Makes an invite link in the dialog that is open. */
async function makeInviteLink(page) {
  await click(page, "Make invite link");
  const link = await page.getByRole("textbox", { name: "Link" }).inputValue();
  await click(page, "Done");
  return link;
}

/** Adds a device from the Account page of `inviter`, and returns the new device's tab. */
async function addDevice(t, inviter, name) {
  await visit(inviter, "account");
  await click(inviter, "Add a device…");
  const page = await newProfile(t);
  await page.goto(await makeInviteLink(inviter));
  await page.getByLabel("Name of this device").fill(name);
  await click(page, "Accept invite");
  await page.getByRole("heading", { name: "Inbox" }).waitFor();
  return page;
}

test("managing a person", async (t) => {
  const { admin, page } = await setUp(t);
  await admin.addPrincipal("approver1", ["approver"]);
  await visit(page, "people");
  const personCard = page.getByRole("region", { name: "approver1" });

  await t.test("an owner changes their roles and namespaces", async () => {
    await click(personCard, "Edit…");
    await page.getByLabel(/^Auditor/).check();
    await page.getByLabel(/^Namespaces/).fill("prod/*, staging");
    await click(page, "Sign and save");
    await waitForText(page, "approver1 is saved");
    await page.locator("dialog").waitFor({ state: "detached" });

    const { roles, namespaces } = await admin.get("/principals/approver1");
    assert.deepEqual(roles, ["approver", "auditor"]);
    assert.deepEqual(namespaces, ["prod/*", "staging"]);
  });

  await t.test("an owner revokes their credential", async () => {
    await personCard.getByText("1 credential").click();
    await click(personCard, "Revoke…");
    await click(page, "Revoke");
    await personCard.getByText("0 credentials").waitFor();
  });

  await t.test("an owner removes them", async () => {
    await click(personCard, "Remove…");
    await click(page, "Remove");
    await personCard.waitFor({ state: "detached" });

    const { principals } = await admin.get("/principals");
    assert.deepEqual(
      principals.map((principal) => principal.name),
      ["admin", "bot"],
    );
  });
});

test("a sole owner who loses their laptop", async (t) => {
  const node = await TestNode.start(t, "");
  const laptop = await signIn(t, /http\S+#invite=\w+/.exec(node.server.stdout)[0]);
  const deviceRow = (page, name) => page.getByRole("row", { name: new RegExp(`^${name}`) });

  await t.test("is warned before signing out of their only device", async () => {
    await visit(laptop, "account");
    await click(laptop, "Sign out…");
    await waitForText(laptop, LOCKOUT);
    await click(laptop, "Cancel");
  });

  await t.test("can rename a device", async () => {
    await click(laptop, "Rename…");
    await laptop.getByRole("textbox", { name: "Name" }).fill("Laptop");
    await click(laptop, "Sign and rename");
    await deviceRow(laptop, "Laptop").waitFor();
  });

  const phone = await addDevice(t, laptop, "Phone");
  const tablet = await addDevice(t, laptop, "Tablet");
  const unknown = await addDevice(t, laptop, "Unknown");

  await t.test("revokes it from their phone, and keeps only the devices that they know", async () => {
    await visit(phone, "account");
    await click(deviceRow(phone, "Laptop"), "Revoke…");
    assert.equal(await phone.getByLabel("Keep Phone").isChecked(), true);
    assert.equal(await phone.getByLabel("Keep Unknown").isChecked(), false);
    await phone.getByLabel("Keep Tablet").check();
    await click(phone, "Revoke");
    await waitForText(phone, "The credential is revoked");

    await waitForText(laptop, "The sign-in of admin has ended");
    await waitForText(unknown, "The sign-in of admin has ended");
    await visit(tablet, "account");
    for (const name of ["Phone", "Tablet"]) {
      await deviceRow(tablet, name).getByText("It outlived the device that invited it").waitFor();
    }
  });

  await t.test("finds the kept devices in the audit log", async () => {
    await visit(phone, "audit");
    await tableRow(phone, "which outlived its inviter").nth(1).waitFor();
  });
});

test("setting up a new node", async (t) => {
  const node = await TestNode.start(t);
  const { admin } = node;
  const page = await signIn(t, await admin.inviteLink("admin"));

  await t.test("the empty inbox says how to send the first request", async () => {
    await waitForText(page, "countersign exec -- echo approved");
    await page.getByRole("link", { name: "add an agent under People" }).click();
  });

  await t.test("a new agent is only an agent, and its line works", async () => {
    await click(page, "Add an agent…");
    await nameField(page).fill("Builder");
    await click(page, "Sign and add");
    const line = await page.getByRole("textbox", { name: "Line" }).inputValue();
    await click(page, "Done");

    const [, url, api_key] = /^export COUNTERSIGN_URL=(\S+) COUNTERSIGN_API_KEY=(\S+)$/.exec(line);
    const { principal, roles } = await new ApiClient(url, { api_key }).get("/me");
    assert.deepEqual({ principal, roles }, { principal: "builder", roles: ["agent"] });
  });

  await t.test("the form refuses a person who could do nothing", async () => {
    async function expectRefusal(message) {
      await click(page, "Sign and add");
      await page.getByRole("alert").getByText(message).waitFor();
    }
    await click(page, "Add someone…");
    await nameField(page).fill("   ");
    await expectRefusal("Give a name");
    await nameField(page).fill("person");
    await page.getByLabel(/^Approver/).uncheck();
    await expectRefusal("Choose at least one role");
    await page.getByLabel(/^Owner/).check();
    await page.getByLabel(/^Namespaces/).fill("");
    await expectRefusal("Give at least one namespace");
    await page.getByLabel(/^Namespaces/).fill("prod");
    await expectRefusal("An owner administers the whole tenant");
  });

  await t.test("an invite is listed, and stops working when it is withdrawn", async () => {
    await page.getByLabel(/^Namespaces/).fill("*");
    await click(page, "Sign and add");
    const link = await makeInviteLink(page);
    await click(tableRow(page, "person"), "Withdraw…");
    await click(page, "Withdraw");
    await waitForText(page, "No invite is open");

    const invited = await newProfile(t);
    await invited.goto(link);
    await waitForText(invited, "this invite is unknown, used, expired or revoked");
  });

  await t.test("a link to a request names the tenant, and an invite in another tab leads back to it", async () => {
    const request = await admin.submit({ action: "deploy" });
    const first = await newProfile(t);
    await first.goto(`${node.url}/w/default/console/approvals?approval=${request.id}`);
    await waitForText(first, "To the tenant default");

    const second = await first.context().newPage();
    await second.goto(await admin.inviteLink("person"));
    await waitForText(second, "You will be person in the tenant default");
    await click(second, "Accept invite");
    await second.locator(`article[data-id="${request.id}"]`).waitFor();
  });

  await t.test("a sign-in with a lifetime offers no longer one to its next device", async () => {
    const { url } = await admin.sendSigned("POST", "/principals/person/invites", { lifetime: 7200 });
    const limited = await signIn(t, url);
    await visit(limited, "account");
    await click(limited, "Add a device…");
    await waitForText(limited, "It ends with this browser's own sign-in at the latest");
    assert.deepEqual(await limited.locator("dialog option").allTextContents(), ["As long as this sign-in", "An hour"]);
  });
});

test("an invite that needs a second owner's approval says that it waits, and then works", async (t) => {
  const { admin, page } = await setUp(t);
  const secondOwner = await admin.addPrincipal("owner2", ["owner"]);
  await admin.sendSigned("PUT", "/principals/person", { roles: ["approver"] });
  await admin.setPolicy("[admin]\napprovals = 2");

  await visit(page, "people");
  await click(page.getByRole("region", { name: "person" }), "Invite…");
  await click(page, "Make invite link");
  const proposalLink = page.getByRole("link", { name: "Open the proposal in a new tab" });
  assert.equal(await proposalLink.getAttribute("target"), "_blank");
  const link = await page.getByRole("textbox", { name: "Link" }).inputValue();

  const invited = await newProfile(t);
  await invited.goto(link);
  await waitForText(invited, "this invite waits for approval");

  const [proposal] = (await admin.get("/approvals?status=pending")).requests;
  await secondOwner.vote(proposal, "approve");
  await waitForNoText(invited, "this invite waits for approval");
  await button(invited, "Accept invite").waitFor();
  await acceptInvite(invited, link);
});
