// The choices for remembering a vote, and descriptions of the later calls that a remembered decision covers.

import { formatNumber, joinList, shorten } from "../text/format.js";
import { canonicalJson, isObject } from "../text/json.js";
import { code } from "../text/untrusted.js";
import { h } from "../ui/dom.js";

/** @import { Remember } from "../api.js" */
/** @import { JsonValue } from "../text/json.js" */
/** @import { FullRequest } from "./review.js" */
/** @typedef {Pick<FullRequest, "arguments" | "context" | "shape" | "remember_by">} RememberedCall */

/**
 * From the shortest duration to the longest.
 * @type {{value: Remember, label: string}[]}
 */
const REMEMBER_OPTIONS = [
  { value: "once", label: "Just this once" },
  { value: "session", label: "For this session" },
  { value: "forever", label: "Until revoked" },
];

/** A value that is held fixed is cut to this length. The request itself has all of it. */
const MAX_VALUE_LENGTH = 120;
/** Longer arguments would bury the sentence that quotes them. */
const MAX_INLINE_ARGUMENTS_LENGTH = 60;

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
    [" again without asking, ", describeApprovedCalls(request)],
    amount !== null && `, for up to ${formatNumber(amount)} each time`,
    [", as often as it likes under the rule ", code(rule), duration],
    quorum.required > 1 && "Every approver must choose at least as long. ",
    request.remember_by || request.context
      ? ["Denying refuses calls ", describeArguments(request), " for as long, wherever they run."]
      : "Denying refuses such calls for as long.",
  ];
}

/**
 * A rule's `remember_by` replaces the arguments and the context as what a later call must repeat.
 * @param {RememberedCall} call
 */
export function describeApprovedCalls(call) {
  const { context, remember_by } = call;
  const project = typeof context?.project === "string" && [" in the project ", code(context.project)];
  if (!remember_by) return [describeArguments(call), context && [" and only in this same context", project]];

  const anyArguments = ["with ", h("strong", "any arguments")];
  if (remember_by === "context.project" && project) return [anyArguments, ", anywhere", project];

  const value = valueAtPath(call, remember_by);
  return [anyArguments, " for which ", code(remember_by), " is ", value === undefined ? "the same" : valueView(value)];
}

/**
 * A rule's `shape` lists the arguments that a later call must repeat.
 * @param {RememberedCall} call
 */
export function describeArguments({ shape, arguments: callArguments }) {
  if (shape?.length === 0 && isObject(callArguments)) return ["with ", h("strong", "any arguments")];

  // If the call has none of the listed arguments, the node requires all of its arguments to match.
  if (!shape || !isObject(callArguments) || !shape.some((name) => Object.hasOwn(callArguments, name))) {
    const isShort = canonicalJson(callArguments).length <= MAX_INLINE_ARGUMENTS_LENGTH;
    return isShort ? ["with exactly the arguments ", valueView(callArguments)] : "with exactly the same arguments";
  }
  const pinned = shape.map((name) =>
    Object.hasOwn(callArguments, name) ? [code(name), " ", valueView(callArguments[name])] : ["no ", code(name)],
  );
  return ["with ", joinList(pinned, " and "), " and ", h("strong", "any other arguments")];
}

/** @param {JsonValue} value */
const valueView = (value) => code(shorten(canonicalJson(value), MAX_VALUE_LENGTH));

/**
 * The value of an expression such as `arguments.customer`, or `undefined` for any other kind of expression.
 * @param {RememberedCall} call
 * @param {string} expression
 */
function valueAtPath(call, expression) {
  if (!/^(arguments|context)(\.\w+)*$/.test(expression)) return undefined;

  /** @type {JsonValue | undefined} */
  let value = { arguments: call.arguments, context: call.context ?? null };
  for (const name of expression.split(".")) {
    value = isObject(value) && Object.hasOwn(value, name) ? value[name] : undefined;
  }
  return value;
}
