// The System page: the state of the cluster, peers, webhooks and deliveries. Each section appears only if
// the user's roles allow it.

import { formatNumber, humanize, joinList, plural } from "../text/format.js";
import { timeAgo } from "../text/time.js";
import { code, prose } from "../text/untrusted.js";
import { asyncHandler, asyncView } from "../ui/async.js";
import { card, enumOptions, notice, pageHeader, requestLink, select, statusBadge, table } from "../ui/components.js";
import { h } from "../ui/dom.js";
import { Paginator } from "../ui/paginator.js";

/** @import { ClusterInfo, DeliveryInfo, PeerList, WebhookList, WebhookTest } from "../api.js" */
/** @import { Session } from "../client/session.js" */
/** @import { ViewContext } from "../layout.js" */
/** @import { AsyncView } from "../ui/async.js" */
/** @import { Child } from "../ui/dom.js" */

const DELIVERY_STATES = ["failed", "queued", "delivered", "skipped", "blocked"];

/** @param {ViewContext} context */
export function systemPage({ session }) {
  /** @type {AsyncView[]} */
  const sections = [];
  if (session.hasTenantWideRole("owner")) {
    // The owners of the tenant `default` operate the cluster.
    if (session.me.tenant === "default") sections.push(section("Cluster", () => clusterView(session)));
    sections.push(section("Peers", () => peersView(session)));
    sections.push(section("Webhooks", () => webhooksView(session)));
  }
  sections.push(deliveriesSection(session));

  function reloadAll() {
    for (const { reload } of sections) void reload();
  }

  const refreshButton = h("button", { onclick: reloadAll }, "Refresh");
  return [
    pageHeader("System", "Whether word gets to where it should.", refreshButton),
    sections.map(({ element }) => element),
  ];
}

/**
 * @param {string} title
 * @param {() => Promise<Child>} load
 * @returns {AsyncView}
 */
function section(title, load) {
  const { element, reload } = asyncView(load);
  return { element: card(title, element), reload };
}

/**
 * @param {string} status
 * @param {string | null | undefined} error
 */
function statusWithError(status, error) {
  return [statusBadge(status), error && h("small", " ", prose(error))];
}

/** @param {Session} session */
async function clusterView(session) {
  /** @type {ClusterInfo} */
  const { nodes, shards } = await session.get("/cluster");
  const nodeRows = nodes.map(({ id, address, reachable, error }) => [
    String(id),
    address ? code(address) : "A lone node",
    statusWithError(reachable ? "reachable" : "unreachable", error),
  ]);
  const shardRows = shards.map(({ id, leader = null, members, tenants }) => [
    String(id),
    leader === null ? h("span.badge.bad", "None") : `Node ${leader}`,
    members.join(", "),
    formatNumber(tenants),
  ]);
  return h(
    "div.columns",
    table(["Node", "Address", "State"], nodeRows),
    table(["Shard", "Leader", "Members", "Tenants"], shardRows),
  );
}

/** @param {Session} session */
async function peersView(session) {
  /** @type {PeerList} */
  const { peers } = await session.get("/peers");
  if (peers.length === 0) return h("p.muted", "No peers.");

  const rows = peers.map((peer) => [
    peer.name,
    joinList(peer.addresses.map(code)),
    peer.roles.join(", "),
    statusWithError(peer.connected ? "connected" : "disconnected", peer.last_error),
    formatNumber(peer.backlog),
  ]);
  return table(["Name", "Addresses", "Roles here", "Link", "Backlog"], rows);
}

/** @param {Session} session */
async function webhooksView(session) {
  /** @type {WebhookList} */
  const { webhooks } = await session.get("/webhooks");
  if (webhooks.length === 0) {
    return h(
      "p.muted",
      "No webhooks. ",
      code("countersign webhooks"),
      " adds one, which tells people of new requests.",
    );
  }

  const output = h("div", { role: "status" });
  const rows = webhooks.map(({ name, origin, format, events }) => [
    name,
    code(origin),
    humanize(format),
    plural(events.length, "event"),
    h("button.small", { onclick: asyncHandler(output, () => testWebhook(session, name)) }, "Send a test"),
  ]);
  return [table(["Name", "Sends to", "Format", "Takes", "Test"], rows), output];
}

/**
 * @param {Session} session
 * @param {string} name
 */
async function testWebhook(session, name) {
  /** @type {WebhookTest} */
  const { delivered, error } = await session.post(`/webhooks/${encodeURIComponent(name)}/test`);
  if (delivered) return notice("good", `${name} took the test message.`);
  return notice("bad", `${name} did not take the test message: ${error}.`);
}

/**
 * @param {Session} session
 * @returns {AsyncView}
 */
function deliveriesSection(session) {
  const output = h("div", { role: "status" });
  /** @type {Paginator<DeliveryInfo>} */
  const paginator = new Paginator(session, "deliveries");
  const view = asyncView(load);

  const stateSelect = select([{ value: "", label: "Any state" }, ...enumOptions(DELIVERY_STATES)]);
  stateSelect.ariaLabel = "State of deliveries";
  stateSelect.onchange = view.reload;

  async function load() {
    const deliveries = await paginator.fetchItems(stateSelect.value ? `state=${stateSelect.value}` : "");
    if (deliveries.length === 0) return h("p.muted", "No deliveries.");

    const headings = ["Event", "Webhook", "State", "Attempts", "Queued", "Change"];
    return [table(headings, deliveries.map(row)), paginator.showMoreButton(view.reload)];
  }

  /** @param {DeliveryInfo} delivery */
  function row({ id, request_id, event, state, channel, attempts, error, created_at }) {
    const retry = asyncHandler(output, async () => {
      await session.post(`/deliveries/${encodeURIComponent(id)}/retry`);
      await view.reload();
      return notice("good", "It is queued again.");
    });
    return [
      [humanize(event), " ", requestLink(request_id)],
      channel ?? h("span.muted", "None takes it"),
      statusWithError(state, error),
      String(attempts),
      timeAgo(created_at),
      state === "failed" && h("button.small", { onclick: retry }, "Retry"),
    ];
  }

  const header = h("div.line", h("h2.grow", "Deliveries"), stateSelect);
  return { element: h("section.card", header, output, view.element), reload: view.reload };
}
