// Who has signed, and who still can.

import { ago } from "../text/time.js";
import { prose } from "../text/visible.js";
import { listed, plural } from "../text/words.js";
import { h } from "../ui/dom.js";
import { notice } from "../ui/parts.js";

/** @import { Approval, Row, Vote } from "../node/wire.js" */

const PIP_LIMIT = 5;

/** @param {Row["quorum"]} quorum */
export function tally({ received, required }) {
  const pips = Array.from({ length: required > PIP_LIMIT ? 0 : required }, (_, at) => h(at < received ? "i.on" : "i"));
  return h("span.tally", pips, `${received} of ${required}`, h("span.unseen-label", " approvals"));
}

/** @param {{decision?: string, mode?: string | null}} vote */
export const verb = ({ decision, mode }) => (decision === "deny" ? "denied" : mode === "simulate" ? "approved a simulation" : "approved");

/** @param {Vote} vote */
const voteView = (vote) =>
  h(`li.${vote.counts ? vote.decision : "void"}`,
    h("strong", vote.by), ` ${verb(vote)} `, h("span.quiet", ago(vote.at)),
    vote.remember !== "once" && `, to be remembered ${vote.remember === "session" ? "for the session" : "until revoked"}`,
    !vote.counts && " (no longer counts)",
    vote.reason && h("blockquote", prose(vote.reason, { lines: true })),
  );

/**
 * Whether policy or a grant settled it with no vote of its own.
 * @param {Approval} request
 */
export const isUnasked = ({ votes, decided_by }) => votes.length === 0 && /^(policy$|grant:)/.test(decided_by ?? "");

/** @param {Approval} request @param {string} me */
export function quorumView(request, me) {
  const { quorum, votes, status, decided_by } = request;
  if (isUnasked(request)) return h("p", "None: ", decided_by === "policy" ? "policy" : h("a", { href: "grants" }, "a grant"), " decided it.");
  const names = (/** @type {string[]} */ all, last = ", ") => listed(all.map((name) => h("strong", name === me ? "you" : name)), last);
  return [
    h("p",
      `Needs ${plural(quorum.required, "approval")}`,
      quorum.roles.length > 0 && [" from the role ", listed(quorum.roles, " or ")],
      quorum.including.length > 0 && [", including ", names(quorum.including, " and ")],
      ".",
    ),
    votes.length > 0 && h("ul.votes", votes.map(voteView)),
    status === "pending" && quorum.candidates.length > 0 && h("p", "Can still sign: ", names(quorum.candidates), "."),
    quorum.reason && notice("warn", "As things stand it cannot be approved: ", prose(quorum.reason), "."),
  ];
}
