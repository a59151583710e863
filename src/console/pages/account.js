// One's own sign-in: devices, notifications, the browser's other sign-ins, and signing out.

import { devices } from "../node/keyring.js";
import { code } from "../text/visible.js";
import { listed } from "../text/words.js";
import { confirm } from "../ui/dialog.js";
import { fill, h } from "../ui/dom.js";
import { notifySwitch } from "../ui/notify.js";
import { card, loaded, matching, notice } from "../ui/parts.js";
import { credentialsView, invite, pathOf } from "./credentials.js";
import { switcher } from "./entrance.js";

/** @import { Principal } from "../node/wire.js" */
/** @import { Context } from "../shell.js" */

/** @param {Context} context */
export function account({ session }) {
  const { principal, tenant, roles, namespaces, credential } = session.me;
  const reach = listed(namespaces.map((pattern) => matching(pattern, "namespace")));
  const out = h("div", { role: "status" });
  const own = loaded(async () =>
    credentialsView(session, /** @type {Principal} */ (await session.get(pathOf(principal))), async (news) => {
      fill(out, news);
      await own.reload();
    }),
  );
  const others = loaded(async () => switcher((await devices()).filter((device) => device.credential !== credential)));
  const warning = [
    h("p", "This browser's key ends for good, and coming back takes a new invite. The votes that you have cast still count."),
    session.has("owner") && notice("warn", "If no other device of an owner is signed in, only ", code("countersign recover"), " on the node can make that invite."),
  ];
  const signOut = () => confirm({ title: "Sign out?", verb: "Sign out", danger: true }, warning, () => session.signOut().then(() => location.assign(".")));
  return [
    h("header", h("h1", "Account"), h("p", `You are ${principal} in ${tenant}: `, listed(roles, " and "), " in ", reach, ".")),
    out,
    card("Your devices", own.element, h("div.buttons", h("button", { onclick: () => invite(session, principal) }, "Add a device…"))),
    card("This browser", notifySwitch(), others.element, h("div.buttons", h("button.danger", { onclick: signOut }, "Sign out…"))),
  ];
}
