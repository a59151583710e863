// Shows a request's quorum: the approvals that it needs, who has voted, and who still can.

import { describeVote } from "../text/audit-entry.js";
import { joinList, plural } from "../text/format.js";
import { timeAgo } from "../text/time.js";
import { code, prose } from "../text/untrusted.js";
import { grantLink, notice } from "../ui/components.js";
import { h } from "../ui/dom.js";
import { decidingGrantId, wasDecidedAutomatically } from "./state.js";

/** @import { EscalationInfo, GrantInfo, Quorum, VoteInfo } from "../api.js" */
/** @import { FullRequest } from "./review.js" */

/** A larger quorum is shown without dots. */
const MAX_DOTS = 5;

/**
 * Shows "1 of 2", after one dot for each required approval.
 * @param {Quorum} quorum
 */
export function quorumProgress({ received, required }) {
  const dotCount = required > MAX_DOTS ? 0 : required;
  const dots = Array.from({ length: dotCount }, (_, index) => h(index < received ? "i.filled" : "i"));
  return h("span.quorum-progress", dots, `${received} of ${required}`, h("span.visually-hidden", " approvals"));
}

/**
 * Links to a grant, and names the people who signed it if the user may read it.
 * @param {string} id
 * @param {GrantInfo | undefined} grant
 */
export function grantView(id, grant) {
  if (!grant) return "a grant";

  let kind = "a grant";
  if (grant.remember) kind = grant.effect === "deny" ? "a remembered denial" : "a remembered approval";
  const signers = grant.approvers.map((name) => h("strong", name));
  return [grantLink(id, kind), " that ", joinList(signers, " and "), " signed"];
}

/**
 * @param {string} name A principal, or `group:<name>`.
 * @param {(name: string) => import("../ui/dom.js").Child} nameView
 */
const placeView = (name, nameView) =>
  name.startsWith("group:") ? ["a member of ", code(name.slice("group:".length))] : nameView(name);

/**
 * Who may give the approvals that a rule needs.
 * @param {{required: number, roles: string[], including: string[], voters?: string[]}} quorum
 * @param {(name: string) => import("../ui/dom.js").Child} nameView
 */
export function describeQuorum({ required, roles, including, voters = [] }, nameView) {
  /** @param {string} name */
  const voterView = (name) => placeView(name, nameView);
  const sources = [...roles.map((role, index) => (index === 0 ? `any ${role}` : role)), ...voters.map(voterView)];
  return [
    plural(required, "approval"),
    sources.length > 0 && [" from ", joinList(sources, " or ")],
    including.length > 0 && [", including ", joinList(including.map(voterView), " and ")],
  ];
}

/**
 * @param {FullRequest} request
 * @param {GrantInfo | undefined} grant The grant that decided it.
 * @param {string} principal The signed-in principal, who is shown as "you".
 */
export function quorumView(request, grant, principal) {
  const { quorum, votes, status } = request;
  if (wasDecidedAutomatically(request)) {
    const grantId = decidingGrantId(request);
    if (grantId) return h("p", "It was decided in advance, by ", grantView(grantId, grant), ".");
    return h("p", "None: the rule ", code(request.rule), " decided it.");
  }

  /** @param {string} name */
  const nameView = (name) => h("strong", name === principal ? "you" : name);
  const hasCandidates = status === "pending" && quorum.candidates.length > 0;
  return [
    h("p", "Needs ", describeQuorum(quorum, nameView), "."),
    votes.length > 0 && h("ul.votes", votes.map(voteView)),
    hasCandidates && h("p", "Can still sign: ", joinList(quorum.candidates.map(nameView)), "."),
    quorum.escalation && escalationView(quorum.escalation, nameView),
    quorum.reason && notice("warn", "As things stand it cannot be approved: ", prose(quorum.reason), "."),
  ];
}

/**
 * @param {EscalationInfo} escalation
 * @param {(name: string) => import("../ui/dom.js").Child} nameView
 */
function escalationView({ at, escalated, voters }, nameView) {
  const added = joinList(
    voters.map((name) => placeView(name, nameView)),
    " or ",
  );
  if (escalated) return h("p", "It was escalated ", timeAgo(at), ", to ", added, ".");
  return h("p", `If it is still waiting at ${new Date(at).toLocaleTimeString()}, it is escalated to `, added, ".");
}

/** @param {VoteInfo} vote */
function voteView(vote) {
  const rememberedFor = vote.remember === "session" ? "for the session" : "until revoked";
  return h(
    `li.${vote.counts ? vote.decision : "void"}`,
    h("strong", vote.by),
    ` ${describeVote(vote)} `,
    h("span.muted", timeAgo(vote.at)),
    vote.remember !== "once" && `, to be remembered ${rememberedFor}`,
    !vote.counts && " (no longer counts)",
    vote.reason && h("blockquote", prose(vote.reason, { multiline: true })),
  );
}
