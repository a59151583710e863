// Deciding several requests at once. Each is shown in full, and each gets a signature of its own.

import { Refusal } from "../node/http.js";
import { callView, isProposal } from "../request/call.js";
import { tally } from "../request/quorum.js";
import { ballotFor, fetchShown, whyNotCounted } from "../request/shown.js";
import { code } from "../text/visible.js";
import { plural, short } from "../text/words.js";
import { dialog } from "../ui/dialog.js";
import { fill, h } from "../ui/dom.js";
import { acting, field, loaded, notice, problem, risk } from "../ui/parts.js";
import { unsettle } from "../ui/steady.js";

/** @import { Ballot, BatchResult } from "../node/wire.js" */
/** @import { Shown } from "../request/shown.js" */
/** @import { Context } from "../shell.js" */

/** The most decisions that the node takes in one call. */
export const BATCH_LIMIT = 200;

/** @param {Shown} shown */
function entry(shown) {
  const { request } = shown;
  const simulated = request.effective_mode === "simulate" && h("span.badge.info", "Simulation only");
  const head = h("div.glance", h("h3.grow", code(request.action)), simulated, risk(request.risk_tier), tally(request.quorum));
  return h("section.card", head, callView(request, "h4"));
}

/** @param {Context} context @param {Shown[]} batch @param {Ballot} ballot */
async function cast({ session, live }, batch, ballot) {
  const decisions = await Promise.all(batch.map(async (shown) => {
    const [{ id }, body] = [shown.request, ballotFor(shown, ballot)];
    return { id, body, ...(await session.sign("POST", id, body)) };
  }));
  const { results } = /** @type {{results: BatchResult[]}} */ (await session.post("/approvals/batch", JSON.stringify({ decisions })));
  live.tell({ connected: true, ids: decisions.map(({ id }) => id) });
  const counted = results.filter(({ ok }) => ok).length;
  return [
    counted > 0 && notice("good", `You ${ballot.decision === "deny" ? "denied" : "approved"} ${plural(counted, "request")}.`),
    results.map(({ id, ok, code: cause = "", error = "", status }, at) =>
      !ok && notice("bad", code(batch[at].request.action), ` ${short(id)}: `, whyNotCounted(new Refusal(cause, error, status))),
    ),
  ];
}

/** @param {Context} context @param {string[]} ids */
export function decideSeveral(context, ids) {
  dialog(`Decide ${plural(ids.length, "request")}`, (close) => {
    const dismiss = (/** @type {string} */ label) => h("button", { onclick: close }, label);
    const body = loaded(async () => {
      if (ids.length > BATCH_LIMIT) return [notice("warn", `Select at most ${BATCH_LIMIT} at once.`), dismiss("Close")];
      const fetched = await Promise.allSettled(ids.map((id) => fetchShown(context.session, id)));
      const batch = fetched.flatMap((one) => (one.status === "fulfilled" && one.value.sound && one.value.request.can_approve ? [one.value] : []));
      const [reason, out] = [h("input", { maxlength: 1000 }), h("div")];
      const button = (/** @type {"button" | "button.primary" | "button.danger"} */ kind, /** @type {string} */ label, /** @type {Ballot} */ ballot) =>
        h(kind, {
          onclick: acting(out, async () => {
            const done = dismiss("Done");
            fill(body.element, h("div.stack", { role: "status" }, await cast(context, batch, { ...ballot, reason: reason.value.trim() || undefined })), done);
            done.focus();
          }),
        }, label);
      // The buttons come after the last request, so that all have passed by on the way to them.
      const buttons = h("div.buttons.end", dismiss("Cancel"), batch.length > 0 && [
        button("button.danger", `Deny ${batch.length}`, { decision: "deny" }),
        !batch.some(({ request }) => isProposal(request)) && button("button", `Simulate ${batch.length}`, { decision: "approve", mode: "simulate" }),
        button("button.primary", `Approve ${batch.length}`, { decision: "approve" }),
      ]);
      unsettle(buttons);
      return [
        fetched.map((one, at) => {
          if (one.status === "rejected") return problem(`${short(ids[at])} is left out: ${one.reason.message}`);
          if (batch.includes(one.value)) return entry(one.value);
          const why = one.value.sound ? "it no longer takes your vote" : "its digest does not match its content";
          return notice("warn", code(one.value.request.action), ` ${short(ids[at])} is left out: ${why}.`);
        }),
        field("Reason", reason, "Optional. It reaches the agents."),
        out,
        buttons,
      ];
    });
    return body.element;
  }).classList.add("wide");
}
