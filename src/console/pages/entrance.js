// What is shown to someone who is not signed in. An invite is spent only by a click.

import { NAMED_TENANT } from "../node/http.js";
import { choose, forget } from "../node/keyring.js";
import { enrol } from "../node/session.js";
import { prose } from "../text/visible.js";
import { fill, h } from "../ui/dom.js";
import { acting, exactInput, field, notice, problem } from "../ui/parts.js";
import { homeOf } from "../ui/router.js";

/** @import { Device } from "../node/keyring.js" */
/** @import { Child } from "../ui/dom.js" */

/**
 * The code in an invite link, however much of the link or its surroundings was copied.
 * @param {string} text
 */
export const inviteIn = (text) => (/invite=(\w+)/.exec(text) ?? /(csi_\w+)/.exec(text))?.[1];

/** @param {string} title @param {...Child} content */
function show(title, ...content) {
  document.title = `${title} · countersign`;
  const logo = h("img", { src: "assets/icon.svg", alt: "countersign", width: 44, height: 44 });
  fill(document.body, h("main.entrance", h("div.card", logo, h("h1", title), content)));
}

/** A name by which its owner will know this browser in a list. */
function guessName() {
  const first = (/** @type {string[][]} */ known) => known.find(([sign]) => navigator.userAgent.includes(sign))?.at(-1);
  const browser = first([["Firefox"], ["Edg/", "Edge"], ["Chrome"], ["Safari"]]) ?? "Browser";
  const system = first([["iPhone"], ["iPad"], ["Android"], ["Mac"], ["Windows"], ["Linux"]]);
  return system ? `${browser} on ${system}` : browser;
}

/**
 * Loads a tenant's console, at the page that was asked for if that is one of its own.
 * @param {string} tenant
 */
function enter(tenant) {
  const asked = tenant === (NAMED_TENANT ?? tenant) ? location.pathname.split("/").at(-1) + location.search : "";
  history.replaceState(null, "", homeOf(tenant) + asked);
  location.reload();
}

/** @param {Device[]} devices */
export function switcher(devices) {
  const button = (/** @type {Device} */ device) =>
    h("button", { onclick: () => choose(device).then(() => enter(device.tenant)) }, `Continue as ${device.principal} in ${device.tenant}`);
  return devices.length > 0 && h("div.buttons", devices.map(button));
}

/** @param {string} code @param {Device[]} kept */
export function invitation(code, kept) {
  const [name, out] = [h("input", { value: guessName(), required: true, maxlength: 60 }), h("div")];
  const present = kept.find(({ tenant }) => tenant === (NAMED_TENANT ?? tenant));
  show(
    "Accept your invite",
    NAMED_TENANT && h("p.quiet", "To the tenant ", h("strong", prose(NAMED_TENANT)), ` on ${location.host}`),
    h("p", "This browser will make a key of its own and sign your votes with it. The invite works once, so accept it in the browser that you will use."),
    present && notice("info", `You are signed in here as ${present.principal}. That sign-in is kept, and Account switches between them.`),
    h("form.stack", { onsubmit: acting(out, async () => enter((await enrol(code, name.value.trim() || guessName())).tenant)) },
      field("Name of this device", name),
      out,
      h("button.primary", "Accept invite"),
    ),
    switcher(present ? [present] : []),
  );
}

/** @param {Device[]} kept @param {Device} [ended] The one that the node has just turned down. */
export function signedOut(kept, ended) {
  const [link, out] = [exactInput(), h("div")];
  async function accept() {
    const code = inviteIn(link.value);
    if (!code) throw new Error("That is not an invite link. One ends in #invite=csi_…");
    const { tenant } = await enrol(code, guessName());
    if (ended) await forget(ended.credential);
    enter(tenant);
  }
  show(
    "Sign in",
    ended && notice("warn", `The sign-in of ${ended.principal} has ended: it was signed out or revoked, or its time ran out.`),
    h("p", "You need an invite link. Ask an owner for one, or make one under Account on a device where you are signed in. A new node prints the first."),
    h("form.stack", { onsubmit: acting(out, accept) }, field("Invite link", link), out, h("button.primary", "Sign in")),
    switcher(kept.filter((device) => device !== ended)),
  );
}

/** @param {unknown} error */
export function failure(error) {
  show("The console cannot start", problem(error), h("button.primary", { onclick: () => location.reload() }, "Try again"));
}
