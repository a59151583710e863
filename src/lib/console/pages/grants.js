// The Grants page: which calls are approved or denied in advance, and which calls each grant has decided.

import { Collection } from "../client/collection.js";
import { Resource } from "../client/resource.js";
import { describeApprovedCalls, describeArguments } from "../request/remember.js";
import { formatNumber, humanize, plural } from "../text/format.js";
import { absoluteTime } from "../text/time.js";
import { code, prose } from "../text/untrusted.js";
import { changeMessage } from "../ui/action.js";
import { emptyState, field, pageHeader, patternView, statusBadge, table } from "../ui/components.js";
import { fixedView, openConfirmDialog } from "../ui/dialog.js";
import { h, redraw } from "../ui/dom.js";
import { bindToUrl, select, verbatimInput } from "../ui/form.js";
import { collectionView, resourceView } from "../ui/resource-view.js";
import { currentQuery, reviewLink } from "../ui/router.js";
import { pendingProposals } from "./proposals.js";

/** @import { GrantInfo } from "../api.js" */
/** @import { Session } from "../client/session.js" */
/** @import { ViewContext } from "../layout.js" */
/** @import { FullRequest } from "../request/review.js" */
/** @import { Child } from "../ui/dom.js" */

const LIVE_STATUSES = ["active", "scheduled", "exhausted"];
const SHOWN_GRANTS = [
  { value: "false", label: "In force" },
  { value: "true", label: "Ended" },
];

/** How the page words the removal of a grant, by whether the grant allows or denies calls. */
const REVOKE_WORDING = {
  allow: { verb: "Revoke", noun: "grant", success: "The grant is revoked." },
  deny: { verb: "Lift", noun: "denial", success: "The denial is lifted." },
};

/** @param {ViewContext} context */
export function grantsPage(context) {
  const { session, signal } = context;
  const filters = () => ({ ended: currentQuery().get("ended") ?? "false", query: currentQuery().get("query") });
  /** @type {Collection<GrantInfo>} */
  const grants = new Collection(context, "grants", filters);
  const linkedId = () => currentQuery().get("id");
  const linked = new Resource(signal, loadLinked, { key: linkedId });
  const proposedGrants = pendingProposals(context, /./, "action=countersign.grant.create");
  const proposedLifts = pendingProposals(context, /\.grant\.revoke$/);
  const pinnedValues = pinnedValuesLoader(session);

  /** @returns {Promise<GrantInfo[]>} */
  async function loadLinked() {
    // The id comes from the page's URL, and must not be able to select another route.
    const id = linkedId()?.replace(/[^\w-]/g, "");
    return id ? [await session.get(`/grants/${id}`)] : [];
  }

  /** @param {GrantInfo[]} items */
  function grantsTable(items) {
    const rows = items.map((grant) => {
      const scope = scopeView(grant, pinnedValues(grant));
      const revokeButton = canRevoke(session, grant) && revokeButtonFor(session, grant, scope);
      const cells = [
        scope,
        statusView(grant),
        usageView(grant),
        validityView(grant),
        grant.approvers.join(", "),
        revokeButton,
      ];
      return { key: grant.id, cells };
    });
    return table(["Grant", "Status", "Used", "Ends", "Signed by", "Change"], rows);
  }

  function listView() {
    const { ended, query } = filters();
    const none =
      ended === "false" && !query
        ? emptyState(
            "No grant is in force",
            "Remember a decision to make one, or run ",
            code("countersign grants create"),
            ".",
          )
        : emptyState("No grant matches");
    return [
      proposedGrants(),
      proposedLifts(),
      h(
        "search.toolbar",
        field("Show", select(SHOWN_GRANTS, bindToUrl("ended", "false"))),
        field("Find by agent, action, namespace or rule", verbatimInput({ type: "search", ...bindToUrl("query") })),
      ),
      h("div.card", collectionView(grants, grantsTable, none)),
    ];
  }

  return () => [
    pageHeader("Grants", "Calls that are decided ahead, so that no one is asked."),
    linkedId()
      ? [h("a", { href: "grants" }, "← All grants"), h("div.card", resourceView(linked, grantsTable))]
      : listView(),
  ];
}

/**
 * Returns a function that describes what a remembered decision holds fixed. The grant has only a hash of that, so it
 * is read from the original request, once. Erasing that request ends the grant, which is why the status is in the key.
 * @param {Session} session
 */
