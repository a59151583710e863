// Shows a request's quorum: the approvals that it needs, who has voted, and who still can.

import { joinList, plural } from "../text/format.js";
import { timeAgo } from "../text/time.js";
import { prose } from "../text/untrusted.js";
import { notice } from "../ui/components.js";
import { h } from "../ui/dom.js";
import { wasDecidedAutomatically } from "./state.js";

/** @import { Decision, Mode, Quorum, VoteInfo } from "../api.js" */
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
 * What the voter did, in the past tense.
 * @param {{decision?: Decision, mode?: Mode | null}} vote
 */
export function describeVote({ decision, mode }) {
  if (decision === "deny") return "denied";
  return mode === "simulate" ? "approved a simulation" : "approved";
}

/**
 * @param {FullRequest} request
 * @param {string} principal The signed-in principal, who is shown as "you".
 */
export function quorumView(request, principal) {
  const { quorum, votes, status, decided_by } = request;
  if (wasDecidedAutomatically(request)) {
    const decider = decided_by === "policy" ? "policy" : h("a", { href: "grants" }, "a grant");
    return h("p", "None: ", decider, " decided it.");
  }

  /** @param {string} name */
  const nameView = (name) => h("strong", name === principal ? "you" : name);
  const hasCandidates = status === "pending" && quorum.candidates.length > 0;
  return [
    h(
      "p",
      `Needs ${plural(quorum.required, "approval")}`,
      quorum.roles.length > 0 && [" from the role ", joinList(quorum.roles, " or ")],
      quorum.including.length > 0 && [", including ", joinList(quorum.including.map(nameView), " and ")],
      ".",
    ),
    votes.length > 0 && h("ul.votes", votes.map(voteView)),
    hasCandidates && h("p", "Can still sign: ", joinList(quorum.candidates.map(nameView)), "."),
    quorum.reason && notice("warn", "As things stand it cannot be approved: ", prose(quorum.reason), "."),
  ];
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
