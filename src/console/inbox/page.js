// The inbox: the list beside the open request, or on a phone one of the two.

import { refresher } from "../node/live.js";
import { requestView } from "../request/view.js";
import { figure, plural } from "../text/words.js";
import { fill, h } from "../ui/dom.js";
import { nothing, problem } from "../ui/parts.js";
import { currentPage, currentQuery, go, here } from "../ui/router.js";
import { BATCH_LIMIT, decideSeveral } from "./batch.js";
import { filters } from "./filters.js";
import { List } from "./list.js";

/** @import { Session } from "../node/session.js" */
/** @import { ApprovalList } from "../node/wire.js" */
/** @import { Context } from "../shell.js" */

const STEP = 50;
const PAGE_LIMIT = 200;

/** @param {Session} session @param {string} query @param {number} wanted */
async function fetchRows(session, query, wanted) {
  const page = async (/** @type {number} */ left, cursor = "") =>
    /** @type {ApprovalList} */ (await session.get(`/approvals?limit=${Math.min(left, PAGE_LIMIT)}&${query}${cursor}`));
  const list = await page(wanted);
  while (list.next && list.requests.length < wanted) {
    const { requests, next } = await page(wanted - list.requests.length, `&cursor=${list.next}`);
    list.requests.push(...requests);
    list.next = next;
  }
  return list;
}

/** @param {Context} context */
export function inbox(context) {
  const { session, live, signal } = context;
  const [filter, list] = [filters(), new List(summarise)];
  const [pane, foot, tools] = [h("div.pane"), h("div.foot"), h("span.buttons")];
  const all = h("input", { type: "checkbox", onchange: pickAll });
  const [picked, fresh] = [h("span"), h("span.badge.info", { hidden: true })];
  const review = h("button.primary.small", { hidden: true, onclick: () => decideSeveral(context, chosen().map(({ request }) => request.id)) });
  /** @type {ApprovalList | undefined} */
  let last;
  /** @type {string | null | undefined} */
  let opened;
  let [query, wanted, closing] = ["?", STEP, new AbortController()];

  const chosen = () => list.open.filter(({ box }) => box.checked);

  function pickAll() {
    list.open.forEach(({ box }, at) => (box.checked = all.checked && at < BATCH_LIMIT));
    summarise();
  }

  function summarise() {
    const [count, open] = [chosen().length, list.open.length];
    all.disabled = open === 0;
    all.checked = count > 0 && count >= Math.min(open, BATCH_LIMIT);
    all.indeterminate = count > 0 && !all.checked;
    picked.textContent = count ? `${count} selected` : plural(last?.matched ?? 0, "request");
    review.hidden = count === 0;
    review.textContent = `Review ${count}`;
    fresh.hidden = list.waiting === 0;
    fresh.textContent = `${figure(list.waiting)} new`;
  }

  async function load() {
    const asked = query;
    const reply = await fetchRows(session, asked, wanted);
    if (asked !== query) return;
    if (!reply.integrity.ok) {
      list.clear();
      throw new Error(`This tenant's records failed their integrity check, so nothing is listed or released: ${reply.integrity.reasons.join("; ")}`);
    }
    last = reply;
    filter.count(reply.counts);
    list.show(reply.requests);
    more.textContent = `Show more (${figure(reply.requests.length)} of ${figure(reply.matched)})`;
    if (reply.next) {
      if (!more.isConnected) fill(foot, more);
    } else if (reply.requests.length > 0) fill(foot);
    else if (query === "status=pending") fill(foot, nothing("Nothing is waiting", "A request appears here as soon as an agent asks."));
    else fill(foot, nothing("No request matches", "Try another status, or clear the filters."));
    if (!opened) invite();
  }
  const refresh = refresher(load, (error) => fill(foot, problem(error)), signal);
  const more = h("button", {
    onclick() {
      wanted += wanted < PAGE_LIMIT ? PAGE_LIMIT - STEP : PAGE_LIMIT;
      void refresh();
    },
  });

  function invite() {
    const unused = last !== undefined && session.has("owner") && Object.values(last.counts).every((count) => count === 0);
    const hint = unused
      ? nothing("Try it out", "Ask for something as an agent would:", h("code.sample", "countersign exec -- echo approved"))
      : !list.isEmpty && nothing("Choose a request", "You will see exactly what it does before you sign.");
    if (pane.textContent !== (hint ? hint.textContent : "")) fill(pane, hint);
  }

  function openNext() {
    const next = list.open.find(({ request }) => request.id !== opened);
    go(here({ approval: next?.request.id ?? "" }));
  }

  function route() {
    if (currentPage() !== "approvals") return;
    const [asked, id] = [String(filter.read()), currentQuery().get("approval")];
    if (asked !== query) {
      [query, wanted, last] = [asked, STEP, undefined];
      list.clear();
      fill(foot, h("p.quiet", "Loading…"));
      void refresh();
    }
    list.relink();
    if (id === opened) return;
    const left = opened;
    opened = id;
    closing.abort();
    closing = new AbortController();
    pane.classList.toggle("open", Boolean(id));
    if (id) fill(pane, requestView({ ...context, signal: AbortSignal.any([signal, closing.signal]) }, id, openNext));
    else invite();
    pane.scrollTop = 0;
    if (!id && left) list.focus(left);
  }

  live.listen(({ connected }) => connected && void refresh(), signal);
  addEventListener("popstate", route, { signal });
  route();
  fill(tools, fresh, review);
  return [
    h("div.queue",
      h("div.head", h("h1", "Inbox"), filter.status, filter.toggle),
      filter.form,
      h("div.picks", h("label.pick", all, h("span.unseen-label", "Select all")), picked, tools),
      h("div.scroll", list.element, foot),
    ),
    pane,
  ];
}
