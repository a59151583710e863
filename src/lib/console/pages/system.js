// The System page: the state of the cluster, peers, webhooks and deliveries. Each section appears only if
// the user's roles allow it.

import { Collection } from "../client/collection.js";
import { Resource } from "../client/resource.js";
import { formatNumber, humanize, joinList } from "../text/format.js";
import { timeAgo } from "../text/time.js";
import { code, prose } from "../text/untrusted.js";
import { Action } from "../ui/action.js";
import { card, notice, pageHeader, requestLink, statusBadge, table } from "../ui/components.js";
import { h } from "../ui/dom.js";
import { bindToUrl, enumOptions, select } from "../ui/form.js";
import { collectionView, resourceView } from "../ui/resource-view.js";
import { currentQuery } from "../ui/router.js";
import { pendingProposals } from "./proposals.js";
import { webhooksSection } from "./webhooks.js";

/** @import { ClusterInfo, DeliveryInfo, PeerList } from "../api.js" */
/** @import { ViewContext } from "../layout.js" */
/** @import { View } from "../ui/dom.js" */

const DELIVERY_FILTERS = [
  { value: "", label: "Any state" },
  { value: "failing", label: "Failing or failed" },
  ...enumOptions(["queued", "delivered", "skipped", "blocked"]),
];

/** @param {ViewContext} context */
export function systemPage(context) {
  const { session } = context;
  const isOwner = session.hasTenantWideRole("owner");
  const sections = [
    isOwner && pendingProposals(context, /\.(webhook|peer|node|tenant)\./),
    // The owners of the tenant `default` operate the cluster.
    isOwner && session.me.tenant === "default" && clusterSection(context),
    session.hasTenantWideRole("operator") && peersSection(context),
    isOwner && webhooksSection(context),
    deliveriesSection(context),
  ];
  return () => [pageHeader("System", "Whether word gets to where it should."), sections.map((view) => view && view())];
}

/**
 * @param {string} status
 * @param {string | null | undefined} error
 */
function statusWithError(status, error) {
  return [statusBadge(status), error && h("small", " ", prose(error))];
}

/**
 * @param {ViewContext} context
 * @returns {View}
 */
function clusterSection({ session, signal }) {
  /** @type {Resource<ClusterInfo>} */
  const cluster = new Resource(signal, () => session.get("/cluster"));

  /** @param {ClusterInfo} info */
  function render({ nodes, shards }) {
    const nodeRows = nodes.map(({ id, address, reachable, error }) => ({
      key: id,
      cells: [
        String(id),
        address ? code(address) : "A lone node",
        statusWithError(reachable ? "reachable" : "unreachable", error),
      ],
    }));
    const shardRows = shards.map(({ id, leader = null, members, tenants }) => ({
      key: id,
      cells: [
        String(id),
        leader === null ? h("span.badge.bad", "None") : `Node ${leader}`,
        members.join(", "),
        formatNumber(tenants),
      ],
    }));
    return h(
      "div.columns",
      table(["Node", "Address", "State"], nodeRows),
      table(["Shard", "Leader", "Members", "Tenants"], shardRows),
    );
  }
  return () => card("Cluster", resourceView(cluster, render));
}

/**
 * @param {ViewContext} context
 * @returns {View}
 */
function peersSection({ session, signal, suspensions }) {
  /** @type {Resource<PeerList>} */
  const list = new Resource(signal, () => session.get("/peers"));

  /** @param {PeerList} response */
  function render({ peers }) {
    if (peers.length === 0) return h("p.muted", "No peers.");

    const rows = peers.map((peer) => ({
      key: peer.name,
      cells: [
        code(peer.name),
        joinList(peer.addresses.map(code)),
        peer.roles.join(", ") + (peer.only_asked ? ", only when asked" : ""),
        statusWithError(peer.connected ? "connected" : "disconnected", peer.last_error),
        formatNumber(peer.backlog),
        peer.roles.includes("agent") && suspensions.suspendButton(`peer:${peer.name}`),
      ],
    }));
    return table(["Name", "Addresses", "Roles here", "Link", "Backlog", "Change"], rows);
  }
  return () => card("Peers", resourceView(list, render));
}

/**
 * @param {ViewContext} context
 * @returns {View}
 */
function deliveriesSection(context) {
  const retrying = new Action();
  /** @type {Collection<DeliveryInfo>} */
  const deliveries = new Collection(context, "deliveries", () => {
    const state = currentQuery().get("state");
    return { failing: state === "failing" ? "true" : null, state: state === "failing" ? null : state };
  });

  /** @param {DeliveryInfo} delivery */
  function row({ id, request_id, event, state, channel, attempts, error, created_at, can_retry }) {
    const retry = () =>
      retrying.runWithToast(async () => {
        await context.session.post(`/deliveries/${encodeURIComponent(id)}/retry`);
        return notice("good", "You queued the delivery again.");
      });
    const cells = [
      [humanize(event), " ", requestLink(request_id)],
      channel ? code(channel) : h("span.muted", "None takes it"),
      statusWithError(state === "queued" && error ? "failing" : state, error),
      String(attempts),
      timeAgo(created_at),
      error && can_retry && retrying.button("button.small", "Retry", retry),
    ];
    return { key: id, cells };
  }

  const headings = ["Event", "Webhook", "State", "Attempts", "Queued", "Change"];
  return () =>
    h(
      "section.card",
      h(
        "div.line",
        h("h2.grow", "Deliveries"),
        select(DELIVERY_FILTERS, { "aria-label": "State of deliveries", ...bindToUrl("state") }),
      ),
      collectionView(deliveries, (items) => table(headings, items.map(row)), h("p.muted", "No deliveries.")),
    );
}
