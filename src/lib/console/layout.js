// The layout around every page: the navigation bar, the connection's state, and any suspension in force.
// It also shows the page that the URL names.

import { LiveUpdates } from "./client/live-updates.js";
import { storedPushChoice } from "./client/push.js";
import { Resource, isAnyStale, refreshRequests } from "./client/resource.js";
import { inboxPage } from "./inbox/page.js";
import { accountPage } from "./pages/account.js";
import { auditPage } from "./pages/audit.js";
import { grantsPage } from "./pages/grants.js";
import { peoplePage } from "./pages/people.js";
import { policyPage } from "./pages/policy.js";
import { Suspensions } from "./pages/suspensions.js";
import { systemPage } from "./pages/system.js";
import { dismissToast, toastView } from "./ui/action.js";
import { emptyState, notice } from "./ui/components.js";
import { closeDialog, dialogView } from "./ui/dialog.js";
import { h, redraw } from "./ui/dom.js";
import { notifyOfRequests } from "./ui/notifications.js";
import { currentPage, interceptLinks, restoreScroll } from "./ui/router.js";

/** @import { ApprovalList } from "./api.js" */
/** @import { Session } from "./client/session.js" */
/** @import { View } from "./ui/dom.js" */

/**
 * What every page is built from.
 * @typedef {object} ViewContext
 * @property {Session} session
 * @property {Suspensions} suspensions
 * @property {AbortSignal} signal Aborted when the page is left, so that its resources stop loading.
 */

/**
 * @typedef {object} Page
 * @property {string} title
 * @property {(context: ViewContext) => View} create
 * @property {(session: Session) => boolean} isAllowed
 */

/**
 * The pages, by the last segment of their URL.
 * @type {Record<string, Page>}
 */
const PAGES = {
  approvals: { title: "Inbox", create: inboxPage, isAllowed: () => true },
  grants: { title: "Grants", create: grantsPage, isAllowed: (session) => session.hasRole("viewer") },
  policy: { title: "Policy", create: policyPage, isAllowed: (session) => session.hasRole("viewer") },
  people: { title: "People", create: peoplePage, isAllowed: (session) => session.hasTenantWideRole("owner") },
  audit: { title: "Audit", create: auditPage, isAllowed: (session) => session.hasTenantWideRole("audit_reader") },
  system: { title: "System", create: systemPage, isAllowed: (session) => session.hasRole("operator") },
  account: { title: "Account", create: accountPage, isAllowed: () => true },
};

/**
 * @param {Session} session
 * @param {AbortSignal} signedOut Aborted when the node stops accepting the credential.
 * @returns {View}
 */
export function consoleView(session, signedOut) {
  const { tenant, principal } = session.me;
  new Resource(signedOut, () => session.loadIdentity());
  const suspensions = new Suspensions(session, signedOut);
  const pendingCount = new Resource(signedOut, loadPendingCount, { dependsOnRequests: () => true });

  /** @type {boolean | undefined} */
  let isConnected;
  new LiveUpdates(session, {
    onUpdate({ connected, ids }) {
      isConnected = connected;
      if (connected) refreshRequests(ids);
      redraw();
    },
    onNewRequests: (frames) => storedPushChoice(session) ?? notifyOfRequests(tenant, frames),
  });

  /** @type {{key: string, lifetime: AbortController, view: View} | undefined} */
  let shown;

  async function loadPendingCount() {
    /** @type {ApprovalList} */
    const pending = await session.get("/approvals?status=pending&limit=1");
    return pending.matched;
  }

  /** A page starts afresh when the user's access changes, so that nothing stays which they may no longer see. */
  function mainView() {
    const name = currentPage();
    const key = JSON.stringify([name, session.me.roles, session.me.namespaces]);
    const isFirstPage = !shown;
    if (shown?.key !== key) {
      shown?.lifetime.abort();
      const lifetime = new AbortController();
      const context = { session, suspensions, signal: AbortSignal.any([signedOut, lifetime.signal]) };
      const page = PAGES[name];
      shown = { key, lifetime, view: page.isAllowed(session) ? page.create(context) : () => forbiddenView(page) };
    }

    const main = h(name === "approvals" ? "main.inbox" : "main.page", { key, tabindex: -1 }, shown.view());
    return main.afterRender((element, isNew) => {
      if (isNew && !isFirstPage) element.focus({ preventScroll: true });
      restoreScroll(isNew);
    });
  }

  function topBar() {
    const count = pendingCount.value ?? 0;
    /** @param {string} name */
    const linkTo = (name) => ({ href: name, "aria-current": name === currentPage() && "page" });
    const badge = h("span.count", count > 99 ? "99+" : String(count || ""));
    const links = Object.entries(PAGES).map(
      ([name, page]) =>
        page.isAllowed(session) &&
        name !== "account" &&
        h("a", linkTo(name), page.title, name === "approvals" && badge),
    );

    let state = isAnyStale() ? "Behind" : "Live";
    if (!isConnected) state = isConnected === undefined ? "Connecting" : "Reconnecting";
    return h(
      "div.top-bar",
      h("span.brand", h("img", { src: "assets/icon.svg", alt: "" }), h("span", "countersign")),
      h("nav", { "aria-label": "Pages" }, links),
      h("span.connection", { role: "status", "data-state": state }, state),
      suspensions.stopButton(),
      h("a.account-link", { ...linkTo("account"), title: "Your account" }, principal, h("span.muted", ` · ${tenant}`)),
    ).afterRender(() => {
      const title = `${count ? `(${count}) ` : ""}${PAGES[currentPage()].title} · ${tenant} · countersign`;
      if (document.title !== title) document.title = title;
    });
  }

  interceptLinks();
  addEventListener("popstate", dismissToast);
  signedOut.addEventListener("abort", closeDialog);
  return () => [
    h(
      "header.masthead",
      topBar(),
      suspensions.banner(),
      session.me.awaiting_activation && silenceBanner(),
      toastView(),
    ),
    mainView(),
    dialogView(),
  ];
}

/** @param {Page} page */
function forbiddenView({ title }) {
  return [h("h1", title), emptyState("Your roles do not open this page", "An owner can change them.")];
}

function silenceBanner() {
  const effect = "It sends no webhook, push or peer message until the operator runs ";
  return notice(
    "warn",
    h("strong", "This tenant was restored from a backup. "),
    effect,
    h("code", "countersign activate"),
    ".",
  );
}
