// Makes, lists and withdraws invites. The People and Account pages share it.

import { nodeTime } from "../client/clock.js";
import { Resource } from "../client/resource.js";
import { absoluteTime, formatDuration, timeLeft } from "../text/time.js";
import { code } from "../text/untrusted.js";
import { card, field, notice, table } from "../ui/components.js";
import { fixedView, openConfirmDialog } from "../ui/dialog.js";
import { h } from "../ui/dom.js";
import { bind, select } from "../ui/form.js";
import { qrCode } from "../ui/qr-code.js";
import { collectionView } from "../ui/resource-view.js";
import { openSecretDialog } from "../ui/secret-dialog.js";

/** @import { InviteInfo, IssuedInvite, PrincipalInfo, Proposed } from "../api.js" */
/** @import { Collection } from "../client/collection.js" */
/** @import { Session } from "../client/session.js" */

/** Each value is a number of seconds. */
const LIFETIMES = [
  { value: "3600", label: "An hour" },
  { value: "86400", label: "A day" },
  { value: "604800", label: "A week" },
  { value: "2592000", label: "30 days" },
];

/**
 * @param {Session} session
 * @param {string} name The principal to invite.
 */
export function openInviteDialog(session, name) {
  const form = { lifetime: "" };

  /** A device that someone adds for themselves ends no later than the one that invited it. */
  async function loadLatestEnd() {
    if (name !== session.me.principal) return null;
    /** @type {PrincipalInfo} */
    const { credentials } = await session.get(`/principals/${name}`);
    return credentials.find(({ id }) => id === session.me.credential)?.expires_at ?? null;
  }

  /** @param {Resource<string | null>} latestEnd */
  function lifetimeField({ value: end }) {
    if (end === undefined) return h("p.muted", { "aria-busy": true }, "Loading…");

    const shorter = LIFETIMES.filter(({ value }) => !end || nodeTime() + 1000 * Number(value) < Date.parse(end));
    const longest = { value: "", label: end ? "As long as this sign-in" : "Until it is revoked" };
    const hint = end && ["It ends with this browser's own sign-in at the latest, on ", absoluteTime(end), "."];
    return field("The sign-in lasts", select([longest, ...shorter], bind(form, "lifetime")), hint);
  }

  openConfirmDialog({
    title: `Invite a device for ${name}`,
    createView({ signal }) {
      const latestEnd = new Resource(signal, loadLatestEnd);
      return () => lifetimeField(latestEnd);
    },
    confirmLabel: "Make invite link",
    async onConfirm() {
      const body = JSON.stringify({ lifetime: Number(form.lifetime) || undefined });
      showInviteLink(name, await session.sendSigned("POST", `/principals/${name}/invites`, body));
    },
  });
}

/**
 * @param {string} name
 * @param {IssuedInvite & Partial<Proposed>} invite
 */
function showInviteLink(name, { url, qr_code, expires_at, approval }) {
  const validity = approval ? "within a day of its approval." : ["until ", absoluteTime(expires_at), "."];
  openSecretDialog({
    title: `Invite link for ${name}`,
    explanation: [
      h("p", `Whoever accepts it can act and sign as ${name}. It is shown only now, and works once, `, validity),
      qrCode(qr_code ?? [], "The link as a QR code"),
      !url.startsWith("https:") &&
        notice("plain", "A phone can use this link only once the node has an HTTPS address as its public_url."),
    ],
    label: "Link",
    secret: url,
    proposal: approval,
  });
}

/**
 * @param {Session} session
 * @param {Collection<InviteInfo>} invites
 * @param {(invite: InviteInfo) => boolean} [isShown]
 */
export function invitesCard(session, invites, isShown = () => true) {
  /** @param {InviteInfo} invite */
  function row(invite) {
    const withdrawButton = h("button.small", { onclick: () => confirmWithdraw(session, invite) }, "Withdraw…");
    const cells = [
      code(invite.principal),
      invite.created_by,
      timeLeft(invite.expires_at),
      signInEnd(invite),
      withdrawButton,
    ];
    return { key: invite.id, cells };
  }

  const none = h("p.muted", "No invite is open.");
  /** @param {InviteInfo[]} items */
  const render = (items) =>
    items.some(isShown)
      ? table(["For", "Made by", "Works", "Sign-in lasts", "Change"], items.filter(isShown).map(row))
      : none;
  return card("Open invites", collectionView(invites, render, none));
}

/** @param {InviteInfo} invite */
function signInEnd({ lifetime, credential_expires_at }) {
  const duration = lifetime ? formatDuration(1000 * Number(lifetime)) : null;
  if (!credential_expires_at) return duration ?? "Until revoked";
  return [duration ? `${duration}, and at most until ` : "Until ", absoluteTime(credential_expires_at)];
}

/**
 * @param {Session} session
 * @param {InviteInfo} invite
 */
function confirmWithdraw(session, { id, principal }) {
  openConfirmDialog({
    title: `Withdraw the invite for ${principal}?`,
    createView: fixedView(h("p", "Its link stops working.")),
    confirmLabel: "Withdraw",
    danger: true,
    async onConfirm() {
      await session.sendSigned("DELETE", `/principals/${principal}/invites/${id}`);
      return notice("good", "The invite is withdrawn.");
    },
  });
}
