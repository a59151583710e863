// The People page: the tenant's principals, both people and agents, with their roles, credentials and invites.

import { Collection } from "../client/collection.js";
import { humanize, joinList, plural } from "../text/format.js";
import { code } from "../text/untrusted.js";
import { changeMessage } from "../ui/action.js";
import { emptyState, field, pageHeader, patternView, statusBadge } from "../ui/components.js";
import { fixedView, openConfirmDialog } from "../ui/dialog.js";
import { h } from "../ui/dom.js";
import { bindToUrl, verbatimInput } from "../ui/form.js";
import { collectionView } from "../ui/resource-view.js";
import { currentQuery, navigate, urlWithQuery } from "../ui/router.js";
import { credentialsTable, issueAgentKey } from "./credentials.js";
import { invitesCard, openInviteDialog } from "./invites.js";
import { lockoutWarning } from "./lockout.js";
import { openAddDialog, openEditDialog } from "./principal-form.js";
import { pendingProposals } from "./proposals.js";
import { SingleSignOn } from "./sso.js";

/** @import { InviteInfo, PrincipalInfo } from "../api.js" */
/** @import { Session } from "../client/session.js" */
/** @import { ViewContext } from "../layout.js" */

/** @param {ViewContext} context */
export function peoplePage(context) {
  const { session } = context;
  /** @type {Collection<PrincipalInfo>} */
  const principals = new Collection(context, "principals", () => ({ query: currentQuery().get("query") }));
  /** @type {Collection<InviteInfo>} */
  const invites = new Collection(context, "invites");
  const proposals = pendingProposals(context, /\.(principal|credential|invite|agent|sso)\./);
  const singleSignOn = new SingleSignOn(context);

  /**
   * Searches for a new principal, if it might otherwise be off the page.
   * @param {string} name
   */
  function reveal(name) {
    if (principals.value?.hasMore || currentQuery().get("query")) navigate(urlWithQuery({ query: name }));
  }

  return () => [
    pageHeader(
      "People",
      "Everyone who can ask, look or sign here.",
      h("button", { onclick: () => openAddDialog(session, "agent", reveal) }, "Add an agent…"),
      h("button.primary", { onclick: () => openAddDialog(session, "person", reveal) }, "Add someone…"),
    ),
    proposals(),
    h("search.toolbar", field("Find by name", verbatimInput({ type: "search", ...bindToUrl("query") }))),
    collectionView(
      principals,
      (items) => items.map((principal) => principalCard(context, singleSignOn, principal)),
      emptyState("No one matches", "Try another part of the name."),
    ),
    invitesCard(session, invites),
    singleSignOn.card(),
  ];
}

/**
 * @param {ViewContext} context
 * @param {SingleSignOn} singleSignOn
 * @param {PrincipalInfo} principal
 */
function principalCard({ session, suspensions }, singleSignOn, principal) {
  const { name, roles, namespaces, acts_as, groups, sso, suspended, credentials } = principal;
  const canAsk = roles.includes("agent") || roles.includes("owner");
  const badges = [
    roles.map((role) => h("span.badge.plain", humanize(role))),
    canAsk && suspended && statusBadge("suspended"),
  ];
  const scope = h(
    "small",
    "In ",
    namespaces.length > 0 ? joinList(namespaces.map((pattern) => patternView(pattern, "namespace"))) : "no namespace",
    acts_as.length > 0 && [", acting as ", joinList(acts_as.map((pattern) => patternView(pattern, "agent")))],
    groups.length > 0 && [". Groups: ", joinList(groups.map(code))],
    sso && [". Signs in as the subject ", code(sso.subject)],
  );

  /** @type {(label: string, onclick: () => void) => import("../ui/dom.js").Child} */
  const button = (label, onclick) => h("button.small", { onclick }, label);
  const buttons = h(
    "div.buttons",
    roles.includes("agent") && [
      button("New key…", () => confirmNewKey(session, name)),
      suspensions.suspendButton(name),
    ],
    roles.some((role) => role !== "agent") &&
      !name.startsWith("sso:") &&
      button("Invite…", () => openInviteDialog(session, name)),
    singleSignOn.linkButton(principal),
    button("Edit…", () => openEditDialog(session, principal)),
    button("Remove…", () => confirmRemove(session, name)),
  );

  return h(
    "section.card",
    { key: name, "aria-label": name },
    h("div.person", h("div.grow", h("div.buttons", h("h2", name), badges), scope), buttons),
    h("details", h("summary", plural(credentials.length, "credential")), credentialsTable(session, principal)),
  );
}

/**
 * @param {Session} session
 * @param {string} name
 */
function confirmNewKey(session, name) {
  openConfirmDialog({
    title: `Issue a key for ${name}?`,
    createView: fixedView(h("p", "Its other keys go on working until you revoke them.")),
    confirmLabel: "Sign and issue",
    onConfirm: () => issueAgentKey(session, name),
  });
}

/**
 * @param {Session} session
 * @param {string} name
 */
function confirmRemove(session, name) {
  openConfirmDialog({
    title: `Remove ${name}?`,
    createView({ signal }) {
      const warning = lockoutWarning(session, signal, name, (owner) => ({ ...owner, credentials: [] }));
      return () => [h("p", "Their credentials are revoked, and their open requests cancelled."), warning()];
    },
    confirmLabel: "Remove",
    danger: true,
    onConfirm: async () =>
      changeMessage(await session.sendSigned("DELETE", `/principals/${name}`), `${name} is removed.`),
  });
}
