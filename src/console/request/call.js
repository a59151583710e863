// The call that a request is about: all that its digest covers, and what its sender says of it.

import { canonical, isObject } from "../text/json.js";
import { code, hasTricks, prose } from "../text/visible.js";
import { h } from "../ui/dom.js";
import { notice } from "../ui/parts.js";
import { difference } from "./change.js";
import { valueView } from "./value.js";

/** @import { Approval, Row } from "../node/wire.js" */

/**
 * Whether the node itself wrote it, which no agent can pass for.
 * @param {Row} request
 */
export const isProposal = ({ action, origin }) => action.startsWith("countersign.") && !origin;

/** @param {Approval} request @param {"h2" | "h4"} heading */
export function callView(request, heading) {
  const { action, agent_id, arguments: given, namespace, origin, requested_by, summary } = request;
  const asker = h("p.asker",
    isProposal(request) ? "Proposed by " : "Asked by ", code(agent_id),
    agent_id !== requested_by && [" with the key of ", code(requested_by)],
    origin && [" for its agent ", code(origin.agent_id)],
    !(isProposal(request) && namespace === "*") && [" in ", code(namespace)],
  );
  const tricks = hasTricks(canonical([action, agent_id, namespace, given])) &&
    notice("warn", "This request holds invisible or look-alike characters. Each is marked where it stands.");
  if (isProposal(request) && isObject(given)) {
    const { name = null, before = null, after = null, ...rest } = given;
    return [
      asker,
      tricks,
      summary && notice("warn", prose(summary), "."),
      h("section.call",
        h(heading, "The change to ", code(typeof name === "string" ? name : canonical(name))),
        before === null && after === null ? h("p", "It is removed.") : difference(before, after),
        Object.keys(rest).length > 0 && valueView(rest),
      ),
    ];
  }
  return [
    asker,
    tricks,
    h("section.call", h(heading, "Arguments ", h("small", "from the agent, as you sign them")), valueView(given)),
    summary && h("section.says", h(heading, "The agent says ", h("small", "in words that nothing checks")), h("blockquote", prose(summary, { lines: true }))),
  ];
}
