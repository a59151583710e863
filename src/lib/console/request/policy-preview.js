// Says what a new policy would do to the open requests and the grants, before anyone signs it.

import { errorMessage, plural, shortId } from "../text/format.js";
import { code, prose } from "../text/untrusted.js";
import { notice } from "../ui/components.js";
import { h } from "../ui/dom.js";

/** @import { AffectedRequests, PolicyPreview } from "../api.js" */
/** @import { Session } from "../client/session.js" */
/** @import { Child } from "../ui/dom.js" */
/** @import { FullRequest } from "./review.js" */

/**
 * This compiles the policy, so it throws the policy's errors.
 * @param {Session} session
 * @param {string} text
 * @returns {Promise<Child[]>} No notices if the policy would change nothing at once.
 */
export async function loadPolicyEffects(session, text) {
  /** @type {PolicyPreview} */
  const preview = await session.post("/policy/preview", text);
  const { approves, denies, holds, reopens, cancels, ends_grants, unjudged, warnings } = preview;
  return [
    affectedNotice(approves, `This approves ${plural(approves.count, "pending request")} at once.`),
    affectedNotice(denies, `This denies ${plural(denies.count, "open request")} for good.`),
    affectedNotice(holds, `This holds ${plural(holds.count, "open request")}, because a condition fails.`),
    affectedNotice(reopens, `This returns ${plural(reopens.count, "approved request")} to pending.`),
    affectedNotice(cancels, `This cancels ${plural(cancels.count, "proposal")}.`),
    ...Object.entries(ends_grants).map(([rule, count]) =>
      notice("warn", `This ends ${plural(count, "grant")} of the rule `, code(rule), " for good."),
    ),
    unjudged > 0 && notice("warn", `There was no time to judge ${plural(unjudged, "open request")}.`),
    ...warnings.map((warning) => notice("warn", "Check that this is meant: ", prose(warning), ".")),
  ].filter(Boolean);
}

/**
 * What passing `request` would do, if it is a pending proposal of a policy.
 * @param {Session} session
 * @param {FullRequest} request
 * @returns {Promise<Child[]>}
 */
export async function loadProposedEffects(session, request) {
  if (request.action !== "countersign.policy.set" || request.status !== "pending") return [];
  const { after } = /** @type {{after: string}} */ (request.arguments);
  try {
    return await loadPolicyEffects(session, after);
  } catch (error) {
    return [notice("warn", "What this policy would do cannot be shown. ", prose(errorMessage(error)))];
  }
}

/**
 * @param {AffectedRequests} affected
 * @param {string} sentence
 */
function affectedNotice({ count, examples }, sentence) {
  const items = examples.map(({ id, action, description }) =>
    h("li", `${shortId(id)} `, code(action), description && [" ", prose(description)]),
  );
  const rest = count - examples.length;
  return count > 0 && h("div.notice.warn", sentence, h("ul", items, rest > 0 && h("li", `and ${rest} more`)));
}
