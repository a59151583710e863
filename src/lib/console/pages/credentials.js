// Lists, renames, revokes and issues a principal's credentials. The People and Account pages share it.

import { NODE_URL } from "../client/http.js";
import { Resource } from "../client/resource.js";
import { shellQuote, shortId } from "../text/format.js";
import { absoluteTime, timeAgo } from "../text/time.js";
import { code, prose } from "../text/untrusted.js";
import { field, notice, statusBadge, table } from "../ui/components.js";
import { openConfirmDialog } from "../ui/dialog.js";
import { h } from "../ui/dom.js";
import { bind, memberCheckbox } from "../ui/form.js";
import { openSecretDialog } from "../ui/secret-dialog.js";
import { lockoutWarning, withoutCredentials } from "./lockout.js";

/** @import { CredentialInfo, IssuedCredential, PrincipalInfo, Proposed } from "../api.js" */
/** @import { Session } from "../client/session.js" */

const SIGNING_LABELS = { none: "API key", hmac: "API key and secret", ed25519: "Device key" };

/** @param {CredentialInfo} credential */
const credentialLabel = ({ label, id }) => prose(label ?? shortId(id));

/**
 * @param {Session} session
 * @param {PrincipalInfo} principal
 */
export function credentialsTable(session, principal) {
  if (principal.credentials.length === 0) return h("p.muted", "No credentials yet.");

  /** @param {CredentialInfo} credential */
  function row(credential) {
    const { id, signing, issued_by, created_at, expires_at, state, parent, outlived } = credential;
    const inviter = principal.credentials.find((other) => other.id === parent);
    let origin = [" by ", inviter ? credentialLabel(inviter) : issued_by];
    if (outlived) origin = [". It outlived the device that invited it"];

    const cells = [
      [credentialLabel(credential), id === session.me.credential && h("small", " (this browser)")],
      SIGNING_LABELS[signing],
      [timeAgo(created_at), origin],
      [statusBadge(state), expires_at && state === "active" && h("small", " until ", absoluteTime(expires_at))],
      h(
        "div.buttons",
        h("button.small", { onclick: () => openRenameDialog(session, principal.name, credential) }, "Rename…"),
        h("button.small", { onclick: () => openRevokeDialog(session, principal, credential) }, "Revoke…"),
      ),
    ];
    return { key: id, cells };
  }

  return table(["Credential", "Kind", "Issued", "State", "Change"], principal.credentials.map(row));
}

/**
 * The other credentials that are revoked with `id`, unless they are kept. `credentials` has the oldest first.
 * @param {CredentialInfo[]} credentials
 * @param {string} id
 * @param {Set<string>} keep
 */
function revokedWith(credentials, id, keep) {
  const revoked = new Set([id]);
  return credentials.filter((other) => revoked.has(other.parent ?? "") && !keep.has(other.id) && revoked.add(other.id));
}

/**
 * @param {Session} session
 * @param {PrincipalInfo} principal
 * @param {CredentialInfo} credential
 */
function openRevokeDialog(session, principal, credential) {
  const { name } = principal;
  const signer = session.me.credential;
  // The device that signs is always kept. Any other may be a thief's, so it ends unless the user knows it.
  const keep = new Set([signer]);
  /** @type {Resource<PrincipalInfo> | undefined} */
  let latest;

  const credentials = () => (latest?.value ?? principal).credentials;
  const descendants = () => revokedWith(credentials(), credential.id, new Set());
  const ending = () => revokedWith(credentials(), credential.id, keep);

  /** @param {CredentialInfo} device */
  function deviceChoice(device) {
    const isSigner = device.id === signer;
    const staysWithInviter = !keep.has(device.id) && !ending().includes(device);
    const fixed = isSigner || staysWithInviter ? { checked: true, disabled: true } : {};
    return h(
      "label.check",
      { key: device.id },
      memberCheckbox(keep, device.id, fixed),
      h(
        "span",
        ["Keep ", credentialLabel(device), isSigner && " (this browser)"],
        h("small", " added ", absoluteTime(device.created_at), staysWithInviter && ", by a device that you keep"),
      ),
    );
  }

  openConfirmDialog({
    title: "Revoke this credential?",
    createView({ signal }) {
      latest = new Resource(signal, () => session.get(`/principals/${name}`));
      const endingIds = () => [credential, ...ending()].map(({ id }) => id);
      const warning = lockoutWarning(session, signal, name, (owner) => withoutCredentials(owner, endingIds()));
      return () => {
        const choices = descendants().filter(({ state }) => state === "active");
        return [
          h("p", credentialLabel(credential), " stops working at once, and its votes on open requests stop counting."),
          credential.id === signer &&
            notice("warn", "This is the browser that you are using, so you will be signed out."),
          choices.length > 0 &&
            h(
              "fieldset",
              h("legend", "The devices that it invited end too. Keep only those that you know."),
              choices.map(deviceChoice),
            ),
          warning(),
        ];
      };
    },
    confirmLabel: "Revoke",
    danger: true,
    async onConfirm() {
      const kept = descendants().filter(({ id }) => keep.has(id));
      const body = JSON.stringify({ keep: kept.map(({ id }) => id) });
      await session.sendSigned("POST", `/principals/${name}/credentials/${credential.id}/revoke`, body);
      return notice("good", "The credential is revoked.");
    },
  });
}

/**
 * @param {Session} session
 * @param {string} name
 * @param {CredentialInfo} credential
 */
function openRenameDialog(session, name, credential) {
  const form = { label: credential.label ?? "" };
  openConfirmDialog({
    title: "Rename this credential",
    createView: () => () => field("Name", h("input", { required: true, maxlength: 60, ...bind(form, "label") })),
    confirmLabel: "Sign and rename",
    async onConfirm() {
      const label = form.label.trim();
      if (!label) throw new Error("Give it a name that is more than spaces.");
      await session.sendSigned(
        "PUT",
        `/principals/${name}/credentials/${credential.id}/label`,
        JSON.stringify({ label }),
      );
    },
  });
}

/**
 * Issues an API key that cannot sign, and shows it in a line that a shell takes.
 * @param {Session} session
 * @param {string} name
 */
export async function issueAgentKey(session, name) {
  /** @type {IssuedCredential & Partial<Proposed>} */
  const { api_key, approval } = await session.sendSigned("POST", `/principals/${name}/credentials`, "{}");
  openSecretDialog({
    title: `The key of ${name}`,
    explanation: h(
      "p",
      ["Paste this line where the agent runs. It is shown only now. ", code("countersign exec")],
      ", the hook, the MCP proxy and the Python client all read these variables.",
    ),
    label: "Line",
    secret: `export COUNTERSIGN_URL=${shellQuote(NODE_URL)} COUNTERSIGN_API_KEY=${shellQuote(api_key)}`,
    proposal: approval,
  });
}
