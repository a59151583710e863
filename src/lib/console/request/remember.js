// The choices for remembering a vote, and a description of the later calls that each choice would decide.

import { formatNumber, joinList } from "../text/format.js";
import { isObject } from "../text/json.js";
import { code } from "../text/untrusted.js";
import { h } from "../ui/dom.js";

/** @import { Remember } from "../api.js" */
/** @import { FullRequest } from "./review.js" */

/**
 * From the shortest duration to the longest.
 * @type {{value: Remember, label: string}[]}
 */
const REMEMBER_OPTIONS = [
  { value: "once", label: "Just this once" },
  { value: "session", label: "For this session" },
  { value: "forever", label: "Until revoked" },
];

/**
 * The choices that the request's rule allows. A vote on a peer's request cannot be remembered.
 * @param {FullRequest} request
 */
export function rememberOptions({ remember_limit, origin }) {
  const limit = origin ? "once" : remember_limit;
  const limitIndex = REMEMBER_OPTIONS.findIndex((option) => option.value === limit);
  return REMEMBER_OPTIONS.slice(0, limitIndex + 1);
}

/**
 * @param {FullRequest} request
 * @param {Remember} remember
 */
export function explainRemember(request, remember) {
  if (remember === "once") return null;

  const { action, agent_id, effective_mode, namespace, quorum, rule, session } = request;
  const amount = request.amount ?? null;
  const verb = effective_mode === "simulate" ? " simulate " : " run ";
  const duration =
    remember === "session"
      ? [", until its session ", code(session), " ends and for 12 hours at most. "]
      : ", until someone revokes that. ";
  return [
    ["Approving lets ", code(agent_id), verb, code(action), " in ", code(namespace)],
    [" again without asking, ", describeCoveredCalls(request)],
    amount !== null && `, for up to ${formatNumber(amount)} each time`,
    [", as often as it likes under the rule ", code(rule), duration],
    quorum.required > 1 && "Every approver must choose at least as long. ",
    request.remember_by || request.context
      ? ["Denying refuses calls ", describeCoveredArguments(request), " for as long, in any context."]
      : "Denying refuses such calls for as long.",
  ];
}

/**
 * A rule's `remember_by` replaces the arguments and the context as what a later call must repeat.
 * @param {FullRequest} request
 */
function describeCoveredCalls(request) {
  const { context, remember_by } = request;
  if (remember_by) return ["with ", h("strong", "any arguments"), " and the same ", code(remember_by)];
  return [describeCoveredArguments(request), context && " and in exactly this context"];
}

/**
 * A rule's `shape` lists the arguments that a later call must repeat.
 * @param {FullRequest} request
 */
function describeCoveredArguments({ shape, arguments: callArguments }) {
  const exactMatch = "with exactly these arguments";
  if (!shape || !isObject(callArguments)) return exactMatch;
  if (shape.length === 0) return ["with ", h("strong", "any arguments")];

  // If the call has none of the listed arguments, the node requires all of its arguments to match.
  if (!shape.some((name) => Object.hasOwn(callArguments, name))) return exactMatch;
  return ["with the same ", joinList(shape.map(code), " and "), " and ", h("strong", "any other arguments")];
}
