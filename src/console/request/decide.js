// The controls of a request. Each is there only while this person's vote could count.

import { short } from "../text/words.js";
import { confirm } from "../ui/dialog.js";
import { fill, h } from "../ui/dom.js";
import { field, notice, problem, select } from "../ui/parts.js";
import { unsettle } from "../ui/steady.js";
import { isProposal } from "./call.js";
import { choices, sentence } from "./remember.js";
import { MISMATCH, vote, whyNotCounted } from "./shown.js";

/** @import { Ballot, Decided, Remember } from "../node/wire.js" */
/** @import { Context } from "../shell.js" */
/** @import { Shown } from "./shown.js" */

/** @param {Ballot} ballot @param {Decided} decided */
function receipt({ decision, mode, remember }, { status, votes, quorum, remember: applied }) {
  const yours = decision === "deny" ? "You denied this." : mode === "simulate" ? "You approved a simulation." : "You approved this.";
  if (status === "pending") return notice("good", `${yours} It has ${votes} of ${quorum} approvals.`);
  if (status === "denied" && decision === "approve") return notice("warn", `${yours} It was denied all the same: see why above.`);
  const memory = applied !== "once" ? " It is remembered, and listed under Grants." : remember !== "once" && " It is not remembered.";
  return notice(decision === "deny" ? "plain" : "good", yours, memory);
}

/** @param {Shown} shown @param {string} me */
function whyNoVote({ request }, me) {
  if (request.status !== "pending") return null;
  if (request.votes.some(({ by, counts }) => counts && by === me)) return "You have signed. It is waiting for the others.";
  if (request.requested_by === me) return "This is your own request, so others must decide it.";
  return "You are not among those who can vote on this.";
}

/**
 * @param {Context} context
 * @param {Shown} first
 * @param {() => void} openNext
 */
export function decision({ session, live }, first, openNext) {
  let [shown, drawn, busy, voted] = [first, "", false, false];
  const { id } = first.request;
  const [out, buttons, meaning] = [h("div", { role: "status", tabindex: -1 }), h("div.buttons"), h("p.meaning", { "aria-live": "polite" })];
  const reason = h("input", { maxlength: 1000, placeholder: "For the agent" });
  let remember = select([]);
  const options = h("div.options");
  const remembered = () => /** @type {Remember} */ (remember.value || "once");
  const explain = () => fill(meaning, options.hidden ? null : sentence(shown.request, remembered()));
  const announce = () => live.tell({ connected: true, ids: [id] });

  /** @param {Ballot} choice */
  async function cast(choice) {
    if (busy) return;
    busy = true;
    const ballot = { ...choice, remember: options.hidden ? "once" : remembered(), reason: reason.value.trim() || undefined };
    try {
      fill(out, receipt(ballot, await vote(session, shown, ballot)));
      voted = true;
      reason.value = "";
      update({ ...shown, request: { ...shown.request, can_approve: false, can_deny: false } });
    } catch (error) {
      fill(out, problem(whyNotCounted(error)));
    }
    busy = false;
    out.focus({ preventScroll: true });
    announce();
  }

  /** @param {"deny" | "cancel"} how */
  function stop(how) {
    const why = h("input", { maxlength: 1000 });
    const title = `${how === "deny" ? "Deny" : "Cancel"} request ${short(id)}`;
    confirm({ title, verb: how === "deny" ? "Deny" : "Cancel the request", danger: true }, field("Reason", why, "Optional. It reaches the agent."), async () => {
      reason.value = why.value;
      if (how === "deny") return cast({ decision: "deny" });
      await session.post(`/approvals/${id}/cancel`, JSON.stringify({ reason: why.value.trim() || undefined }));
      announce();
    });
  }

  /** @param {Shown} latest */
  function update(latest) {
    const { request, sound } = (shown = latest);
    const [approve, deny] = [sound && request.can_approve, sound && request.can_deny];
    const state = JSON.stringify([sound, approve, deny, voted, request.status, request.effective_mode, request.remember_limit]);
    if (state !== drawn) {
      drawn = state;
      const [simulated, open] = [request.effective_mode === "simulate", ["pending", "approved"].includes(request.status)];
      const offered = choices(request);
      remember = select(offered, remembered());
      remember.onchange = explain;
      options.hidden = !approve;
      fill(options, field("Reason", reason), offered.length > 1 && field("Remember", remember));
      if (!sound) fill(out, problem(MISMATCH));
      fill(buttons,
        approve ? [
          h("button.danger", { onclick: () => cast({ decision: "deny" }) }, "Deny"),
          !simulated && !isProposal(request) &&
            h("button", { title: "Approve only a dry run", onclick: () => cast({ decision: "approve", mode: "simulate" }) }, "Simulate only"),
          h("button.primary", { onclick: () => cast({ decision: "approve", mode: request.effective_mode }) }, simulated ? "Approve simulation" : "Approve"),
        ] : [
          h("p.quiet.grow", sound && !voted && whyNoVote(shown, session.me.principal)),
          deny && h("button", { onclick: () => stop("deny") }, "Deny instead…"),
          !deny && !voted && open && (session.has("operator") || request.requested_by === session.me.principal) &&
            h("button", { onclick: () => stop("cancel") }, "Cancel request…"),
          h("button", { onclick: openNext }, "Next request"),
        ],
      );
      unsettle(buttons);
    }
    explain();
  }

  update(first);
  return { element: h("div.stack", out, options, meaning, buttons), update };
}
