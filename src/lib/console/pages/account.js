// The Account page: the user's devices, notifications, this browser's other sign-ins, and signing out.

import { listDevices } from "../client/devices.js";
import { joinList } from "../text/format.js";
import { code } from "../text/untrusted.js";
import { asyncView } from "../ui/async.js";
import { card, notice, pageHeader, patternView } from "../ui/components.js";
import { openConfirmDialog } from "../ui/dialog.js";
import { h, setChildren } from "../ui/dom.js";
import { notificationToggle } from "../ui/notifications.js";
import { credentialsTable, openInviteDialog, principalPath } from "./credentials.js";
import { deviceSwitcher } from "./sign-in.js";

/** @import { PrincipalInfo } from "../api.js" */
/** @import { Session } from "../client/session.js" */
/** @import { ViewContext } from "../layout.js" */

/** @param {ViewContext} context */
export function accountPage({ session }) {
  const { principal, tenant, roles, namespaces, credential } = session.me;
  const output = h("div", { role: "status" });

  const credentials = asyncView(async () => {
    /** @type {PrincipalInfo} */
    const info = await session.get(principalPath(principal));
    return credentialsTable(session, info, async (message) => {
      setChildren(output, message);
      await credentials.reload();
    });
  });
  const otherSignIns = asyncView(async () => {
    const devices = await listDevices();
    return deviceSwitcher(devices.filter((device) => device.credential !== credential));
  });

  const namespaceList = joinList(namespaces.map((pattern) => patternView(pattern, "namespace")));
  const addDeviceButton = h("button", { onclick: () => openInviteDialog(session, principal) }, "Add a device…");
  const signOutButton = h("button.danger", { onclick: () => confirmSignOut(session) }, "Sign out…");
  return [
    pageHeader("Account", [
      `You are ${principal} in ${tenant}: `,
      joinList(roles, " and "),
      " in ",
      namespaceList,
      ".",
    ]),
    output,
    card("Your devices", credentials.element, h("div.buttons", addDeviceButton)),
    card("This browser", notificationToggle(), otherSignIns.element, h("div.buttons", signOutButton)),
  ];
}

/** @param {Session} session */
function confirmSignOut(session) {
  openConfirmDialog({
    title: "Sign out?",
    content: [
      h(
        "p",
        "This browser's key ends for good, and coming back takes a new invite. The votes that you have cast still count.",
      ),
      session.hasRole("owner") &&
        notice(
          "warn",
          "If no other device of an owner is signed in, only ",
          code("countersign recover"),
          " on the node can make that invite.",
        ),
    ],
    confirmLabel: "Sign out",
    danger: true,
    async onConfirm() {
      await session.signOut();
      location.assign(".");
    },
  });
}
