// Grants: what runs, or is refused, without anyone being asked, and how much of each is used.

import { moment } from "../text/time.js";
import { code } from "../text/visible.js";
import { figure, listed, plural } from "../text/words.js";
import { confirm } from "../ui/dialog.js";
import { fill, h } from "../ui/dom.js";
import { badge, loaded, matching, nothing, table } from "../ui/parts.js";
import { reviewLink } from "../ui/router.js";
import { collection, outcome } from "./changes.js";

/** @import { Count, Grant } from "../node/wire.js" */
/** @import { Context } from "../shell.js" */

const STANDING = ["active", "scheduled", "exhausted"];

/** @param {Grant} grant */
const reach = ({ effect, mode, principal, action, namespace, rule, request_id, shape, max_amount }) => [
  h("div",
    h("strong", effect === "deny" ? "Refuses " : mode === "simulate" ? "Simulates " : "Allows "),
    // A remembered decision holds names, not patterns.
    request_id ? [code(action), " in ", code(namespace)] : [matching(action, "action"), " in ", matching(namespace, "namespace")],
    " for ", code(principal),
  ),
  h("small",
    "Rule ", code(rule),
    max_amount !== null && `, up to ${figure(max_amount)} a call`,
    request_id && [
      shape?.length === 0 ? ", any arguments, from " : shape ? [", the same ", listed(shape.map(code), " and "), " as "] : ", the same arguments as ",
      h("a", { href: reviewLink(request_id) }, "this request"),
    ],
  ),
];

/** @param {Count} used @param {Count} most @param {string} what */
const gauge = (used, most, what) =>
  h("label.gauge", `${figure(used)} of ${figure(most)} ${what}`, h("meter", { value: String(used), max: String(most) }));

/** @param {Grant} grant */
const usage = ({ used_calls, max_calls, used_total, max_total }) => [
  max_calls === null ? h("div", plural(used_calls, "call")) : gauge(used_calls, max_calls, "calls"),
  max_total === null ? used_total > 0 && h("small", `${figure(used_total)} in all`) : gauge(used_total, max_total, "in all"),
];

/** @param {Grant} grant */
const term = ({ status, not_before, expires_at, session }) => [
  status === "scheduled" && not_before && h("div", "From ", moment(not_before)),
  expires_at ? moment(expires_at) : "When revoked",
  session && h("small", " or with the session ", code(session)),
];

/** @param {Context} context */
export function grants({ session }) {
  const [out, extent] = [h("div", { role: "status" }), { pages: 1 }];

  /** @param {Grant} grant */
  function revoker(grant) {
    const lifts = grant.effect === "deny";
    const allowed = lifts ? session.has("owner", { everywhere: true }) || grant.approvers.includes(session.me.principal) : session.has("approver");
    const verb = lifts ? "Lift" : "Revoke";
    const onclick = () =>
      confirm({ title: `${verb} this ${lifts ? "denial" : "grant"}?`, verb, danger: true }, [h("div", reach(grant)), h("p", "Policy and people will decide such calls again.")], async () => {
        fill(out, outcome(await session.signed("DELETE", `/grants/${grant.id}`), lifts ? "The denial is lifted." : "The grant is revoked."));
        await list.reload();
      });
    return allowed && STANDING.includes(grant.status) && h("button.small", { onclick }, `${verb}…`);
  }

  const list = loaded(async () => {
    /** @type {[Grant[], HTMLElement | false]} */
    const [rows, more] = await collection(session, "/grants", extent, () => list.reload());
    if (rows.length === 0) return nothing("No grants", "Remember a decision to make one, or run ", code("countersign grants create"), ".");
    const cells = (/** @type {Grant} */ grant) => [reach(grant), badge(grant.status), usage(grant), term(grant), grant.approvers.join(", "), revoker(grant)];
    return [table(["Grant", "Status", "Used", "Ends", "Signed by", "Change"], rows.map(cells)), more];
  });
  return [h("header", h("h1", "Grants"), h("p", "Calls that are decided ahead, so that no one is asked.")), out, h("div.card", list.element)];
}
