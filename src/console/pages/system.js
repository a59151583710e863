// The state of deliveries, webhooks, peers and the cluster, as far as this person may see it.

import { ago } from "../text/time.js";
import { code, prose } from "../text/visible.js";
import { figure, listed, phrase, plural, short } from "../text/words.js";
import { h } from "../ui/dom.js";
import { acting, badge, card, loaded, notice, select, table } from "../ui/parts.js";
import { reviewLink } from "../ui/router.js";
import { collection } from "./changes.js";

/** @import { Session } from "../node/session.js" */
/** @import { Cluster, Delivery, Peer, Webhook } from "../node/wire.js" */
/** @import { Context } from "../shell.js" */

const STATES = ["failed", "queued", "delivered", "skipped", "blocked"];

/** @param {string | null} error */
const cause = (error) => error && h("small", " ", prose(error));

/** @param {Session} session */
function deliveries(session) {
  const state = select([["", "Any state"], ...STATES.map((word) => /** @type {[string, string]} */ ([word, phrase(word)]))]);
  const [out, extent] = [h("div", { role: "status" }), { pages: 1 }];
  /** @param {Delivery} delivery */
  function cells({ id, request_id, event, state, channel, attempts, error, created_at }) {
    const onclick = acting(out, async () => {
      await session.post(`/deliveries/${encodeURIComponent(id)}/retry`);
      await view.reload();
      return notice("good", "It is queued again.");
    });
    return [
      [phrase(event), " ", h("a", { href: reviewLink(request_id) }, code(short(request_id)))],
      channel ?? h("span.quiet", "None takes it"),
      [badge(state), cause(error)],
      String(attempts),
      ago(created_at),
      state === "failed" && h("button.small", { onclick }, "Retry"),
    ];
  }
  const view = loaded(async () => {
    /** @type {[Delivery[], HTMLElement | false]} */
    const [rows, more] = await collection(session, `/deliveries?${state.value && `state=${state.value}`}`, extent, () => view.reload());
    return rows.length === 0 ? h("p.quiet", "No deliveries.") : [table(["Event", "Webhook", "State", "Attempts", "Queued", "Change"], rows.map(cells)), more];
  });
  state.ariaLabel = "State of deliveries";
  state.onchange = view.reload;
  return { ...view, element: h("section.card", h("div.line", h("h2.grow", "Deliveries"), state), out, view.element) };
}

/** @param {Session} session */
async function webhooks(session) {
  const { webhooks } = /** @type {{webhooks: Webhook[]}} */ (await session.get("/webhooks"));
  const out = h("div", { role: "status" });
  const test = (/** @type {string} */ name) => acting(out, async () => {
    const { delivered, error } = /** @type {{delivered: boolean, error: string}} */ (await session.post(`/webhooks/${encodeURIComponent(name)}/test`));
    return delivered ? notice("good", `${name} took the test message.`) : notice("bad", `${name} did not take the test message: ${error}.`);
  });
  if (webhooks.length === 0) return h("p.quiet", "No webhooks. ", code("countersign webhooks"), " adds one, which tells people of new requests.");
  const cells = (/** @type {Webhook} */ { name, origin, format, events }) =>
    [name, code(origin), phrase(format), plural(events.length, "event"), h("button.small", { onclick: test(name) }, "Send a test")];
  return [table(["Name", "Sends to", "Format", "Takes", "Test"], webhooks.map(cells)), out];
}

/** @param {Session} session */
async function peers(session) {
  const { peers } = /** @type {{peers: Peer[]}} */ (await session.get("/peers"));
  const cells = (/** @type {Peer} */ { name, addresses, roles, connected, backlog, last_error }) =>
    [name, listed(addresses.map(code)), roles.join(", "), [badge(connected ? "connected" : "disconnected"), cause(last_error)], figure(backlog)];
  return peers.length === 0 ? h("p.quiet", "No peers.") : table(["Name", "Addresses", "Roles here", "Link", "Backlog"], peers.map(cells));
}

/** @param {Session} session */
async function cluster(session) {
  const { nodes, shards } = /** @type {Cluster} */ (await session.get("/cluster"));
  return h("div.columns",
    table(["Node", "Address", "State"], nodes.map(({ id, address, reachable, error }) =>
      [String(id), address ? code(address) : "A lone node", [badge(reachable ? "reachable" : "unreachable"), cause(error)]])),
    table(["Shard", "Leader", "Members", "Tenants"], shards.map(({ id, leader, members, tenants }) =>
      [String(id), leader === null ? h("span.badge.bad", "None") : `Node ${leader}`, members.join(", "), figure(tenants)])),
  );
}

/** @param {Context} context */
export function system({ session }) {
  const owner = session.has("owner", { everywhere: true });
  /** @param {string} title @param {typeof peers | typeof webhooks | typeof cluster} load */
  function part(title, load) {
    const view = loaded(() => load(session));
    return { ...view, element: card(title, view.element) };
  }
  const parts = [
    ...(owner && session.me.tenant === "default" ? [part("Cluster", cluster)] : []),
    ...(owner ? [part("Peers", peers), part("Webhooks", webhooks)] : []),
    deliveries(session),
  ];
  const refresh = h("button", { onclick: () => parts.forEach(({ reload }) => reload()) }, "Refresh");
  return [h("header", h("h1", "System"), h("p", "Whether word gets to where it should."), refresh), parts.map(({ element }) => element)];
}
