// The view of one request. The call is rendered once, so it cannot change while the user reads it.
// Later reloads update only the request's status, votes and history, unless they find that it was erased.

import { hasErrorCode } from "../client/http.js";
import { createRefresher } from "../client/refresher.js";
import { code } from "../text/untrusted.js";
import { card, emptyState, errorNotice } from "../ui/components.js";
import { h, setChildren } from "../ui/dom.js";
import { urlWithQuery } from "../ui/router.js";
import { callView } from "./call.js";
import { identifiersView, resultNotice, ruleView, statusBadges } from "./details.js";
import { historyView } from "./history.js";
import { quorumView } from "./quorum.js";
import { fetchForReview } from "./review.js";
import { isOpen } from "./state.js";
import { VoteControls } from "./vote-controls.js";

/** @import { ViewContext } from "../layout.js" */
/** @import { FullRequest, Review } from "./review.js" */

/** The stream has no event for an outcome or a change of policy or roles, so the view also polls. */
const POLL_INTERVAL_MS = 5000;

/**
 * @param {ViewContext} context
 * @param {string} id
 * @param {() => void} goToNextRequest
 */
export function requestView(context, id, goToNextRequest) {
  const { session, liveUpdates, signal } = context;
  const backLink = h("a.back", { href: urlWithQuery({ approval: "" }) }, "← Inbox");
  const errorSlot = h("div");
  const statusSlot = h("div.status-line");
  const resultSlot = h("div");
  const quorumSlot = h("div.stack");
  const ruleSlot = h("div.stack");
  const historySlot = h("div");
  const body = h("div.request-body", backLink, h("h1.visually-hidden", "Request"), errorSlot);
  const scroller = h("div.scroll", { tabindex: 0, role: "group", "aria-label": "Request" }, body);
  const article = h("article.request", { "data-id": id }, scroller);

  /**
   * Set once the call is on the screen.
   * @type {{digest: string, erased: boolean, controls: VoteControls} | undefined}
   */
  let displayed;
  let renderedState = "";
  let canStillChange = true;

  /** @param {Review} review */
  function renderCall(review) {
    const title = h("h1", { tabindex: -1 }, code(review.request.action));
    setChildren(
      body,
      backLink,
      h("header", title, statusSlot),
      errorSlot,
      resultSlot,
      callView(review.request, "h2"),
      h("div.columns", card("Signatures", quorumSlot), card("The rule", ruleSlot)),
      card("History", historySlot),
      identifiersView(review),
    );

    const endOfCall = h("div");
    [...body.querySelectorAll(".call")].at(-1)?.append(endOfCall);
    const controls = new VoteControls(context, review, goToNextRequest);
    const hint = scrollHint(endOfCall, scroller, signal);
    setChildren(article, scroller, h("section.vote-panel", { "aria-label": "Your decision" }, hint, controls.element));

    title.focus({ preventScroll: true });
    return { digest: review.digest, erased: review.request.erased, controls };
  }

  /** @param {FullRequest} request */
  async function renderState(request) {
    // Rendering an unchanged state would clear the user's text selection. The overridden fields may
    // contain a bigint, which `JSON.stringify` rejects.
    const state = JSON.stringify({ ...request, arguments: null, context: null, amount: String(request.amount) });
    if (state === renderedState) return;

    setChildren(statusSlot, statusBadges(request));
    setChildren(resultSlot, resultNotice(request));
    setChildren(quorumSlot, quorumView(request, session.me.principal));
    setChildren(ruleSlot, ruleView(request));
    setChildren(historySlot, await historyView(session, request).catch(errorNotice));
    renderedState = state;
  }

  async function load() {
    const review = await fetchForReview(session, id, displayed?.digest);
    if (!displayed || (review.request.erased && !displayed.erased)) displayed = renderCall(review);
    displayed.controls.update(review);
    setChildren(errorSlot);

    const { request } = review;
    canStillChange = isOpen(request) || request.outcome?.state === "unknown";
    await renderState(request);
  }

  /** @param {unknown} error */
  function showError(error) {
    const isMissing = hasErrorCode(error, "not_found");
    canStillChange = !isMissing;
    if (isMissing) {
      const advice = `Or ${session.me.principal} may not see it. Check the link, and who is signed in.`;
      setChildren(errorSlot, emptyState("There is no such request", advice));
    } else {
      setChildren(errorSlot, errorNotice(error));
    }
  }

  const refresh = createRefresher(load, showError, signal);
  liveUpdates.subscribe(({ connected, ids }) => {
    if (connected && (!ids || ids.includes(id))) void refresh();
  }, signal);

  const pollTimer = setInterval(() => {
    if (canStillChange && !document.hidden) void refresh();
  }, POLL_INTERVAL_MS);
  signal.addEventListener("abort", () => clearInterval(pollTimer));

  void refresh();
  return article;
}

/**
 * A button that is visible while the end of the call is below the window. The vote buttons are always on
 * the screen, so without it a user could approve a call without noticing that it continues.
 * @param {HTMLElement} endOfCall
 * @param {HTMLElement} scroller
 * @param {AbortSignal} signal
 */
function scrollHint(endOfCall, scroller, signal) {
  const scrollDown = () => scroller.scrollBy({ top: 0.8 * scroller.clientHeight });
  const button = h("button.scroll-hint", { hidden: true, onclick: scrollDown }, "The arguments go on below ↓");

  // The huge top margin makes the end count as visible after the user has scrolled past it.
  const options = { root: scroller, rootMargin: "10000000px 0px 0px" };
  const observer = new IntersectionObserver((entries) => {
    button.hidden = entries.at(-1)?.isIntersecting ?? false;
  }, options);
  observer.observe(endOfCall);
  signal.addEventListener("abort", () => observer.disconnect());
  return button;
}
