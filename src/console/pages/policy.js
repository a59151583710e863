// The policy: read it, try calls against a draft, and sign a change after seeing its difference.

import { difference } from "../request/change.js";
import { canonical, parse } from "../text/json.js";
import { code, hasTricks, prose } from "../text/visible.js";
import { figure, listed, phrase, plural } from "../text/words.js";
import { confirm } from "../ui/dialog.js";
import { fill, h } from "../ui/dom.js";
import { acting, badge, card, exactInput, facts, field, loaded, notice, risk } from "../ui/parts.js";
import { outcome } from "./changes.js";

/** @import { Session } from "../node/session.js" */
/** @import { Verdict } from "../node/wire.js" */
/** @import { Context } from "../shell.js" */

const EXAMPLE = `# With no policy, every call asks one approver. For example:

[[rule]]
name = "reads"
action = ["fs.read", "fs.list*"]
effect = "allow"`;

/** @type {{text: string, base: string} | undefined} An edit outlasts a visit to another page. */
let draft;

addEventListener("beforeunload", (event) => draft && event.preventDefault());

/** @param {Session} session */
async function fetchPolicy(session) {
  const reply = await session.send("/policy");
  // A text area has only this kind of line end.
  return { text: (await reply.text()).replaceAll("\r\n", "\n"), version: /\d+/.exec(reply.headers.get("etag") ?? "")?.[0] };
}

/** @param {Verdict} verdict */
function verdictView({ effect, rule, reason, risk_tier, action_class, amount, quorum }) {
  const needs = [plural(quorum.required, "approval"), " from ", listed([...quorum.roles, ...quorum.voters], " or ")];
  return facts([
    ["Effect", h("span.buttons", badge(effect), risk(risk_tier))],
    ["Rule", code(rule)],
    ["Reason", reason && prose(reason)],
    ["Class", phrase(action_class)],
    ["Amount", amount !== null && figure(amount)],
    ["Needs", effect === "ask" && [needs, quorum.including.length > 0 && [", including ", listed(quorum.including, " and ")]]],
  ]);
}

/** @param {Session} session @param {HTMLTextAreaElement} editor */
function tester(session, editor) {
  const [action, namespace, agent, out] = [exactInput("shell.run"), exactInput("default"), exactInput("agent"), h("div", { role: "status" })];
  const given = h("textarea", { rows: 4, spellcheck: "false", autocapitalize: "off" }, '{"argv": ["ls", "-l"]}');
  async function test() {
    const call = { action: action.value.trim(), namespace: namespace.value.trim() || null, agent_id: agent.value.trim() || null };
    let body;
    try {
      body = canonical({ ...call, requested_by: call.agent_id, arguments: parse(given.value.trim() || "{}"), policy: editor.value });
    } catch (error) {
      throw new Error(`The arguments are not JSON: ${error instanceof Error ? error.message : error}`);
    }
    return verdictView(/** @type {Verdict} */ (await session.post("/policy/test", body)));
  }
  return card("Try a call",
    h("p.quiet", "Against the text in the editor. Nothing is recorded."),
    h("form.stack", { onsubmit: acting(out, test) },
      field("Action", action), field("Arguments, as JSON", given), h("div.columns", field("Namespace", namespace), field("Agent", agent)),
      h("div.buttons", h("button", "Test")),
    ),
    out,
  );
}

/** @param {Context} context */
export function policy({ session }) {
  const [owner, out] = [session.has("owner", { everywhere: true }), h("div", { role: "status" })];
  const page = loaded(async () => {
    const { text, version } = await fetchPolicy(session);
    const base = draft?.base ?? text;
    const editor = h("textarea.editor", { "aria-label": "Policy, in TOML", placeholder: EXAMPLE, spellcheck: "false", autocapitalize: "off" });
    editor.value = draft?.text ?? text;
    editor.oninput = () => (draft = editor.value === text ? undefined : { text: editor.value, base });

    async function review() {
      const [edited, current] = [editor.value, (await fetchPolicy(session)).text];
      if (edited === current) return notice("plain", "This is the policy in force already.");
      // A trial finds its mistakes before anyone signs.
      await session.post("/policy/test", JSON.stringify({ action: "trial", policy: edited }));
      const overtaken = current !== base && notice("warn", "Someone has changed the policy since you began. Saving replaces their version, as shown here.");
      confirm({ title: "Change the policy", verb: "Sign and save" }, [overtaken, difference(current || null, edited || null)], async () => {
        if ((await fetchPolicy(session)).text !== current) throw new Error("The policy has just changed. Cancel, and review your change again.");
        fill(out, outcome(await session.signed("PUT", "/policy", edited), "The policy is in force."));
        draft = undefined;
        await page.reload();
      }).classList.add("wide");
      return null;
    }
    function discard() {
      draft = undefined;
      void page.reload();
    }
    return h("div.split",
      card(`Version ${version}`,
        hasTricks(canonical(text)) && notice("warn", "This policy holds invisible or look-alike characters, which the editor cannot mark."),
        editor,
        out,
        h("div.buttons.end", h("button", { onclick: discard }, "Discard edits"), owner && h("button.primary", { onclick: acting(out, review) }, "Review change…")),
      ),
      tester(session, editor),
    );
  });
  const lead = owner ? "A matching deny rule wins. Of the others, the first that matches." : "You can try edits here. Only an owner can save them.";
  return [h("header", h("h1", "Policy"), h("p", lead)), page.element];
}
