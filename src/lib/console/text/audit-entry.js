// Describes an entry of the audit log in one sentence: who did what, and to whom.

import { humanize, shortId, shorten } from "./format.js";
import { canonicalJson, isObject, sortedEntries } from "./json.js";

/** @import { Decision, Entry, Mode } from "../api.js" */
/** @import { JsonValue } from "./json.js" */

/**
 * The fields of an audit entry that depend on its event, and that the API's schema therefore leaves open.
 * @typedef {object} AuditEventFields
 * @property {string | null} [request_id]
 * @property {string} [by]
 * @property {Decision} [decision]
 * @property {Mode} [mode]
 * @property {string} [principal]
 * @property {string} [credential]
 * @property {string} [action]
 * @property {string} [rule]
 * @property {string} [authority]
 * @property {string[]} [approvers]
 * @property {string} [outcome]
 * @property {string} [cause]
 * @property {string} [channel]
 * @property {string} [grant]
 * @property {string} [proposal]
 * @property {JsonValue} [change]
 */

/** @typedef {Entry & AuditEventFields} AuditEntry */

const MAX_DETAILS_LENGTH = 240;
/** The fields of a grant that say what it covers. */
const GRANT_FIELDS = ["effect", "principal", "action", "namespace", "rule", "approvers"];

/**
 * What the voter did, in the past tense.
 * @param {{decision?: Decision, mode?: Mode | null}} vote
 */
export function describeVote({ decision, mode }) {
  if (decision === "deny") return "denied";
  return mode === "simulate" ? "approved a simulation" : "approved";
}

/**
 * Names who decided a request, which may be the policy, a grant or the node itself.
 * @param {string} by
 * @param {string} [rule]
 */
export function describeAuthority(by, rule) {
  if (by === "policy") return rule ? `the rule ${rule}` : "the policy";
  if (by === "sweeper") return "the node";
  return by.startsWith("grant:") ? `the grant ${shortId(by)}` : by;
}

/** @param {AuditEntry} entry */
export function describeAuditEntry(entry) {
  const { event, by, authority, rule, approvers = [] } = entry;
  if (event === "APPROVAL_DECISION_RECORDED") return `${by} ${describeVote(entry)}`;
  if (event === "APPROVAL_QUORUM_MET" && authority) {
    if (authority === "policy") return `Allowed by the rule ${rule}`;
    if (authority === "home") return `Approved at its home, ${by}`;
    const signers = `${approvers.join(", ")}, under the rule ${rule}`;
    return authority === "votes"
      ? `Quorum met by ${signers}`
      : `Approved by ${describeAuthority(authority)} of ${signers}`;
  }

  if (event === "APPROVAL_QUORUM_FAILED") return "Its approvals stopped counting, so it needs votes again";

  const actor = by ? ` by ${describeAuthority(by)}` : "";
  const details = [entry.outcome, entry.channel, entry.cause, describeSubject(entry)].filter(Boolean).join(", ");
  return humanize(event) + actor + (details ? `: ${shorten(details, MAX_DETAILS_LENGTH)}` : "");
}

/** @param {AuditEntry} entry */
function describeSubject({ event, change = null, principal, credential, rule }) {
  if (event === "APPROVAL_REQUEST_CREATED") return `rule ${rule}`;
  if (event.startsWith("CREDENTIAL_") && principal && credential) {
    return `${shortId(credential)} of ${principal}${event === "CREDENTIAL_KEPT" ? ", which outlived its inviter" : ""}`;
  }
  if (!isObject(change)) return principal;
  if (event === "GRANT_CREATED")
    return describeValue(Object.fromEntries(GRANT_FIELDS.map((key) => [key, change[key]])));
  if (!Object.hasOwn(change, "after")) return describeValue(change);

  const { name, after } = change;
  if (event === "POLICY_SET") return `${String(after).split("\n").length} lines`;
  const settings = describeValue(after);
  return settings ? `${describeValue(name)} (${settings})` : describeValue(name);
}

/**
 * Empty values are left out.
 * @param {JsonValue | undefined} value
 * @returns {string}
 */
function describeValue(value = null) {
  if (value === null) return "";
  if (Array.isArray(value)) return value.map(describeValue).join(", ");
  if (!isObject(value)) return typeof value === "string" ? value : canonicalJson(value);

  const members = sortedEntries(value).map(([key, member]) => [key.replaceAll("_", " "), describeValue(member)]);
  return members.flatMap(([key, text]) => (text ? `${key}: ${text}` : [])).join("; ");
}
