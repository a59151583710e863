// The Account page: the user's devices and invites, notifications, this browser's other sign-ins, and signing out.

import { Collection } from "../client/collection.js";
import { listDevices } from "../client/devices.js";
import { Resource } from "../client/resource.js";
import { joinList } from "../text/format.js";
import { card, pageHeader, patternView } from "../ui/components.js";
import { openConfirmDialog } from "../ui/dialog.js";
import { h } from "../ui/dom.js";
import { notificationToggle } from "../ui/notifications.js";
import { resourceView } from "../ui/resource-view.js";
import { credentialsTable } from "./credentials.js";
import { invitesCard, openInviteDialog } from "./invites.js";
import { lockoutWarning, withoutCredentials } from "./lockout.js";
import { pushControls } from "./push.js";
import { deviceSwitcher, workingDevices } from "./sign-in.js";

/** @import { InviteInfo, PrincipalInfo } from "../api.js" */
/** @import { Session } from "../client/session.js" */
/** @import { ViewContext } from "../layout.js" */

/** @param {ViewContext} context */
export function accountPage(context) {
  const { session, signal } = context;
  const { principal, tenant, roles, namespaces, groups, credential } = session.me;

  /** @type {Resource<PrincipalInfo>} */
  const own = new Resource(signal, () => session.get(`/principals/${principal}`));
  /** @type {Collection<InviteInfo>} */
  const invites = new Collection(context, "invites");
  const listOtherDevices = async () => (await listDevices()).filter((device) => device.credential !== credential);
  const otherSignIns = workingDevices(signal, listOtherDevices);
  const push = pushControls(context);
  const notifications = notificationToggle();

  const namespaceList = joinList(namespaces.map((pattern) => patternView(pattern, "namespace")));
  return () => [
    pageHeader("Account", [
      `You are ${principal} in ${tenant}: `,
      joinList(roles, " and "),
      " in ",
      namespaceList,
      groups.length > 0 ? `. Your groups: ${groups.join(", ")}.` : ".",
    ]),
    card(
      "Your devices",
      resourceView(own, (info) => credentialsTable(session, info)),
      h("div.buttons", h("button", { onclick: () => openInviteDialog(session, principal) }, "Add a device…")),
    ),
    invitesCard(session, invites, (invite) => invite.principal === principal),
    card(
      "This browser",
      push(),
      notifications(),
      deviceSwitcher(otherSignIns.value ?? []),
      h("div.buttons", h("button.danger", { onclick: () => confirmSignOut(session) }, "Sign out…")),
    ),
  ];
}

/** @param {Session} session */
function confirmSignOut(session) {
  const { principal, credential } = session.me;
  openConfirmDialog({
    title: "Sign out?",
    createView({ signal }) {
      const warning = lockoutWarning(session, signal, principal, (owner) => withoutCredentials(owner, [credential]));
      return () => [
        h(
          "p",
          "This browser's key ends for good, and coming back takes a new invite or single sign-on. The votes that you have cast still count.",
        ),
        warning(),
      ];
    },
    confirmLabel: "Sign out",
    danger: true,
    async onConfirm() {
      await session.signOut();
      location.assign(".");
    },
  });
}
