// The pages for a user who is not signed in. An invite is redeemed only on a click and never on page load,
// so a link preview cannot use it up.

import { deleteDevice, deviceForThisPage, selectDevice } from "../client/devices.js";
import { enrolDevice } from "../client/enrol.js";
import { TENANT_IN_URL } from "../client/http.js";
import { prose } from "../text/untrusted.js";
import { asyncHandler } from "../ui/async.js";
import { errorNotice, field, notice, verbatimInput } from "../ui/components.js";
import { h, setChildren } from "../ui/dom.js";
import { consoleRoot, lastPathSegment } from "../ui/router.js";

/** @import { Device } from "../client/devices.js" */
/** @import { Child } from "../ui/dom.js" */

/** Browser names by a marker in the user agent. The order matters: Edge also claims to be Chrome and Safari. */
const BROWSER_NAMES = { Firefox: "Firefox", "Edg/": "Edge", Chrome: "Chrome", Safari: "Safari" };
/** The order matters here too: an iPhone also claims to be a Mac, and Android to be Linux. */
const SYSTEM_NAMES = ["iPhone", "iPad", "Android", "Mac", "Windows", "Linux"];

/**
 * Finds an invite's code in pasted text, which may be the code alone, the link, or the link with text around it.
 * @param {string} text
 */
export function findInviteCode(text) {
  const match = /invite=(\w+)/.exec(text) ?? /(csi_\w+)/.exec(text);
  return match?.[1];
}

/**
 * @param {string} code
 * @param {Device[]} devices The devices that this browser already has.
 */
export function showInvite(code, devices) {
  const nameInput = h("input", { value: defaultDeviceName(), required: true, maxlength: 60 });
  const output = h("div");
  const accept = asyncHandler(output, async () => {
    const tenant = await enrolDevice(code, nameInput.value.trim() || defaultDeviceName());
    loadConsole(tenant);
  });

  const existing = deviceForThisPage(devices);
  showStandalonePage(
    "Accept your invite",
    TENANT_IN_URL && h("p.muted", "To the tenant ", h("strong", prose(TENANT_IN_URL)), ` on ${location.host}`),
    h(
      "p",
      "This browser will make a key of its own and sign your votes with it. The invite works once, so accept it in the browser that you will use.",
    ),
    existing &&
      notice(
        "info",
        `You are signed in here as ${existing.principal}. That sign-in is kept, and Account switches between them.`,
      ),
    h(
      "form.stack",
      { onsubmit: accept },
      field("Name of this device", nameInput),
      output,
      h("button.primary", "Accept invite"),
    ),
    existing && deviceSwitcher([existing]),
  );
}

/**
 * @param {Device[]} devices The devices that this browser has.
 * @param {Device} [rejected] The device whose credential the node has just rejected.
 */
export function showSignIn(devices, rejected) {
  const linkInput = verbatimInput();
  const output = h("div");
  const signIn = asyncHandler(output, async () => {
    const code = findInviteCode(linkInput.value);
    if (!code) throw new Error("That is not an invite link. One ends in #invite=csi_…");

    const tenant = await enrolDevice(code, defaultDeviceName());
    if (rejected) await deleteDevice(rejected.credential);
    loadConsole(tenant);
  });

  showStandalonePage(
    "Sign in",
    rejected &&
      notice(
        "warn",
        `The sign-in of ${rejected.principal} has ended: it was signed out or revoked, or its time ran out.`,
      ),
    h(
      "p",
      "You need an invite link. Ask an owner for one, or make one under Account on a device where you are signed in. A new node prints the first.",
    ),
    h("form.stack", { onsubmit: signIn }, field("Invite link", linkInput), output, h("button.primary", "Sign in")),
    deviceSwitcher(devices.filter((device) => device !== rejected)),
  );
}

/** @param {unknown} error */
export function showStartupError(error) {
  const retryButton = h("button.primary", { onclick: () => location.reload() }, "Try again");
  showStandalonePage("The console cannot start", errorNotice(error), retryButton);
}

/**
 * A button for each of `devices`, which signs in with that device.
 * @param {Device[]} devices
 */
export function deviceSwitcher(devices) {
  if (devices.length === 0) return null;

  const buttons = devices.map((device) => {
    async function switchDevice() {
      await selectDevice(device);
      loadConsole(device.tenant);
    }
    return h("button", { onclick: switchDevice }, `Continue as ${device.principal} in ${device.tenant}`);
  });
  return h("div.buttons", buttons);
}

/**
 * @param {string} title
 * @param {...Child} content
 */
function showStandalonePage(title, ...content) {
  document.title = `${title} · countersign`;
  const logo = h("img", { src: "assets/icon.svg", alt: "countersign", width: 44, height: 44 });
  setChildren(document.body, h("main.sign-in", h("div.card", logo, h("h1", title), content)));
}

/** A name such as "Firefox on Linux", by which the user can recognise this browser in a list of devices. */
function defaultDeviceName() {
  const { userAgent } = navigator;
  const browser = Object.entries(BROWSER_NAMES).find(([marker]) => userAgent.includes(marker))?.[1] ?? "Browser";
  const system = SYSTEM_NAMES.find((name) => userAgent.includes(name));
  return system ? `${browser} on ${system}` : browser;
}

/**
 * Loads a tenant's console. The page and query in the URL are kept, unless they were for another tenant.
 * @param {string} tenant
 */
function loadConsole(tenant) {
  const keepPage = !TENANT_IN_URL || TENANT_IN_URL === tenant;
  const page = keepPage ? lastPathSegment() + location.search : "";
  history.replaceState(null, "", consoleRoot(tenant) + page);
  location.reload();
}