function pinnedValuesLoader(session) {
  /** @type {Map<string, Child>} */
  const descriptions = new Map();

  /**
   * @param {GrantInfo} grant
   * @param {string} key
   */
  async function load({ request_id, effect, shape, remember_by }, key) {
    /** @type {FullRequest | undefined} */
    const request = await session.find(`/approvals/${request_id}`);
    if (!request || request.erased) return;

    const describe = effect === "deny" ? describeArguments : describeApprovedCalls;
    descriptions.set(key, [describe({ ...request, shape, remember_by }), ", "]);
    redraw();
  }

  return (/** @type {GrantInfo} */ grant) => {
    const key = `${grant.id} ${grant.status}`;
    if (grant.request_id && !descriptions.has(key)) {
      descriptions.set(key, null);
      load(grant, key).catch(() => setTimeout(() => descriptions.delete(key), 3000));
    }
    return descriptions.get(key);
  };
}

/**
 * Any approver may revoke a grant that allows calls. Lifting a denial takes an owner or one of its signers.
 * @param {Session} session
 * @param {GrantInfo} grant
 */
function canRevoke(session, grant) {
  if (!LIVE_STATUSES.includes(grant.status) || !session.covers(grant.namespace)) return false;
  if (grant.effect !== "deny") return session.hasRole("approver");
  return session.hasTenantWideRole("owner") || grant.approvers.includes(session.me.principal);
}

/**
 * @param {Session} session
 * @param {GrantInfo} grant
 * @param {Child} scope
 */
function revokeButtonFor(session, grant, scope) {
  const { verb, noun, success } = grant.effect === "deny" ? REVOKE_WORDING.deny : REVOKE_WORDING.allow;
  const confirm = () =>
    openConfirmDialog({
      title: `${verb} this ${noun}?`,
      createView: fixedView(h("div", scope), h("p", "Policy and people will decide such calls again.")),
      confirmLabel: verb,
      danger: true,
      onConfirm: async () => changeMessage(await session.sendSigned("DELETE", `/grants/${grant.id}`), success),
    });
  return h("button.small", { onclick: confirm }, `${verb}…`);
}

/**
 * Describes the calls that a grant covers.
 * @param {GrantInfo} grant
 * @param {Child} pinnedValues
 */
function scopeView(grant, pinnedValues) {
  const { principal, agent_id, action, namespace, rule, request_id, effect, mode, max_amount = null } = grant;
  let verb = mode === "simulate" ? "Simulates " : "Allows ";
  if (effect === "deny") verb = "Refuses ";
  const caller = [" for ", code(principal), agent_id && agent_id !== principal && [" as the agent ", code(agent_id)]];
  const cap = max_amount !== null && `, up to ${formatNumber(max_amount)} a call`;

  // A grant with a request id is a remembered decision, whose action and namespace are literal names.
  if (request_id) {
    const source = h("a", { href: reviewLink(request_id) }, "this request");
    return [
      h("div", h("strong", verb), code(action), " in ", code(namespace), caller),
      h("small", "Calls ", pinnedValues, "like ", source, effect !== "deny" && [", under the rule ", code(rule)], cap),
    ];
  }
  return [
    h("div", h("strong", verb), "what the rule ", code(rule), " asks about", caller),
    h("small", "In ", patternView(namespace, "namespace"), action !== "*" && [", only ", code(action)], cap),
  ];
}

/** @param {GrantInfo} grant */
function statusView({ status, obstacle, revoked_by, end_cause }) {
  if (obstacle) return [statusBadge("covers_nothing"), h("small", " because ", prose(obstacle))];
  return [
    statusBadge(status),
    revoked_by && h("small", ` by ${revoked_by}`),
    status === "ended" && end_cause && h("small", ` ${humanize(end_cause)}`),
  ];
}

/** @param {GrantInfo} grant */
function usageView({ id, principal, used_calls, max_calls = null, used_total, max_total = null }) {
  // The node has an index by requester, which keeps this search short.
  const href = `approvals?${new URLSearchParams({ status: "all", grant: id, requested_by: principal })}`;
  const count =
    max_calls === null ? plural(used_calls, "call") : `${formatNumber(used_calls)} of ${plural(max_calls, "call")}`;
  const total = `${formatNumber(used_total)}${max_total === null ? "" : ` of ${formatNumber(max_total)}`} in all`;
  return h(
    "div.gauge",
    used_calls > 0 ? h("a", { href }, count) : count,
    max_calls !== null && meter(used_calls, max_calls, count),
    (used_total > 0 || max_total !== null) && h("small", total),
    max_total !== null && meter(used_total, max_total, total),
  );
}

/**
 * @param {number} used
 * @param {number} limit
 * @param {string} label
 */
const meter = (used, limit, label) => h("meter", { max: String(limit), value: Number(used), "aria-label": label });

/** @param {GrantInfo} grant */
function validityView({ status, not_before, expires_at, session }) {
  if (status === "revoked" || status === "ended") return null;
  return [
    status === "scheduled" && not_before && h("div", "From ", absoluteTime(not_before)),
    expires_at ? absoluteTime(expires_at) : "When revoked",
    session && h("small", " or with the session ", code(session)),
  ];
}
