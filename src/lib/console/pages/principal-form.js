// The dialogs that add a person or an agent, and that edit a principal.

import { errorMessage, humanize } from "../text/format.js";
import { changeMessage, isProposed } from "../ui/action.js";
import { field, notice } from "../ui/components.js";
import { openConfirmDialog } from "../ui/dialog.js";
import { h } from "../ui/dom.js";
import { bind, memberCheckbox, parseName, verbatimInput } from "../ui/form.js";
import { issueAgentKey } from "./credentials.js";
import { openInviteDialog } from "./invites.js";
import { lockoutWarning } from "./lockout.js";

/** @import { PrincipalInfo, Role } from "../api.js" */
/** @import { Session } from "../client/session.js" */
/** @typedef {Pick<PrincipalInfo, "roles" | "namespaces" | "acts_as" | "groups">} Settings */

/** @type {{role: Role, description: string}[]} */
const ROLES = [
  { role: "approver", description: "votes, and makes and revokes grants" },
  { role: "audit_reader", description: "reads requests and the audit log, and cannot vote" },
  { role: "auditor", description: "is an approver who also reads the audit log" },
  { role: "viewer", description: "reads requests, policy and grants" },
  { role: "operator", description: "is a viewer who also suspends agents, cancels requests and retries deliveries" },
  { role: "owner", description: "does all of these, and administers" },
  { role: "agent", description: "asks for approval" },
];

class SettingsForm {
  /** @param {Settings} initial */
  constructor({ roles, namespaces, acts_as, groups }) {
    this.roles = new Set(roles);
    this.text = { namespaces: namespaces.join(", "), actsAs: acts_as.join(", "), groups: groups.join(", ") };
  }

  /** @returns {Settings} */
  get settings() {
    const roles = ROLES.map(({ role }) => role).filter((role) => this.roles.has(role));
    const groups = [...new Set(parsePatterns(this.text.groups.toLowerCase()))].sort();
    return { roles, namespaces: parsePatterns(this.text.namespaces), acts_as: parsePatterns(this.text.actsAs), groups };
  }

  /** Throws if the principal could do nothing with these settings. */
  toJson() {
    const { roles, namespaces } = this.settings;
    if (roles.length === 0) throw new Error("Choose at least one role.");
    if (namespaces.length === 0) throw new Error("Give at least one namespace, or * for all of them.");
    if (roles.includes("owner") && !namespaces.includes("*")) {
      throw new Error(
        "An owner administers the whole tenant, and so needs the namespace *. For less, choose other roles.",
      );
    }
    return JSON.stringify(this.settings);
  }

  rolesView() {
    const labels = ROLES.map(({ role, description }) =>
      h("label.check", memberCheckbox(this.roles, role), h("span", h("strong", humanize(role)), ` ${description}`)),
    );
    const isVotingAgent = this.roles.has("agent") && (this.roles.has("approver") || this.roles.has("auditor"));
    return [
      h("fieldset", h("legend", "Roles"), labels),
      isVotingAgent && notice("warn", "An agent with this role can approve other agents' calls."),
    ];
  }

  scopeView() {
    return [
      field(
        "Namespaces",
        verbatimInput(bind(this.text, "namespaces")),
        "Patterns with commas between, such as prod/*, staging",
      ),
      (this.roles.has("agent") || this.roles.has("owner") || this.text.actsAs) &&
        field("Acts as", verbatimInput(bind(this.text, "actsAs")), "Optional. The other agent ids that it may use"),
      ([...this.roles].some((role) => role !== "agent") || this.text.groups) &&
        field("Groups", verbatimInput(bind(this.text, "groups")), "Optional. A rule names finance as group:finance"),
    ];
  }
}

/**
 * @param {Session} session
 * @param {"person" | "agent"} kind
 * @param {(name: string) => void} onAdded
 */
export function openAddDialog(session, kind, onAdded) {
  const isAgent = kind === "agent";
  const identity = { name: "" };
  const form = new SettingsForm({
    roles: [isAgent ? "agent" : "approver"],
    namespaces: ["*"],
    acts_as: [],
    groups: [],
  });

  async function add() {
    const name = parseName(identity.name);
    const body = form.toJson();
    // A PUT would silently replace a principal of the same name.
    if (await session.find(`/principals/${name}`)) {
      throw new Error(`There is a ${name} already. Edit them, or choose another name.`);
    }

    if (isProposed(await session.sendSigned("PUT", `/principals/${name}`, body))) {
      return notice(
        "info",
        `Your change was proposed. Once it is approved, give ${name} ${isAgent ? "a key" : "an invite"}.`,
      );
    }
    onAdded(name);
    if (form.settings.roles.some((role) => role !== "agent")) return openInviteDialog(session, name);
    return issueAgentKey(session, name).catch((error) =>
      notice("warn", `${name} was added, but choose New key… to get its key. ${errorMessage(error)}`),
    );
  }

  openConfirmDialog({
    title: isAgent ? "Add an agent" : "Add someone",
    createView: () => () => [
      isAgent && h("p", "An agent can ask for approval, and nothing else. You get its key next."),
      field(
        "Name",
        verbatimInput({ required: true, ...bind(identity, "name") }),
        "Lower-case letters, digits and . _ @ + -",
      ),
      !isAgent && form.rolesView(),
      form.scopeView(),
    ],
    confirmLabel: "Sign and add",
    onConfirm: add,
  });
}

/**
 * @param {Session} session
 * @param {PrincipalInfo} principal
 */
export function openEditDialog(session, principal) {
  const { name } = principal;
  const form = new SettingsForm(principal);
  /** @param {Settings} settings */
  const fingerprint = ({ roles, namespaces, acts_as, groups }) => JSON.stringify([roles, namespaces, acts_as, groups]);

  async function save() {
    const body = form.toJson();
    // A PUT would bring back someone who was removed, or undo another owner's change.
    /** @type {PrincipalInfo | undefined} */
    const current = await session.find(`/principals/${name}`);
    if (!current) throw new Error(`${name} has been removed in the meantime.`);
    if (![principal, form.settings].some((known) => fingerprint(known) === fingerprint(current))) {
      throw new Error(`Someone has changed ${name} in the meantime. Cancel, and edit them again.`);
    }
    return changeMessage(await session.sendSigned("PUT", `/principals/${name}`, body), `${name} is saved.`);
  }

  openConfirmDialog({
    title: `Edit ${name}`,
    createView({ signal }) {
      const warning = lockoutWarning(session, signal, name, (owner) => ({ ...owner, ...form.settings }));
      const followsProvider = principal.sso && notice("info", "Their next single sign-on replaces these settings.");
      return () => [followsProvider, form.rolesView(), form.scopeView(), warning()];
    },
    confirmLabel: "Sign and save",
    onConfirm: save,
  });
}

/** @param {string} text Patterns separated by commas. */
function parsePatterns(text) {
  return text
    .split(",")
    .map((pattern) => pattern.trim())
    .filter(Boolean);
}
