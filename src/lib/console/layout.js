// The layout around every page: the navigation bar, the signed-in principal and the connection state.
// It also swaps in the page that the URL names.

import { LiveUpdates } from "./client/live-updates.js";
import { createRefresher } from "./client/refresher.js";
import { inboxPage } from "./inbox/page.js";
import { accountPage } from "./pages/account.js";
import { auditPage } from "./pages/audit.js";
import { grantsPage } from "./pages/grants.js";
import { peoplePage } from "./pages/people.js";
import { policyPage } from "./pages/policy.js";
import { systemPage } from "./pages/system.js";
import { emptyState } from "./ui/components.js";
import { h, setChildren } from "./ui/dom.js";
import { notifyOfRequests } from "./ui/notifications.js";
import { currentPage, interceptLinks } from "./ui/router.js";

/** @import { ApprovalList } from "./api.js" */
/** @import { Session } from "./client/session.js" */
/** @import { Child } from "./ui/dom.js" */

/**
 * What every page and view is built from.
 * @typedef {object} ViewContext
 * @property {Session} session
 * @property {LiveUpdates} liveUpdates
 * @property {AbortSignal} signal Aborted when the view is removed, so that its timers and listeners stop.
 */

/**
 * @typedef {object} Page
 * @property {string} title
 * @property {(context: ViewContext) => Child} render
 * @property {boolean} allowed Whether the signed-in principal's roles allow the page.
 */

/**
 * The pages, by the last segment of their URL.
 * @param {Session} session
 * @returns {Record<string, Page>}
 */
function pagesFor(session) {
  return {
    approvals: { title: "Inbox", render: inboxPage, allowed: true },
    grants: { title: "Grants", render: grantsPage, allowed: session.hasRole("viewer") },
    policy: { title: "Policy", render: policyPage, allowed: session.hasRole("viewer") },
    people: { title: "People", render: peoplePage, allowed: session.hasTenantWideRole("owner") },
    audit: { title: "Audit", render: auditPage, allowed: session.hasTenantWideRole("auditor") },
    system: { title: "System", render: systemPage, allowed: session.hasRole("operator") },
    account: { title: "Account", render: accountPage, allowed: true },
  };
}

/**
 * @param {Session} session
 * @param {AbortSignal} signedOut Aborted when the node stops accepting the credential.
 */
export function showConsole(session, signedOut) {
  const { tenant, principal } = session.me;
  const pages = pagesFor(session);
  const liveUpdates = new LiveUpdates(session, (frames) => notifyOfRequests(tenant, frames));

  const main = h("main", { tabindex: -1 });
  const pendingBadge = h("span.count");
  const connection = h("span.connection", { role: "status" }, "Connecting");
  const accountLink = h(
    "a.account-link",
    { href: "account", title: "Your account" },
    principal,
    h("span.muted", ` · ${tenant}`),
  );
  const navLinks = Object.entries(pages)
    .filter(([name, page]) => page.allowed && name !== "account")
    .map(([name, page]) => h("a", { href: name }, page.title, name === "approvals" && pendingBadge));

  let pageName = "";
  let pageLifetime = new AbortController();
  let pendingCount = 0;

  function updateTitle() {
    const count = pendingCount ? `(${pendingCount}) ` : "";
    document.title = `${count}${pages[pageName].title} · ${tenant} · countersign`;
  }

  function showCurrentPage() {
    if (currentPage() === pageName) return;
    const isFirstPage = pageName === "";
    pageName = currentPage();

    pageLifetime.abort();
    pageLifetime = new AbortController();
    for (const dialog of document.querySelectorAll("dialog")) dialog.close();
    for (const link of [...navLinks, accountLink]) {
      link.ariaCurrent = link.getAttribute("href") === pageName ? "page" : null;
    }

    const page = pages[pageName];
    main.className = pageName === "approvals" ? "inbox" : "page";
    if (page.allowed) {
      const signal = AbortSignal.any([signedOut, pageLifetime.signal]);
      setChildren(main, page.render({ session, liveUpdates, signal }));
    } else {
      setChildren(
        main,
        h("h1", page.title),
        emptyState("Your roles do not open this page", "An owner can change them."),
      );
    }

    updateTitle();
    if (!isFirstPage) main.focus({ preventScroll: true });
    scrollTo(0, 0);
  }

  async function loadPendingCount() {
    /** @type {ApprovalList} */
    const pending = await session.get("/approvals?status=pending&limit=1");
    pendingCount = pending.matched;
    pendingBadge.textContent = pendingCount > 99 ? "99+" : String(pendingCount || "");
    updateTitle();
  }

  function clearPendingCount() {
    pendingBadge.textContent = "";
  }

  const refreshPendingCount = createRefresher(loadPendingCount, clearPendingCount, signedOut);
  liveUpdates.subscribe(({ connected }) => {
    const state = connected ? "Live" : "Reconnecting";
    // A screen reader announces every write to a status element, even of the same text.
    if (connection.textContent !== state) {
      connection.textContent = state;
      connection.dataset.state = state;
    }
    if (connected) void refreshPendingCount();
  }, signedOut);

  const brand = h("span.brand", h("img", { src: "assets/icon.svg", alt: "" }), h("span", "countersign"));
  const nav = h("nav", { "aria-label": "Pages" }, navLinks);
  setChildren(document.body, h("header.top-bar", brand, nav, connection, accountLink), main);

  interceptLinks();
  addEventListener("popstate", showCurrentPage, { signal: signedOut });
  showCurrentPage();
}
