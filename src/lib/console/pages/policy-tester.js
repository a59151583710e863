// The form on the Policy page that says what would become of a sample call, under the text in the editor.

import { describeQuorum, grantView } from "../request/quorum.js";
import { errorMessage, formatAmount, humanize } from "../text/format.js";
import { canonicalJson, parseJson } from "../text/json.js";
import { code, prose } from "../text/untrusted.js";
import { Action } from "../ui/action.js";
import { card, definitionList, field, riskBadge, statusBadge } from "../ui/components.js";
import { h } from "../ui/dom.js";
import { VERBATIM, bind, enumOptions, select, verbatimInput } from "../ui/form.js";

/** @import { TestReply } from "../api.js" */
/** @import { Session } from "../client/session.js" */
/** @import { Child } from "../ui/dom.js" */

/**
 * Returns a view, which takes the unsaved text if there is any, and the version in force.
 * @param {Session} session
 * @returns {(draft: string | undefined, version: string) => Child}
 */
export function policyTester(session) {
  const form = {
    action: "shell.run",
    arguments: '{"argv": ["ls", "-l"]}',
    context: "",
    namespace: "default",
    principal: "agent",
    agentId: "",
    mode: "execute",
    session: "",
  };
  const action = new Action();
  /**
   * The latest test. Its result is shown only for as long as its inputs stay the same.
   * @type {{inputs: unknown[], reply?: TestReply} | undefined}
   */
  let latest;

  /** @param {string | undefined} draft */
  function testBody(draft) {
    // Unlike `JSON.stringify`, `canonicalJson` can write the bigints that `parseJson` produces.
    return canonicalJson({
      action: form.action.trim(),
      arguments: parseInput(form.arguments, "The arguments are not JSON"),
      context: parseInput(form.context, "The context is not JSON"),
      namespace: form.namespace.trim() || null,
      requested_by: form.principal.trim().toLowerCase() || null,
      agent_id: form.agentId.trim() || null,
      mode: form.mode,
      session: form.session.trim() || null,
      policy: draft ?? null,
    });
  }

  return (draft, version) => {
    const inputs = [draft, version, ...Object.values(form)];
    const isCurrent = latest?.inputs.every((input, index) => input === inputs[index]);

    /** @param {Event} event */
    function onsubmit(event) {
      event.preventDefault();
      void action.run(async () => {
        latest = { inputs };
        latest.reply = await session.post("/policy/test", testBody(draft));
      });
    }

    return card(
      "Try a call",
      h("p.muted", "Against the text in the editor, and the grants in force. Nothing is recorded."),
      h(
        "form.stack",
        { onsubmit },
        field("Action", verbatimInput(bind(form, "action"))),
        field("Arguments, as JSON", h("textarea", { rows: 4, ...VERBATIM, ...bind(form, "arguments") })),
        field("Context, as JSON", h("textarea", { rows: 2, ...VERBATIM, ...bind(form, "context") }), "Optional."),
        h(
          "div.pairs",
          field("Principal", verbatimInput(bind(form, "principal"))),
          field("Agent id", verbatimInput({ placeholder: form.principal, ...bind(form, "agentId") })),
          field("Namespace", verbatimInput(bind(form, "namespace"))),
          field("Mode", select(enumOptions(["execute", "simulate"]), bind(form, "mode"))),
          field("Session", verbatimInput({ placeholder: "default", ...bind(form, "session") })),
        ),
        h("div.buttons", action.button("button", "Test")),
      ),
      isCurrent && action.status(),
      h("div", { role: "status" }, isCurrent && latest?.reply && resultView(latest.reply)),
    );
  };
}

/**
 * An empty input gives `null`, for which the node uses its default.
 * @param {string} text
 * @param {string} complaint
 */
function parseInput(text, complaint) {
  try {
    return parseJson(text.trim() || "null");
  } catch (error) {
    throw new Error(`${complaint}: ${errorMessage(error)}`);
  }
}

/** @param {TestReply} result */
function resultView({ effect, rule, reason, risk_tier, action_class, amount = null, quorum, grant, refusal }) {
  return definitionList({
    Refused: refusal && prose(refusal),
    [refusal ? "Otherwise" : "Effect"]: h("span.buttons", statusBadge(grant?.effect ?? effect), riskBadge(risk_tier)),
    "Decided by": grant && grantView(grant.id, grant),
    Rule: code(rule),
    Reason: reason && prose(reason),
    Class: humanize(action_class),
    Amount: amount !== null && formatAmount(amount),
    Needs: effect === "ask" && !grant && describeQuorum(quorum, String),
  });
}
