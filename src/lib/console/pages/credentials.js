// Lists and revokes a principal's credentials, and creates invites. The People and Account pages share it.

import { shortId } from "../text/format.js";
import { absoluteTime, timeAgo } from "../text/time.js";
import { prose } from "../text/untrusted.js";
import { asyncHandler } from "../ui/async.js";
import { field, notice, select, statusBadge, table } from "../ui/components.js";
import { openConfirmDialog, openDialog } from "../ui/dialog.js";
import { h } from "../ui/dom.js";
import { qrCode } from "../ui/qr-code.js";
import { changeNotice, proposalNotice } from "./change-notice.js";

/** @import { CredentialInfo, IssuedInvite, PrincipalInfo, Proposed } from "../api.js" */
/** @import { Session } from "../client/session.js" */
/** @import { Child } from "../ui/dom.js" */

const SIGNING_LABELS = { none: "API key", hmac: "API key and secret", ed25519: "Device key" };
/** Each value is a number of seconds. */
const LIFETIMES = [
  { value: "", label: "Until it is revoked" },
  { value: "3600", label: "An hour" },
  { value: "86400", label: "A day" },
  { value: "604800", label: "A week" },
  { value: "2592000", label: "30 days" },
];

/** @param {string} name */
export const principalPath = (name) => `/principals/${encodeURIComponent(name)}`;

/**
 * @param {Session} session
 * @param {string} name The principal to invite.
 */
export function openInviteDialog(session, name) {
  const lifetimeSelect = select(LIFETIMES);
  openConfirmDialog({
    title: `Invite a device for ${name}`,
    content: field("The sign-in lasts", lifetimeSelect),
    confirmLabel: "Make invite link",
    async onConfirm() {
      const body = JSON.stringify({ lifetime: Number(lifetimeSelect.value) || undefined });
      showInviteLink(name, await session.sendSigned("POST", `${principalPath(name)}/invites`, body));
    },
  });
}

/**
 * @param {string} name
 * @param {IssuedInvite & Partial<Proposed>} invite
 */
function showInviteLink(name, invite) {
  const link = h("textarea", { readonly: true, rows: 4 }, invite.url);
  link.onfocus = () => link.select();

  const output = h("div", { role: "status" });
  const copyLink = asyncHandler(output, async () => {
    await navigator.clipboard.writeText(invite.url);
    return notice("good", "Copied.");
  });

  const validity = invite.approval
    ? "after the proposal is approved."
    : ["until ", absoluteTime(invite.expires_at), "."];
  openDialog(`Invite link for ${name}`, (close) => [
    invite.approval && proposalNotice(invite.approval),
    h("p", `Whoever accepts it can act and sign as ${name}. It is shown only now, and works once, `, validity),
    qrCode(invite.qr_code ?? [], "The link as a QR code"),
    !invite.url.startsWith("https:") &&
      notice("plain", "A phone can use this link only once the node has an HTTPS address as its public_url."),
    field("Link", link),
    output,
    h(
      "div.buttons.end",
      h("button", { onclick: close }, "Done"),
      h("button.primary", { onclick: copyLink }, "Copy link"),
    ),
  ]);
}

/**
 * @param {Session} session
 * @param {PrincipalInfo} principal
 * @param {(message: Child) => Promise<void>} onChange Called after a revocation, with a notice to show.
 */
export function credentialsTable(session, { name, credentials }, onChange) {
  if (credentials.length === 0) return h("p.muted", "No credentials yet.");

  /** @param {CredentialInfo} credential */
  function confirmRevoke(credential) {
    openConfirmDialog({
      title: "Revoke this credential?",
      content: h(
        "p",
        credentialLabel(credential),
        ` stops working at once, with the devices that it invited for ${name}. Their votes on open requests stop counting.`,
      ),
      confirmLabel: "Revoke",
      danger: true,
      async onConfirm() {
        const response = await session.sendSigned("DELETE", `${principalPath(name)}/credentials/${credential.id}`);
        await onChange(changeNotice(response, "The credential is revoked."));
      },
    });
  }

  /** @param {CredentialInfo} credential */
  function row(credential) {
    const { id, signing, issued_by, created_at, expires_at, state } = credential;
    return [
      [credentialLabel(credential), id === session.me.credential && h("small", " (this browser)")],
      SIGNING_LABELS[signing],
      [timeAgo(created_at), ` by ${issued_by}`],
      [statusBadge(state), expires_at && state === "active" && h("small", " until ", absoluteTime(expires_at))],
      h("button.small", { onclick: () => confirmRevoke(credential) }, "Revoke…"),
    ];
  }

  return table(["Credential", "Kind", "Issued", "State", "Change"], credentials.map(row));
}

/** @param {CredentialInfo} credential */
function credentialLabel({ label, id }) {
  return prose(label ?? shortId(id));
}
