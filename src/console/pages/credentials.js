// A principal's credentials: listing and revoking them, and inviting another device.

import { ago, moment } from "../text/time.js";
import { prose } from "../text/visible.js";
import { short } from "../text/words.js";
import { confirm, dialog } from "../ui/dialog.js";
import { h } from "../ui/dom.js";
import { acting, badge, field, notice, select, table } from "../ui/parts.js";
import { outcome } from "./changes.js";

/** @import { Session } from "../node/session.js" */
/** @import { Changed, Credential, Principal } from "../node/wire.js" */
/** @import { Child } from "../ui/dom.js" */

const KINDS = { none: "API key", hmac: "API key and secret", ed25519: "Device key" };

/** @param {string} name */
export const pathOf = (name) => `/principals/${encodeURIComponent(name)}`;

/** @param {Session} session @param {string} name */
export function invite(session, name) {
  const lifetime = select([["", "Until it is revoked"], ["3600", "An hour"], ["86400", "A day"], ["604800", "A week"], ["2592000", "30 days"]]);
  confirm({ title: `Invite a device for ${name}`, verb: "Make invite link" }, field("The sign-in lasts", lifetime), async () => {
    const reply = /** @type {Changed & {url: string, expires_at: string}} */ (
      await session.signed("POST", `${pathOf(name)}/invites`, JSON.stringify({ lifetime: Number(lifetime.value) || undefined }))
    );
    const [link, out] = [h("textarea", { readonly: true, rows: 4 }, reply.url), h("div", { role: "status" })];
    link.onfocus = () => link.select();
    const copy = acting(out, () => navigator.clipboard.writeText(reply.url).then(() => notice("good", "Copied.")));
    dialog(`Invite link for ${name}`, (close) => [
      reply.approval && outcome(reply, ""),
      h("p", `Whoever accepts it can act and sign as ${name}. It is shown only now, and works once, `,
        reply.approval ? "after the proposal is approved." : ["until ", moment(reply.expires_at), "."]),
      field("Link", link),
      out,
      h("div.buttons.end", h("button", { onclick: close }, "Done"), h("button.primary", { onclick: copy }, "Copy link")),
    ]);
  });
}

/** @param {Session} session @param {Principal} principal @param {(news: Child) => Promise<void>} onChange */
export function credentialsView(session, { name, credentials }, onChange) {
  /** @param {Credential} credential */
  function row({ id, label, signing, issued_by, created_at, expires_at, state }) {
    const title = () => prose(label ?? short(id));
    const warning = h("p", title(), ` stops working at once, with the devices that it invited for ${name}. Their votes on open requests stop counting.`);
    const onclick = () =>
      confirm({ title: "Revoke this credential?", verb: "Revoke", danger: true }, warning, async () =>
        onChange(outcome(await session.signed("DELETE", `${pathOf(name)}/credentials/${id}`), "The credential is revoked.")),
      );
    return [
      [title(), id === session.me.credential && h("small", " (this browser)")],
      KINDS[signing],
      [ago(created_at), ` by ${issued_by}`],
      [badge(state), expires_at && state === "active" && h("small", " until ", moment(expires_at))],
      h("button.small", { onclick }, "Revoke…"),
    ];
  }
  return credentials.length === 0 ? h("p.quiet", "No credentials yet.") : table(["Credential", "Kind", "Issued", "State", "Change"], credentials.map(row));
}
