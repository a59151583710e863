// A request's history: from the audit log for those who may read it, else from its own votes and times.

import { moment } from "../text/time.js";
import { prose } from "../text/visible.js";
import { phrase } from "../text/words.js";
import { h } from "../ui/dom.js";
import { verb } from "./quorum.js";

/** @import { Session } from "../node/session.js" */
/** @import { Approval, Entry } from "../node/wire.js" */
/** @typedef {[at: string, what: string]} Step */

/** @param {Entry} entry */
export function describe(entry) {
  const { event, by, outcome, cause, channel } = entry;
  if (event === "APPROVAL_DECISION_RECORDED") return `${by} ${verb(entry)}`;
  const detail = [outcome, channel, cause].filter(Boolean).join(", ");
  return phrase(event) + (by ? ` by ${by}` : "") + (detail ? `: ${detail}` : "");
}

/** @param {Approval} request @returns {Step[]} */
function ownSteps({ created_at, requested_by, votes, decided_at, decided_by, status }) {
  /** @type {Step[]} */
  const steps = [[created_at, `Request created by ${requested_by}`]];
  for (const vote of votes) steps.push([vote.at, `${vote.by} ${verb(vote)}`]);
  if (decided_at) steps.push([decided_at, `${status === "approved" || status === "consumed" ? "Quorum met" : phrase(status)} by ${decided_by}`]);
  return steps;
}

/** @param {Session} session @param {Approval} request */
export async function historyView(session, request) {
  let steps = ownSteps(request);
  if (session.has("auditor", { everywhere: true })) {
    const { entries } = /** @type {{entries: Entry[]}} */ (await session.get(`/audit?request=${request.id}&limit=1000`));
    steps = entries.map((entry) => [entry.at, describe(entry)]);
  }
  return h("ol.history", steps.map(([at, what]) => h("li", prose(what), h("span.quiet", moment(at)))));
}
