// The pages for a user who is not signed in. An invite is redeemed only on a click and never on page load,
// so a link preview cannot use it up.

import { deleteDevice, deviceForThisPage, selectDevice } from "../client/devices.js";
import { enrolDevice, previewInvite } from "../client/enrol.js";
import { TENANT_IN_URL } from "../client/http.js";
import { Resource, checkKeys } from "../client/resource.js";
import { Session } from "../client/session.js";
import { findProvider, finishSignIn, startSignIn, takeAttempt } from "../client/sso.js";
import { prose } from "../text/untrusted.js";
import { Action } from "../ui/action.js";
import { errorNotice, field, notice } from "../ui/components.js";
import { h, showView } from "../ui/dom.js";
import { bind, valueOf, verbatimInput } from "../ui/form.js";
import { consoleRoot, currentQuery, lastPathSegment } from "../ui/router.js";

/** @import { Device } from "../client/devices.js" */
/** @import { View } from "../ui/dom.js" */

/** Browser names by a marker in the user agent. The order matters: Edge also claims to be Chrome and Safari. */
const BROWSER_NAMES = { Firefox: "Firefox", "Edg/": "Edge", Chrome: "Chrome", Safari: "Safari" };
/** The order matters here too: an iPhone also claims to be a Mac, and Android to be Linux. */
const SYSTEM_NAMES = ["iPhone", "iPad", "Android", "Mac", "Windows", "Linux"];

/** An invite often opens in another tab, so the request that the user came for is stored for a while. */
const WANTED_PAGE_KEY = "wanted page";
const WANTED_PAGE_MS = 86_400_000;

/** These pages end only with a page load. */
const FOREVER = new AbortController().signal;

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
  const form = enrolmentForm(() => code, "Accept invite");
  const signIns = workingDevices(FOREVER, async () => devices);

  showStandalonePage("Accept your invite", () => {
    const existing = deviceForThisPage(signIns.value ?? []);
    return [
      h(
        "p",
        "This browser will make a key of its own and sign your votes with it. The invite works once, so accept it in the browser that you will use.",
      ),
      form(),
      existing && [
        notice(
          "info",
          `You are signed in here as ${existing.principal}. That sign-in is kept, and Account switches between them.`,
        ),
        deviceSwitcher([existing]),
      ],
    ];
  });
}

/**
 * @param {Device[]} devices The devices that this browser has.
 * @param {object} [cause]
 * @param {Device} [cause.rejected] The device whose credential the node has just rejected.
 * @param {unknown} [cause.error] Why a single sign-on has just failed.
 */
export function showSignIn(devices, { rejected, error } = {}) {
  const wantsRequest = currentQuery().has("approval");
  if (wantsRequest && TENANT_IN_URL) {
    const wanted = { tenant: TENANT_IN_URL, page: lastPathSegment() + location.search, at: Date.now() };
    localStorage.setItem(WANTED_PAGE_KEY, JSON.stringify(wanted));
  }

  let link = "";
  /** @param {Event} event */
  function oninput(event) {
    link = valueOf(event);
    checkKeys();
  }
  const linkField = () => field("Invite link", verbatimInput({ oninput }));
  const form = enrolmentForm(() => findInviteCode(link), "Sign in", linkField, rejected);
  const signIns = workingDevices(FOREVER, async () => devices.filter((device) => device !== rejected));
  const singleSignOn = ssoButton(TENANT_IN_URL ?? "default");

  showStandalonePage("Sign in", () => [
    TENANT_IN_URL &&
      h(
        "p.muted",
        ["To the tenant ", h("strong", prose(TENANT_IN_URL)), ` on ${location.host}.`],
        wantsRequest && " The request that you were sent opens next.",
      ),
    rejected &&
      notice(
        "warn",
        `The sign-in of ${rejected.principal} has ended: it was signed out or revoked, or its time ran out.`,
      ),
    error !== undefined && errorNotice(error),
    singleSignOn(),
    h(
      "p",
      "To sign in with an invite link, ask an owner for one, or make one under Account on a device where you are signed in. A new node prints the first.",
    ),
    form(),
    deviceSwitcher(signIns.value ?? []),
  ]);
}

/**
 * Shows nothing if the tenant has no single sign-on.
 * @param {string} tenant
 * @returns {View}
 */
function ssoButton(tenant) {
  const provider = new Resource(FOREVER, () => findProvider(tenant), { intervalMs: 10_000 });
  const action = new Action();
  return () => {
    const { value, error } = provider;
    if (!value) return error !== undefined && errorNotice(error);

    const details = { tenant, label: defaultDeviceName(), page: lastPathSegment() + location.search };
    const onclick = () => action.run(() => startSignIn(value, details));
    return [action.button("button.primary", `Sign in with ${new URL(value.issuer).host}`, onclick), action.status()];
  };
}

