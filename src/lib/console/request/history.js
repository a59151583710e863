// Shows a request's history. It comes from the audit log if the user may read the log, and otherwise from
// the request's own votes and timestamps.

import { describeAuditEntry, describeAuthority, describeVote } from "../text/audit-entry.js";
import { humanize } from "../text/format.js";
import { absoluteTime } from "../text/time.js";
import { prose } from "../text/untrusted.js";
import { h } from "../ui/dom.js";

/** @import { Session } from "../client/session.js" */
/** @import { AuditEntry } from "../text/audit-entry.js" */
/** @import { FullRequest } from "./review.js" */
/** @typedef {{at: string, description: string}} HistoryItem */

/** @param {HistoryItem[]} items */
export function historyView(items) {
  return h(
    "ol.history",
    items.map(({ at, description }) => h("li", prose(description), h("span.muted", absoluteTime(at)))),
  );
}

/**
 * @param {Session} session
 * @param {FullRequest} request
 * @returns {Promise<HistoryItem[]>}
 */
export async function loadHistory(session, request) {
  if (!session.hasTenantWideRole("audit_reader")) return historyFromRequest(request);

  /** @type {{entries: AuditEntry[]}} */
  const { entries } = await session.get(`/audit?request=${request.id}&limit=1000`);
  return entries.map((entry) => ({ at: entry.at, description: describeAuditEntry(entry) }));
}

/**
 * @param {FullRequest} request
 * @returns {HistoryItem[]}
 */
function historyFromRequest({ created_at, requested_by, votes, decided_at, decided_by, status, rule }) {
  const items = [{ at: created_at, description: `Request created by ${requested_by}` }];
  for (const vote of votes) {
    items.push({ at: vote.at, description: `${vote.by} ${describeVote(vote)}` });
  }
  if (decided_at && decided_by) {
    const isApproved = status === "approved" || status === "consumed";
    const approval = votes.some((vote) => vote.by === decided_by) ? "Quorum met" : "Approved";
    const description = `${isApproved ? approval : humanize(status)} by ${describeAuthority(decided_by, rule)}`;
    items.push({ at: decided_at, description });
  }
  return items;
}
