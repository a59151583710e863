// The form on the Policy page that evaluates a sample call against the text in the editor.

import { errorMessage, formatNumber, humanize, joinList, plural } from "../text/format.js";
import { canonicalJson, parseJson } from "../text/json.js";
import { code, prose } from "../text/untrusted.js";
import { asyncHandler } from "../ui/async.js";
import { card, definitionList, field, riskBadge, statusBadge, verbatimInput } from "../ui/components.js";
import { h } from "../ui/dom.js";

/** @import { RuleQuorum, TestReply } from "../api.js" */
/** @import { Session } from "../client/session.js" */

/**
 * @param {Session} session
 * @param {HTMLTextAreaElement} editor
 */
export function policyTester(session, editor) {
  const actionInput = verbatimInput("shell.run");
  const namespaceInput = verbatimInput("default");
  const agentInput = verbatimInput("agent");
  const argumentsInput = h(
    "textarea",
    { rows: 4, spellcheck: "false", autocapitalize: "off" },
    '{"argv": ["ls", "-l"]}',
  );
  const contextInput = h("textarea", { rows: 2, spellcheck: "false", autocapitalize: "off" });
  const output = h("div", { role: "status" });

  function testBody() {
    const agent = agentInput.value.trim() || null;
    // Unlike `JSON.stringify`, `canonicalJson` can write the bigints that `parseJson` produces.
    return canonicalJson({
      action: actionInput.value.trim(),
      arguments: parseInput(argumentsInput, "The arguments are not JSON"),
      context: parseInput(contextInput, "The context is not JSON"),
      namespace: namespaceInput.value.trim() || null,
      agent_id: agent,
      requested_by: agent,
      policy: editor.value,
    });
  }

  const runTest = asyncHandler(output, async () => resultView(await session.post("/policy/test", testBody())));
  return card(
    "Try a call",
    h("p.muted", "Against the text in the editor. Nothing is recorded."),
    h(
      "form.stack",
      { onsubmit: runTest },
      field("Action", actionInput),
      field("Arguments, as JSON", argumentsInput),
      field("Context, as JSON", contextInput, "Optional."),
      h("div.columns", field("Namespace", namespaceInput), field("Agent", agentInput)),
      h("div.buttons", h("button", "Test")),
    ),
    output,
  );
}

/**
 * An empty input gives `null`, for which the node uses its default.
 * @param {HTMLTextAreaElement} input
 * @param {string} complaint
 */
function parseInput(input, complaint) {
  try {
    return parseJson(input.value.trim() || "null");
  } catch (error) {
    throw new Error(`${complaint}: ${errorMessage(error)}`);
  }
}

/** @param {TestReply} result */
function resultView({ effect, rule, reason, risk_tier, action_class, amount = null, quorum }) {
  return definitionList({
    Effect: h("span.buttons", statusBadge(effect), riskBadge(risk_tier)),
    Rule: code(rule),
    Reason: reason && prose(reason),
    Class: humanize(action_class),
    Amount: amount !== null && formatNumber(amount),
    Needs: effect === "ask" && describeQuorum(quorum),
  });
}

/** @param {RuleQuorum} quorum */
function describeQuorum({ required, roles, voters, including }) {
  return [
    [plural(required, "approval"), " from ", joinList([...roles, ...voters], " or ")],
    including.length > 0 && [", including ", joinList(including, " and ")],
  ];
}
