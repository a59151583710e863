// One row of the list of requests. Rows have a fixed height, so updating one never moves another.

import { quorumProgress } from "../request/quorum.js";
import { isProposal, proposalTitle } from "../request/state.js";
import { shorten } from "../text/format.js";
import { timeAgo, timeLeft } from "../text/time.js";
import { code, prose } from "../text/untrusted.js";
import { riskBadge, statusBadge } from "../ui/components.js";
import { h } from "../ui/dom.js";

/** @import { Approval } from "../api.js" */

/** More characters than a row has room for. Cutting a summary here only saves rendering work. */
const MAX_SUMMARY_LENGTH = 300;

/**
 * @param {Approval} request
 * @param {boolean} isStale A stale request no longer matches the list's filters.
 */
export function rowContent(request, isStale) {
  const isPending = request.status === "pending" && !isStale;
  return [
    h("span.line", h("strong.truncate", code(request.action)), rowBadge(request, isStale)),
    h("span.truncate.row-summary", rowSummary(request)),
    h(
      "span.line.muted",
      h(
        "span.truncate",
        prose(request.agent_id),
        " · ",
        prose(request.namespace),
        request.effective_mode === "simulate" && " · simulation",
      ),
      isPending && quorumProgress(request.quorum),
      isPending ? timeLeft(request.expires_at) : timeAgo(request.created_at),
    ),
  ];
}

/**
 * @param {Approval} request
 * @param {boolean} isStale
 */
function rowBadge({ status, risk_tier }, isStale) {
  if (isStale) return h("span.badge.plain", `No longer ${status}`);
  return status === "pending" ? riskBadge(risk_tier) : statusBadge(status);
}

/** @param {Approval} request */
function rowSummary(request) {
  const { description, summary, erased } = request;
  if (erased) return "Its contents were erased";
  if (isProposal(request)) return `A proposal to ${proposalTitle(request)}`;
  if (description) return code(description);
  return summary ? h("q", prose(shorten(summary, MAX_SUMMARY_LENGTH))) : "No arguments";
}
