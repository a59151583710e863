// The People page: the tenant's principals, both people and agents, with their roles and credentials.

import { hasErrorCode } from "../client/http.js";
import { humanize, joinList, plural } from "../text/format.js";
import { asyncView } from "../ui/async.js";
import { field, pageHeader, patternView, verbatimInput } from "../ui/components.js";
import { openConfirmDialog } from "../ui/dialog.js";
import { h, setChildren } from "../ui/dom.js";
import { Paginator } from "../ui/paginator.js";
import { changeNotice } from "./change-notice.js";
import { credentialsTable, openInviteDialog, principalPath } from "./credentials.js";

/** @import { PrincipalInfo, Role } from "../api.js" */
/** @import { Session } from "../client/session.js" */
/** @import { ViewContext } from "../layout.js" */
/** @import { Child } from "../ui/dom.js" */
/** @import { ChangeResponse } from "./change-notice.js" */
/**
 * Shows a notice about a change, and reloads the list.
 * @typedef {(message: Child) => Promise<void>} OnChange
 */

/** @type {{role: Role, description: string}[]} */
const ROLES = [
  { role: "approver", description: "votes, and makes and revokes grants" },
  { role: "auditor", description: "is an approver who also reads the audit log" },
  { role: "viewer", description: "reads requests, policy and grants" },
  { role: "operator", description: "is a viewer who also cancels requests and retries deliveries" },
  { role: "owner", description: "does all of these, and administers" },
  { role: "agent", description: "asks for approval" },
];

/** @param {ViewContext} context */
export function peoplePage({ session }) {
  const output = h("div", { role: "status" });
  /** @type {Paginator<PrincipalInfo>} */
  const paginator = new Paginator(session, "principals");
  const list = asyncView(load);

  async function load() {
    const principals = await paginator.fetchItems();
    const cards = principals.map((principal) => principalCard(session, principal, onChange));
    return [cards, paginator.showMoreButton(list.reload)];
  }

  /** @type {OnChange} */
  async function onChange(message) {
    setChildren(output, message);
    await list.reload();
    output.scrollIntoView({ block: "nearest" });
  }

  const addButton = h("button.primary", { onclick: () => openEditDialog(session, null, onChange) }, "Add someone…");
  return [pageHeader("People", "Everyone who can ask, look or sign here.", addButton), output, list.element];
}

/**
 * @param {Session} session
 * @param {PrincipalInfo} principal
 * @param {OnChange} onChange
 */
function principalCard(session, principal, onChange) {
  const { name, roles, namespaces, acts_as, credentials } = principal;
  const roleBadges = roles.map((role) => h("span.badge.plain", humanize(role)));
  const scope = h(
    "small",
    "In ",
    joinList(namespaces.map((pattern) => patternView(pattern, "namespace"))),
    acts_as.length > 0 && [", acting as ", joinList(acts_as.map((pattern) => patternView(pattern, "agent")))],
  );
  const buttons = h(
    "div.buttons",
    h("button.small", { onclick: () => openInviteDialog(session, name) }, "Invite…"),
    h("button.small", { onclick: () => openEditDialog(session, principal, onChange) }, "Edit…"),
    h("button.small", { onclick: () => confirmRemove(session, name, onChange) }, "Remove…"),
  );

  return h(
    "section.card",
    { "aria-label": name },
    h("div.person", h("div.grow", h("div.buttons", h("h2", name), roleBadges), scope), buttons),
    h(
      "details",
      h("summary", plural(credentials.length, "credential")),
      credentialsTable(session, principal, onChange),
    ),
  );
}

/**
 * @param {Session} session
 * @param {PrincipalInfo | null} existing The principal to edit, or `null` to add one.
 * @param {OnChange} onChange
 */
function openEditDialog(session, existing, onChange) {
  const nameInput = verbatimInput(existing?.name);
  nameInput.required = true;
  const namespacesInput = verbatimInput(existing?.namespaces.join(", ") ?? "*");
  const actsAsInput = verbatimInput(existing?.acts_as.join(", "));
  const initialRoles = existing?.roles ?? ["approver"];
  const roleCheckboxes = ROLES.map(({ role }) =>
    h("input", { type: "checkbox", value: role, checked: initialRoles.includes(role) }),
  );
  const roleLabels = ROLES.map(({ role, description }, index) =>
    h("label.check", roleCheckboxes[index], h("span", h("strong", humanize(role)), ` ${description}`)),
  );

  async function save() {
    const name = nameInput.value.trim().toLowerCase();
    const roles = roleCheckboxes.filter((checkbox) => checkbox.checked).map((checkbox) => checkbox.value);
    // A PUT would silently replace a principal of the same name.
    if (!existing && (await principalExists(session, name))) {
      throw new Error(`There is a ${name} already. Edit them, or choose another name.`);
    }

    const spec = { roles, namespaces: parsePatterns(namespacesInput.value), acts_as: parsePatterns(actsAsInput.value) };
    /** @type {ChangeResponse} */
    const response = await session.sendSigned("PUT", principalPath(name), JSON.stringify(spec));
    await onChange(changeNotice(response, `${name} is ${existing ? "saved" : "added"}.`));

    // A new person needs an invite before they can sign in.
    const wasAdded = !existing && !response?.approval;
    if (wasAdded && roles.some((role) => role !== "agent")) openInviteDialog(session, name);
  }

  openConfirmDialog({
    title: existing ? `Edit ${existing.name}` : "Add someone",
    content: [
      !existing && field("Name", nameInput, "Lower-case letters, digits and . _ @ + -"),
      h("fieldset", h("legend", "Roles"), roleLabels),
      field("Namespaces", namespacesInput, "Patterns with commas between, such as prod/*, staging"),
      field("Acts as", actsAsInput, "For an agent: the other agent ids that it may use"),
    ],
    confirmLabel: existing ? "Sign and save" : "Sign and add",
    onConfirm: save,
  });
}

/**
 * @param {Session} session
 * @param {string} name
 * @param {OnChange} onChange
 */
function confirmRemove(session, name, onChange) {
  openConfirmDialog({
    title: `Remove ${name}?`,
    content: h("p", "Their credentials are revoked, and their open requests cancelled."),
    confirmLabel: "Remove",
    danger: true,
    async onConfirm() {
      const response = await session.sendSigned("DELETE", principalPath(name));
      await onChange(changeNotice(response, `${name} is removed.`));
    },
  });
}

/**
 * @param {Session} session
 * @param {string} name
 */
async function principalExists(session, name) {
  try {
    await session.get(principalPath(name));
    return true;
  } catch (error) {
    if (hasErrorCode(error, "not_found")) return false;
    throw error;
  }
}

/** @param {string} text Patterns separated by commas. */
function parsePatterns(text) {
  return text
    .split(",")
    .map((pattern) => pattern.trim())
    .filter(Boolean);
}
