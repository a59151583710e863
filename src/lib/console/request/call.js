// Shows the call that a request is about: who asked, the arguments, the context, and the agent's own summary.
// For a proposal, it shows the proposed change instead.

import { canonicalJson, isObject } from "../text/json.js";
import { code, hasSuspiciousCharacters, prose } from "../text/untrusted.js";
import { notice } from "../ui/components.js";
import { h } from "../ui/dom.js";
import { diffView } from "./diff-view.js";
import { asHookContext, effectsView, locationView } from "./effects.js";
import { jsonView } from "./json-view.js";
import { isProposal } from "./state.js";

/** @import { JsonObject } from "../text/json.js" */
/** @import { FullRequest } from "./review.js" */
/** @typedef {"h2" | "h4"} HeadingTag */

/**
 * @param {FullRequest} request
 * @param {HeadingTag} headingTag
 */
export function callView(request, headingTag) {
  if (request.erased) return [requesterView(request), erasedView(headingTag)];

  const { action, agent_id, namespace, context = null } = request;
  const warning =
    hasSuspiciousCharacters([action, agent_id, namespace, request.arguments, context]) &&
    notice("warn", "This request holds invisible or look-alike characters. Each is marked where it stands.");

  const details =
    isProposal(request) && isObject(request.arguments)
      ? proposedChangeView(request.arguments, request.summary, headingTag)
      : argumentsView(request, headingTag);
  return [requesterView(request), warning, details];
}

/** @param {FullRequest} request */
function requesterView(request) {
  const { agent_id, namespace, origin, requested_by } = request;
  const isTenantWideProposal = isProposal(request) && namespace === "*";
  return h(
    "p.requester",
    isProposal(request) ? "Proposed by " : "Asked by ",
    code(agent_id),
    agent_id !== requested_by && [" with the key of ", code(requested_by)],
    origin && [" for its agent ", code(origin.agent_id)],
    !isTenantWideProposal && [" in ", code(namespace)],
  );
}

/** @param {HeadingTag} headingTag */
function erasedView(headingTag) {
  return h(
    "section.call",
    h(headingTag, "Arguments"),
    notice("plain", "An owner erased this request's arguments, context, summary, amount and outcome's detail."),
  );
}

/**
 * The summary is kept apart from the arguments, because the digest does not cover it.
 * @param {FullRequest} request
 * @param {HeadingTag} headingTag
 */
function argumentsView(request, headingTag) {
  const argumentsHeading = h(headingTag, "Arguments ", h("small", "from the agent, as you sign them"));
  const contextHeading = h(headingTag, "Context ", h("small", "as the client reports it, which the node cannot check"));
  const summaryHeading = h(headingTag, "The agent says ", h("small", "in words that nothing checks"));
  const { context } = request;
  const hookContext = context && asHookContext(context);
  const contextView = hookContext
    ? [effectsView(hookContext), h("details", h("summary", "The context in full"), jsonView(context))]
    : context && jsonView(context);
  const toolHeading = h(headingTag, "The tool ", h("small", "as its server describes it"));
  const description = context && "tool_hash" in context && context.description;
  return [
    hookContext && locationView(hookContext),
    typeof description === "string" &&
      h("section.agent-summary", toolHeading, h("blockquote", prose(description, { multiline: true }))),
    h(
      "section.call",
      argumentsHeading,
      jsonView(request.arguments, { isPatch: request.action === "tool.apply_patch" }),
    ),
    context && h("section.call.context", contextHeading, contextView),
    request.summary &&
      h("section.agent-summary", summaryHeading, h("blockquote", prose(request.summary, { multiline: true }))),
  ];
}

/**
 * @param {JsonObject} change The proposal's arguments.
 * @param {string | null | undefined} summary The node's description of the change.
 * @param {HeadingTag} headingTag
 */
function proposedChangeView(change, summary, headingTag) {
  const { name = null, before = null, after = null, ...otherFields } = change;
  return [
    summary && notice("warn", prose(summary), "."),
    h(
      "section.call",
      h(headingTag, "The change to ", code(typeof name === "string" ? name : canonicalJson(name))),
      before === null && after === null ? h("p", "It is removed.") : diffView(before, after),
      Object.keys(otherFields).length > 0 && jsonView(otherFields),
    ),
  ];
}
