// Decides what a page load shows: an invite, the way to sign in, or the console.

import { NAMED_TENANT } from "./node/http.js";
import { devices } from "./node/keyring.js";
import { Session } from "./node/session.js";
import { failure, invitation, inviteIn, signedOut } from "./pages/entrance.js";
import { shell } from "./shell.js";
import { homeOf } from "./ui/router.js";

async function start() {
  if (!isSecureContext) {
    throw new Error("Browsers sign only over HTTPS, or on localhost. Give the node a certificate, or put it behind a proxy that has one.");
  }
  const [kept, code] = [await devices(), inviteIn(location.hash)];
  if (code) return invitation(code, kept);
  const device = kept.find(({ tenant }) => tenant === (NAMED_TENANT ?? tenant));
  if (!device) return signedOut(kept);

  const page = location.pathname.split("/").at(-1);
  history.replaceState(null, "", homeOf(device.tenant) + page + location.search);
  const ended = new AbortController();
  const session = new Session(device, () => ended.abort());
  ended.signal.onabort = () => signedOut(kept, device);
  try {
    await session.open();
    shell(session, ended.signal);
  } catch (error) {
    if (!ended.signal.aborted) throw error;
  }
}

// An invite link that is pasted into an open tab changes only the fragment.
addEventListener("hashchange", () => inviteIn(location.hash) && location.reload());
start().catch(failure);
