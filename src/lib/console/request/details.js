// The stateless sections of a request's view: its status, its result, its rule and its identifiers.

import { describeAuthority } from "../text/audit-entry.js";
import { formatAmount, humanize } from "../text/format.js";
import { timeLeft } from "../text/time.js";
import { code, prose } from "../text/untrusted.js";
import { definitionList, notice, riskBadge, statusBadge } from "../ui/components.js";
import { h } from "../ui/dom.js";
import { rawJsonView } from "./json-view.js";
import { grantView, quorumProgress } from "./quorum.js";
import { decidingGrantId, isProposal, wasDecidedAutomatically } from "./state.js";

/** @import { GrantInfo } from "../api.js" */
/** @import { Child, View } from "../ui/dom.js" */
/** @import { FullRequest, Review } from "./review.js" */

/** @param {FullRequest} request */
export function statusBadges(request) {
  return [
    statusBadge(request.status),
    request.erased && h("span.badge.plain", "Erased"),
    riskBadge(request.risk_tier),
    request.effective_mode === "simulate" && h("span.badge.info", "Simulation only"),
    !wasDecidedAutomatically(request) && quorumProgress(request.quorum),
    request.status === "pending" && timeLeft(request.expires_at),
  ];
}

/**
 * Says what became of a request that is no longer pending.
 * @param {FullRequest} request
 * @param {GrantInfo | undefined} grant The grant that decided it.
 * @param {boolean} isSuspended Whether its requester is suspended.
 */
export function resultNotice(request, grant, isSuspended) {
  const { status, decided_by, reason, outcome, origin, expires_at } = request;
  if (isSuspended && !origin && (status === "pending" || status === "approved")) {
    return notice(
      "warn",
      code(request.requested_by),
      " is suspended, so it cannot use an approval until it is resumed.",
    );
  }
  if (status === "pending") return null;
  if (status === "expired") return notice("warn", "This request expired, so it will not run.");
  if (status === "denied" || status === "cancelled") {
    const tone = status === "denied" ? "bad" : "plain";
    const grantId = decidingGrantId(request);
    const decider = grantId ? grantView(grantId, grant) : prose(describeAuthority(decided_by ?? "", request.rule));
    return notice(tone, `${humanize(status)} by `, decider, quoteOrFullStop(reason));
  }
  if (origin) return notice("good", `It is ${status} here, and ${origin.status} at ${origin.peer}.`);
  if (status === "approved")
    return notice("good", "Approved, and waiting for the agent to use it: ", timeLeft(expires_at), ".");

  // The request has been consumed.
  if (isProposal(request)) return notice("good", "The change has been made.");
  if (outcome?.state === "unknown") return notice("good", "Released to the agent, which has not reported an outcome.");
  const tone = outcome?.state === "failed" ? "warn" : "good";
  return notice(tone, `Released. The agent reports that it ${outcome?.state}`, quoteOrFullStop(outcome?.detail));
}

/**
 * Ends a sentence, with a quotation if there is one.
 * @param {string | null | undefined} text
 */
function quoteOrFullStop(text) {
  return text ? [": ", h("q", prose(text))] : ".";
}

/** @param {FullRequest} request */
export function ruleView({ rule, rule_reason, action_class, amount = null, drifted, policy_version, origin }) {
  return [
    rule_reason && h("p", prose(rule_reason)),
    definitionList({
      Name: code(rule),
      Class: humanize(action_class),
      Amount: amount !== null && formatAmount(amount),
      Policy: `Version ${policy_version}${drifted ? ", which has changed since" : ""}`,
      Home: origin && `The peer ${origin.peer}, where it is ${origin.status}`,
    }),
  ];
}

/**
 * The raw JSON can be large, so it is rendered only when the user expands the section.
 * @param {Review} review
 * @returns {View}
 */
export function identifiersView({ request, digest }) {
  /** @type {Child} */
  let rawJson;
  const digestSource = request.erased ? " as recorded, which can no longer be checked" : " computed in this browser";
  const rawValues = request.erased ? [] : [request.arguments, ...(request.context ? [request.context] : [])];
  const summary = h("summary", request.erased ? "Ids and digest" : "Ids, digest and exact JSON");
  const identifiers = definitionList({
    Id: code(request.id),
    Session: code(request.session),
    Correlation: typeof request.correlation_id === "string" && code(request.correlation_id),
    Digest: [code(digest), h("small", digestSource)],
  });

  const ontoggle = () => (rawJson ??= rawValues.map(rawJsonView));
  return () => h("details.identifiers", { key: String(request.erased), ontoggle }, summary, identifiers, rawJson);
}
