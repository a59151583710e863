// People and agents: their roles, their invites and their credentials.

import { refused } from "../node/http.js";
import { listed, phrase, plural } from "../text/words.js";
import { confirm } from "../ui/dialog.js";
import { fill, h } from "../ui/dom.js";
import { exactInput, field, loaded, matching } from "../ui/parts.js";
import { collection, outcome } from "./changes.js";
import { credentialsView, invite, pathOf } from "./credentials.js";

/** @import { Changed, Principal, Role } from "../node/wire.js" */
/** @import { Context } from "../shell.js" */
/** @import { Child } from "../ui/dom.js" */

/** @type {[Role, string][]} */
const ROLES = [
  ["approver", "votes, and makes and revokes grants"],
  ["auditor", "is an approver who also reads the audit log"],
  ["viewer", "reads requests, policy and grants"],
  ["operator", "is a viewer who also cancels requests and retries deliveries"],
  ["owner", "does all of these, and administers"],
  ["agent", "asks for approval"],
];

/** @param {HTMLInputElement} input */
const patterns = ({ value }) => value.split(",").map((pattern) => pattern.trim()).filter(Boolean);

/** @param {Context} context */
export function people({ session }) {
  const [out, extent] = [h("div", { role: "status" }), { pages: 1 }];

  /** @param {Child} news */
  async function changed(news) {
    fill(out, news);
    await list.reload();
    out.scrollIntoView({ block: "nearest" });
  }

  /** @param {string} name */
  const exists = (name) => session.get(pathOf(name)).then(() => true, (error) => (refused(error, "not_found") ? false : Promise.reject(error)));

  /** @param {Principal} [principal] */
  function edit(principal) {
    const [name, namespaces, actsAs] = [principal?.name, principal?.namespaces.join(", ") ?? "*", principal?.acts_as.join(", ")].map((value) => exactInput(value));
    name.required = true;
    const boxes = ROLES.map(([role]) => h("input", { type: "checkbox", value: role, checked: (principal?.roles ?? ["approver"]).includes(role) }));
    const form = [
      !principal && field("Name", name, "Lower-case letters, digits and . _ @ + -"),
      h("fieldset", h("legend", "Roles"), ROLES.map(([role, does], at) => h("label.check", boxes[at], h("span", h("strong", phrase(role)), ` ${does}`)))),
      field("Namespaces", namespaces, "Patterns with commas between, such as prod/*, staging"),
      field("Acts as", actsAs, "For an agent: the other agent ids that it may use"),
    ];
    confirm({ title: principal ? `Edit ${principal.name}` : "Add someone", verb: principal ? "Sign and save" : "Sign and add" }, form, async () => {
      const [who, roles] = [name.value.trim().toLowerCase(), boxes.filter(({ checked }) => checked).map(({ value }) => value)];
      if (!principal && (await exists(who))) throw new Error(`There is a ${who} already. Edit them, or choose another name.`);
      const reply = await session.signed("PUT", pathOf(who), JSON.stringify({ roles, namespaces: patterns(namespaces), acts_as: patterns(actsAs) }));
      await changed(outcome(reply, `${who} is ${principal ? "saved" : "added"}.`));
      if (!principal && !(/** @type {Changed} */ (reply)?.approval) && roles.some((role) => role !== "agent")) invite(session, who);
    });
  }

  /** @param {string} name */
  const remove = (name) =>
    confirm({ title: `Remove ${name}?`, verb: "Remove", danger: true }, h("p", "Their credentials are revoked, and their open requests cancelled."), async () =>
      changed(outcome(await session.signed("DELETE", pathOf(name)), `${name} is removed.`)),
    );

  /** @param {Principal} principal */
  function entry(principal) {
    const { name, roles, namespaces, acts_as, credentials } = principal;
    return h("section.card", { "aria-label": name },
      h("div.person",
        h("div.grow",
          h("div.buttons", h("h2", name), roles.map((role) => h("span.badge.plain", phrase(role)))),
          h("small", "In ", listed(namespaces.map((pattern) => matching(pattern, "namespace"))), acts_as.length > 0 && [", acting as ", listed(acts_as.map((pattern) => matching(pattern, "agent")))]),
        ),
        h("div.buttons",
          h("button.small", { onclick: () => invite(session, name) }, "Invite…"),
          h("button.small", { onclick: () => edit(principal) }, "Edit…"),
          h("button.small", { onclick: () => remove(name) }, "Remove…"),
        ),
      ),
      h("details", h("summary", plural(credentials.length, "credential")), credentialsView(session, principal, changed)),
    );
  }

  const list = loaded(async () => {
    /** @type {[Principal[], HTMLElement | false]} */
    const [rows, more] = await collection(session, "/principals", extent, () => list.reload());
    return [rows.map(entry), more];
  });
  return [
    h("header", h("h1", "People"), h("p", "Everyone who can ask, look or sign here."), h("button.primary", { onclick: () => edit() }, "Add someone…")),
    out,
    list.element,
  ];
}
