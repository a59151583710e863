// Shows a request's history. It comes from the audit log if the user may read the log, and otherwise from
// the request's own votes and timestamps.

import { humanize } from "../text/format.js";
import { absoluteTime } from "../text/time.js";
import { prose } from "../text/untrusted.js";
import { h } from "../ui/dom.js";
import { describeVote } from "./quorum.js";

/** @import { Decision, Entry, Mode } from "../api.js" */
/** @import { Session } from "../client/session.js" */
/** @import { FullRequest } from "./review.js" */

/**
 * The fields of an audit entry that depend on its event, and that the API's schema therefore leaves open.
 * @typedef {object} AuditEventFields
 * @property {string | null} [request_id]
 * @property {string} [by]
 * @property {Decision} [decision]
 * @property {Mode} [mode]
 * @property {string} [principal]
 * @property {string} [action]
 * @property {string} [outcome]
 * @property {string} [cause]
 * @property {string} [channel]
 */

/** @typedef {Entry & AuditEventFields} AuditEntry */
/** @typedef {{at: string, description: string}} HistoryItem */

/**
 * @param {Session} session
 * @param {FullRequest} request
 */
export async function historyView(session, request) {
  const items = session.hasTenantWideRole("auditor")
    ? await historyFromAuditLog(session, request.id)
    : historyFromRequest(request);
  return h(
    "ol.history",
    items.map(({ at, description }) => h("li", prose(description), h("span.muted", absoluteTime(at)))),
  );
}

/** @param {AuditEntry} entry */
export function describeAuditEntry(entry) {
  if (entry.event === "APPROVAL_DECISION_RECORDED") return `${entry.by} ${describeVote(entry)}`;

  const actor = entry.by ? ` by ${entry.by}` : "";
  const details = [entry.outcome, entry.channel, entry.cause].filter(Boolean).join(", ");
  return humanize(entry.event) + actor + (details ? `: ${details}` : "");
}

/**
 * @param {Session} session
 * @param {string} requestId
 * @returns {Promise<HistoryItem[]>}
 */
async function historyFromAuditLog(session, requestId) {
  /** @type {{entries: AuditEntry[]}} */
  const { entries } = await session.get(`/audit?request=${requestId}&limit=1000`);
  return entries.map((entry) => ({ at: entry.at, description: describeAuditEntry(entry) }));
}

/**
 * @param {FullRequest} request
 * @returns {HistoryItem[]}
 */
function historyFromRequest({ created_at, requested_by, votes, decided_at, decided_by, status }) {
  const items = [{ at: created_at, description: `Request created by ${requested_by}` }];
  for (const vote of votes) {
    items.push({ at: vote.at, description: `${vote.by} ${describeVote(vote)}` });
  }
  if (decided_at) {
    const result = status === "approved" || status === "consumed" ? "Quorum met" : humanize(status);
    items.push({ at: decided_at, description: `${result} by ${decided_by}` });
  }
  return items;
}
