// The Grants page: which calls are approved or denied in advance, and how much of each grant is used.

import { formatNumber, joinList, plural } from "../text/format.js";
import { absoluteTime } from "../text/time.js";
import { code } from "../text/untrusted.js";
import { asyncView } from "../ui/async.js";
import { emptyState, pageHeader, patternView, statusBadge, table } from "../ui/components.js";
import { openConfirmDialog } from "../ui/dialog.js";
import { h, setChildren } from "../ui/dom.js";
import { Paginator } from "../ui/paginator.js";
import { reviewLink } from "../ui/router.js";
import { changeNotice } from "./change-notice.js";

/** @import { GrantInfo } from "../api.js" */
/** @import { Session } from "../client/session.js" */
/** @import { ViewContext } from "../layout.js" */

const REVOCABLE_STATUSES = ["active", "scheduled", "exhausted"];

/** How the page words the removal of a grant, by whether the grant allows or denies calls. */
const REVOKE_WORDING = {
  allow: { verb: "Revoke", noun: "grant", success: "The grant is revoked." },
  deny: { verb: "Lift", noun: "denial", success: "The denial is lifted." },
};

/** @param {ViewContext} context */
export function grantsPage({ session }) {
  const output = h("div", { role: "status" });
  /** @type {Paginator<GrantInfo>} */
  const paginator = new Paginator(session, "grants");
  const list = asyncView(load);

  async function load() {
    const grants = await paginator.fetchItems();
    if (grants.length === 0) {
      return emptyState(
        "No grants",
        "Remember a decision to make one, or run ",
        code("countersign grants create"),
        ".",
      );
    }

    const rows = grants.map((grant) => [
      scopeView(grant),
      statusBadge(grant.status),
      usageView(grant),
      validityView(grant),
      grant.approvers.join(", "),
      canRevoke(session, grant) && revokeButton(grant),
    ]);
    return [
      table(["Grant", "Status", "Used", "Ends", "Signed by", "Change"], rows),
      paginator.showMoreButton(list.reload),
    ];
  }

  /** @param {GrantInfo} grant */
  function revokeButton(grant) {
    const { verb, noun, success } = grant.effect === "deny" ? REVOKE_WORDING.deny : REVOKE_WORDING.allow;

    function confirmRevoke() {
      openConfirmDialog({
        title: `${verb} this ${noun}?`,
        content: [h("div", scopeView(grant)), h("p", "Policy and people will decide such calls again.")],
        confirmLabel: verb,
        danger: true,
        async onConfirm() {
          const response = await session.sendSigned("DELETE", `/grants/${grant.id}`);
          setChildren(output, changeNotice(response, success));
          await list.reload();
        },
      });
    }
    return h("button.small", { onclick: confirmRevoke }, `${verb}…`);
  }

  return [
    pageHeader("Grants", "Calls that are decided ahead, so that no one is asked."),
    output,
    h("div.card", list.element),
  ];
}

/**
 * Any approver may revoke a grant that allows calls. Lifting a denial takes an owner or one of its signers.
 * @param {Session} session
 * @param {GrantInfo} grant
 */
function canRevoke(session, grant) {
  if (!REVOCABLE_STATUSES.includes(grant.status)) return false;
  if (grant.effect !== "deny") return session.hasRole("approver");
  return session.hasTenantWideRole("owner") || grant.approvers.includes(session.me.principal);
}

/**
 * Describes the calls that a grant covers.
 * @param {GrantInfo} grant
 */
function scopeView(grant) {
  const { principal, action, namespace, rule, request_id, max_amount = null } = grant;
  // A grant with a request id is a remembered decision, whose action and namespace are literal names.
  const calls = request_id
    ? [code(action), " in ", code(namespace)]
    : [patternView(action, "action"), " in ", patternView(namespace, "namespace")];
  return [
    h("div", h("strong", describeEffect(grant)), calls, " for ", code(principal)),
    h(
      "small",
      "Rule ",
      code(rule),
      max_amount !== null && `, up to ${formatNumber(max_amount)} a call`,
      request_id && [describePinned(grant), h("a", { href: reviewLink(request_id) }, "this request")],
    ),
  ];
}

/** @param {GrantInfo} grant */
function describeEffect({ effect, mode }) {
  if (effect === "deny") return "Refuses ";
  return mode === "simulate" ? "Simulates " : "Allows ";
}

/**
 * Says what a call must share with the remembered request.
 * @param {GrantInfo} grant
 */
function describePinned({ shape, remember_by }) {
  if (remember_by) return [", any arguments, and the same ", code(remember_by), " as "];
  if (!shape) return ", the same arguments as ";
  if (shape.length === 0) return ", any arguments, from ";
  return [", the same ", joinList(shape.map(code), " and "), " as "];
}

/** @param {GrantInfo} grant */
function usageView({ used_calls, max_calls = null, used_total, max_total = null }) {
  const calls = max_calls === null ? h("div", plural(used_calls, "call")) : gauge(used_calls, max_calls, "calls");
  if (max_total !== null) return [calls, gauge(used_total, max_total, "in all")];
  return [calls, used_total > 0 && h("small", `${formatNumber(used_total)} in all`)];
}

/**
 * @param {number} used
 * @param {number} limit
 * @param {string} unit
 */
function gauge(used, limit, unit) {
  const meter = h("meter", { value: String(used), max: String(limit) });
  return h("label.gauge", `${formatNumber(used)} of ${formatNumber(limit)} ${unit}`, meter);
}

/** @param {GrantInfo} grant */
function validityView({ status, not_before, expires_at, session }) {
  return [
    status === "scheduled" && not_before && h("div", "From ", absoluteTime(not_before)),
    expires_at ? absoluteTime(expires_at) : "When revoked",
    session && h("small", " or with the session ", code(session)),
  ];
}
