// The parts of the People page that show single sign-on, and link its subjects to principals.

import { Resource } from "../client/resource.js";
import { joinList } from "../text/format.js";
import { code } from "../text/untrusted.js";
import { changeMessage } from "../ui/action.js";
import { card, field, notice, table } from "../ui/components.js";
import { fixedView, openConfirmDialog } from "../ui/dialog.js";
import { h } from "../ui/dom.js";
import { bind, verbatimInput } from "../ui/form.js";

/** @import { PrincipalInfo, SsoInfo } from "../api.js" */
/** @import { ViewContext } from "../layout.js" */

export class SingleSignOn {
  #session;
  /** @type {Resource<SsoInfo | undefined>} */
  #settings;

  /** @param {ViewContext} context */
  constructor({ session, signal }) {
    this.#session = session;
    this.#settings = new Resource(signal, () => session.find("/sso"));
  }

  card() {
    if (!this.#settings.value) return null;
    const { issuer, mappings, unlinked_voters } = this.#settings.value;
    const rows = mappings.map(({ group, roles, namespaces, groups }, key) => ({
      key,
      cells: [code(group), roles?.join(", "), joinList((namespaces ?? []).map(code)), groups?.join(", ")],
    }));
    return card(
      "Single sign-on",
      h("p", "People sign in at ", code(issuer), ", and get what their groups there are mapped to."),
      table(["Provider's group", "Roles", "Namespaces", "Groups"], rows),
      unlinked_voters.length > 0 &&
        notice(
          "warn",
          `Each of these would be a second voter by signing in, until linked: ${unlinked_voters.join(", ")}.`,
        ),
    );
  }

  /** @param {PrincipalInfo} principal */
  linkButton({ name, sso }) {
    if (sso && !name.startsWith("sso:"))
      return h("button.small", { onclick: () => this.#confirmUnlink(name) }, "Unlink…");
    const isUnlinkedVoter = this.#settings.value?.unlinked_voters.includes(name);
    return isUnlinkedVoter && h("button.small", { onclick: () => this.#confirmLink(name) }, "Link…");
  }

  /** @param {string} name */
  #confirmLink(name) {
    const form = { subject: "" };
    openConfirmDialog({
      title: `Link ${name} to single sign-on`,
      createView: () => () => [
        h("p", `Whoever has this subject signs in as ${name}, whose roles then follow the provider's groups.`),
        field(
          "Subject",
          verbatimInput({ required: true, ...bind(form, "subject") }),
          "The sub claim of their token. If they have signed in before, this page shows it, and that principal is removed.",
        ),
      ],
      confirmLabel: "Sign and link",
      onConfirm: async () => {
        const body = JSON.stringify({ subject: form.subject.trim() });
        return changeMessage(
          await this.#session.sendSigned("PUT", `/principals/${name}/sso`, body),
          `${name} is linked.`,
        );
      },
    });
  }

  /** @param {string} name */
  #confirmUnlink(name) {
    openConfirmDialog({
      title: `Unlink ${name}?`,
      createView: fixedView(h("p", "The devices that signed in through the provider are revoked, with their votes.")),
      confirmLabel: "Unlink",
      danger: true,
      onConfirm: async () =>
        changeMessage(await this.#session.sendSigned("DELETE", `/principals/${name}/sso`), `${name} is unlinked.`),
    });
  }
}
