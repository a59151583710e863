// What remembering a vote would allow or refuse, in a sentence.

import { isObject } from "../text/json.js";
import { code } from "../text/visible.js";
import { figure, listed } from "../text/words.js";
import { h } from "../ui/dom.js";

/** @import { Approval, Remember } from "../node/wire.js" */

/** @type {[Remember, string][]} */
const CHOICES = [["once", "Just this once"], ["session", "For this session"], ["forever", "Until revoked"]];

/** @param {Approval} request */
export const choices = ({ remember_limit, origin }) =>
  CHOICES.slice(0, origin ? 1 : CHOICES.findIndex(([value]) => value === remember_limit) + 1);

/** @param {Approval} request */
function pinned({ shape, arguments: given }) {
  // A shape that names nothing in the call pins all of it.
  if (!shape || !isObject(given) || (shape.length > 0 && !shape.some((name) => Object.hasOwn(given, name)))) {
    return "with exactly these arguments";
  }
  if (shape.length === 0) return ["with ", h("strong", "any arguments")];
  return ["with the same ", listed(shape.map(code), " and "), " and ", h("strong", "any other arguments")];
}

/** @param {Approval} request @param {Remember} remember */
export function sentence(request, remember) {
  const { action, agent_id, amount, effective_mode, namespace, quorum, rule, session } = request;
  return remember !== "once" && [
    "Approving lets ", code(agent_id), effective_mode === "simulate" ? " simulate " : " run ", code(action), " in ", code(namespace),
    " again without asking, ", pinned(request),
    amount !== null && `, for up to ${figure(amount)} each time`,
    ", as often as it likes under the rule ", code(rule),
    remember === "session" ? [", until its session ", code(session), " ends and for 12 hours at most. "] : ", until someone revokes that. ",
    quorum.required > 1 && "Every approver must choose at least as long. ",
    "Denying refuses such calls for as long.",
  ];
}
