// One row of the list of requests. Rows have a fixed height, so updating one never moves another.

import { quorumProgress } from "../request/quorum.js";
import { isProposal } from "../request/state.js";
import { shortId } from "../text/format.js";
import { timeAgo, timeLeft } from "../text/time.js";
import { code, escapeText, prose } from "../text/untrusted.js";
import { riskBadge, statusBadge } from "../ui/components.js";
import { h, setChildren } from "../ui/dom.js";

/** @import { Approval } from "../api.js" */

/** More characters than a row has room for. Cutting a summary here only saves rendering work. */
const MAX_SUMMARY_LENGTH = 300;

export class RequestRow {
  /** The changeable fields as they were last rendered, so that an unchanged row is not rendered again. */
  #renderedState = "";

  /**
   * @param {Approval} request
   * @param {() => void} onSelectionChange
   */
  constructor(request, onSelectionChange) {
    const label = `Select ${escapeText(request.action)} ${shortId(request.id)}`;
    this.request = request;
    this.checkbox = h("input", { type: "checkbox", "aria-label": label, onchange: onSelectionChange });
    this.link = h("a");
    this.element = h("li.row", { "data-id": request.id }, h("label.checkbox-cell", this.checkbox), this.link);
  }

  /**
   * @param {Approval} request
   * @param {{isStale: boolean}} options A stale request no longer matches the list's filters.
   */
  update(request, { isStale }) {
    this.request = request;
    const { status, quorum, can_approve, expires_at, effective_mode, risk_tier, erased } = request;
    const state = JSON.stringify([
      isStale,
      status,
      quorum.received,
      quorum.required,
      can_approve,
      expires_at,
      effective_mode,
      risk_tier,
      erased,
    ]);
    if (state === this.#renderedState) return;
    this.#renderedState = state;

    this.element.classList.toggle("stale", isStale);
    this.checkbox.disabled = isStale || !can_approve;
    if (this.checkbox.disabled) this.checkbox.checked = false;

    const isPending = status === "pending" && !isStale;
    setChildren(
      this.link,
      h("span.line", h("strong.truncate", code(request.action)), rowBadge(request, isStale)),
      h("span.truncate.row-summary", rowSummary(request)),
      h(
        "span.line.muted",
        h(
          "span.truncate",
          prose(request.agent_id),
          " · ",
          prose(request.namespace),
          effective_mode === "simulate" && " · simulation",
        ),
        isPending && quorumProgress(quorum),
        isPending ? timeLeft(expires_at) : timeAgo(request.created_at),
      ),
    );
  }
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
  if (description && !isProposal(request)) return code(description);
  if (!summary) return isProposal(request) ? "A change to the gate itself" : "No summary";

  const ellipsis = summary.length > MAX_SUMMARY_LENGTH ? "…" : "";
  return h("q", prose(summary.slice(0, MAX_SUMMARY_LENGTH) + ellipsis));
}
