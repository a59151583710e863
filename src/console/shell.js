// The frame around every page: where to go, who is signed in, and whether the page is live.

import { inbox } from "./inbox/page.js";
import { Live, refresher } from "./node/live.js";
import { account } from "./pages/account.js";
import { audit } from "./pages/audit.js";
import { grants } from "./pages/grants.js";
import { people } from "./pages/people.js";
import { policy } from "./pages/policy.js";
import { system } from "./pages/system.js";
import { fill, h } from "./ui/dom.js";
import { notify } from "./ui/notify.js";
import { nothing } from "./ui/parts.js";
import { currentPage, followLinks } from "./ui/router.js";

/** @import { Session } from "./node/session.js" */
/** @import { ApprovalList } from "./node/wire.js" */
/** @import { Child } from "./ui/dom.js" */
/** @typedef {{session: Session, live: Live, signal: AbortSignal}} Context `signal` says that the view is gone. */

/** @param {Session} session @returns {Record<string, [title: string, build: (context: Context) => Child, allowed: boolean]>} */
const pagesOf = (session) => ({
  approvals: ["Inbox", inbox, true],
  grants: ["Grants", grants, session.has("viewer")],
  policy: ["Policy", policy, session.has("viewer")],
  people: ["People", people, session.has("owner", { everywhere: true })],
  audit: ["Audit", audit, session.has("auditor", { everywhere: true })],
  system: ["System", system, session.has("operator")],
  account: ["Account", account, true],
});

/** @param {Session} session @param {AbortSignal} ended */
export function shell(session, ended) {
  const { tenant, principal } = session.me;
  const [pages, live] = [pagesOf(session), new Live(session, (frames) => notify(tenant, frames))];
  const [main, waiting] = [h("main", { tabindex: -1 }), h("span.count")];
  const connection = h("span.connection", { role: "status" }, "Connecting");
  const links = Object.entries(pages)
    .filter(([name, [, , allowed]]) => allowed && name !== "account")
    .map(([name, [title]]) => h("a", { href: name }, title, name === "approvals" && waiting));
  const who = h("a.who", { href: "account", title: "Your account" }, principal, h("span.quiet", ` · ${tenant}`));
  let [shown, pending, leaving] = ["", 0, new AbortController()];

  const entitle = () => (document.title = `${pending ? `(${pending}) ` : ""}${pages[shown][0]} · ${tenant} · countersign`);

  function route() {
    if (currentPage() === shown) return;
    const first = shown === "";
    shown = currentPage();
    leaving.abort();
    leaving = new AbortController();
    for (const open of document.querySelectorAll("dialog")) open.close();
    for (const link of [...links, who]) link.ariaCurrent = link.getAttribute("href") === shown ? "page" : null;
    const [title, build, allowed] = pages[shown];
    main.className = shown === "approvals" ? "inbox" : "page";
    const signal = AbortSignal.any([ended, leaving.signal]);
    fill(main, allowed ? build({ session, live, signal }) : [h("h1", title), nothing("Your roles do not open this page", "An owner can change them.")]);
    entitle();
    if (!first) main.focus({ preventScroll: true });
    scrollTo(0, 0);
  }

  async function count() {
    pending = /** @type {ApprovalList} */ (await session.get("/approvals?status=pending&limit=1")).matched;
    waiting.textContent = pending > 99 ? "99+" : String(pending || "");
    entitle();
  }
  const recount = refresher(count, () => (waiting.textContent = ""), ended);
  live.listen(({ connected }) => {
    const state = connected ? "Live" : "Reconnecting";
    if (connection.textContent !== state) connection.dataset.state = connection.textContent = state;
    if (connected) void recount();
  }, ended);

  const brand = h("span.brand", h("img", { src: "assets/icon.svg", alt: "" }), h("span", "countersign"));
  fill(document.body, h("header.bar", brand, h("nav", { "aria-label": "Pages" }, links), connection, who), main);
  followLinks();
  addEventListener("popstate", route, { signal: ended });
  route();
}