/**
 * Ends a single sign-on, at the page to which the provider has sent the browser back.
 * @param {Device[]} devices
 */
export async function showSsoResult(devices) {
  const query = currentQuery();
  const attempt = takeAttempt(query);
  // The code leaves the history, and whatever follows is at the page that the user came for.
  history.replaceState(null, "", `./${attempt?.page ?? ""}`);

  showStandalonePage("Signing in", () => h("p.progress", { "aria-busy": true }, "Waiting for the node…"));
  try {
    await finishSignIn(attempt, query);
    loadConsole(TENANT_IN_URL ?? "default");
  } catch (error) {
    showSignIn(devices, { error });
  }
}

/**
 * @param {() => string | undefined} findCode
 * @param {string} buttonLabel
 * @param {View} [linkField]
 * @param {Device} [replaced] A dead device to delete.
 * @returns {View}
 */
function enrolmentForm(findCode, buttonLabel, linkField, replaced) {
  const form = { deviceName: defaultDeviceName() };
  const action = new Action();
  const preview = new Resource(FOREVER, loadPreview, { key: findCode });
  let isEnrolled = false;

  async function loadPreview() {
    const code = findCode();
    return code && !isEnrolled ? previewInvite(code) : null;
  }

  async function enrol() {
    const code = findCode();
    if (!code) throw new Error("That is not an invite link. One ends in #invite=csi_…");

    const tenant = await enrolDevice(code, form.deviceName.trim() || defaultDeviceName());
    isEnrolled = true;
    if (replaced) await deleteDevice(replaced.credential);
    loadConsole(tenant);
  }

  /** @param {Event} event */
  function onsubmit(event) {
    event.preventDefault();
    void action.run(enrol);
  }

  function previewNotice() {
    if (action.isRunning || action.error || preview.isLoading) return null;
    if (!preview.value) return preview.error !== undefined && errorNotice(preview.error);

    const { principal, tenant } = preview.value;
    return h(
      "p",
      "You will be ",
      h("strong", principal),
      " in the tenant ",
      h("strong", tenant),
      ` on ${location.host}.`,
    );
  }

  return () =>
    h(
      "form.stack",
      { onsubmit },
      linkField?.(),
      h("div", { role: "status", "aria-busy": preview.isLoading }, previewNotice()),
      field("Name of this device", h("input", { maxlength: 60, ...bind(form, "deviceName") })),
      action.status(),
      action.button("button.primary", buttonLabel),
    );
}

/** @param {unknown} error */
export function showStartupError(error) {
  const retryButton = h("button.primary", { onclick: () => location.reload() }, "Try again");
  showStandalonePage("The console cannot start", () => [errorNotice(error), retryButton]);
}

/**
 * Those of this browser's devices that the node still accepts.
 * @param {AbortSignal} signal
 * @param {() => Promise<Device[]>} listCandidates
 */
export function workingDevices(signal, listCandidates) {
  async function load() {
    const devices = await listCandidates();
    const checks = await Promise.allSettled(devices.map((device) => new Session(device, () => {}).loadIdentity()));
    return devices.filter((_, index) => checks[index].status === "fulfilled");
  }
  return new Resource(signal, load, { intervalMs: 10_000 });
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
 * @param {View} content
 */
function showStandalonePage(title, content) {
  document.title = `${title} · countersign`;
  const logo = h("img", { src: "assets/icon.svg", alt: "countersign", width: 44, height: 44 });
  showView(() => h("main.sign-in", h("div.card", logo, h("h1", title), content())));
}

/** A name such as "Firefox on Linux", by which the user can recognise this browser in a list of devices. */
function defaultDeviceName() {
  const { userAgent } = navigator;
  const browser = Object.entries(BROWSER_NAMES).find(([marker]) => userAgent.includes(marker))?.[1] ?? "Browser";
  const system = SYSTEM_NAMES.find((name) => userAgent.includes(name));
  return system ? `${browser} on ${system}` : browser;
}

/**
 * Loads a tenant's console at the page that the user came for, unless that was for another tenant.
 * @param {string} tenant
 */
function loadConsole(tenant) {
  const wanted = JSON.parse(localStorage.getItem(WANTED_PAGE_KEY) ?? "null");
  localStorage.removeItem(WANTED_PAGE_KEY);
  const wantedPage = wanted?.tenant === tenant && Date.now() - wanted.at < WANTED_PAGE_MS ? wanted.page : "";

  const pageInUrl = !TENANT_IN_URL || TENANT_IN_URL === tenant ? lastPathSegment() + location.search : "";
  history.replaceState(null, "", consoleRoot(tenant) + (pageInUrl || wantedPage));
  location.reload();
}
