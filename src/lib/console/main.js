// The console's entry point. A page load shows an invite, the sign-in page, or the console itself.
//
//   client/    API calls, signing, stored devices, and the resources that pages load
//   inbox/     the list of requests
//   request/   one request, and voting on it
//   pages/     every other page
//   text/      formatting, JSON, diffs, and the safe display of untrusted text
//   ui/        rendering, actions, shared components and routing
//   api.d.ts   the types of the node's API

import { deviceForThisPage, listDevices } from "./client/devices.js";
import { refreshPush } from "./client/push.js";
import { Session } from "./client/session.js";
import { consoleView } from "./layout.js";
import { findInviteCode, showInvite, showSignIn, showSsoResult, showStartupError } from "./pages/sign-in.js";
import { showView } from "./ui/dom.js";
import { consoleRoot, lastPathSegment } from "./ui/router.js";

async function start() {
  if (!isSecureContext) {
    throw new Error(
      "Browsers sign only over HTTPS, or on localhost. Give the node a certificate, or put it behind a proxy that has one.",
    );
  }

  const devices = await listDevices();
  if (lastPathSegment() === "sso") {
    await showSsoResult(devices);
    return;
  }

  const inviteCode = findInviteCode(location.hash);
  if (inviteCode) {
    showInvite(inviteCode, devices);
    return;
  }

  const device = deviceForThisPage(devices);
  if (!device) {
    showSignIn(devices);
    return;
  }

  // With the tenant in the URL, a reload or a copied link stays in the same tenant.
  history.replaceState(null, "", consoleRoot(device.tenant) + lastPathSegment() + location.search);

  const signedOut = new AbortController();
  signedOut.signal.onabort = () => showSignIn(devices, { rejected: device });
  const session = new Session(device, () => signedOut.abort());
  try {
    await session.loadIdentity();
    showView(consoleView(session, signedOut.signal));
    // If this fails, the Account page shows that push is off.
    refreshPush(session).catch(() => {});
  } catch (error) {
    // If the node rejected the credential, the sign-in page already says so.
    if (!signedOut.signal.aborted) throw error;
  }
}

// Pasting an invite link into an open tab changes only the fragment, which does not reload the page.
addEventListener("hashchange", () => {
  if (findInviteCode(location.hash)) location.reload();
});

start().catch(showStartupError);
