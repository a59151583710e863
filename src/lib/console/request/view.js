// The view of one request. The call is described once, so it cannot change while the user reads it, unless it is
// erased. Its status, votes and history follow the node.

import { hasErrorCode } from "../client/http.js";
import { Resource } from "../client/resource.js";
import { code } from "../text/untrusted.js";
import { card, emptyState } from "../ui/components.js";
import { h } from "../ui/dom.js";
import { loadError } from "../ui/resource-view.js";
import { urlWithQuery } from "../ui/router.js";
import { bundleDownload } from "./bundle.js";
import { callView } from "./call.js";
import { identifiersView, resultNotice, ruleView, statusBadges } from "./details.js";
import { historyView, loadHistory } from "./history.js";
import { loadProposedEffects } from "./policy-preview.js";
import { quorumView } from "./quorum.js";
import { fetchForReview } from "./review.js";
import { decidingGrantId, isProposal } from "./state.js";
import { voteControls } from "./vote-controls.js";

/** @import { GrantInfo } from "../api.js" */
/** @import { ViewContext } from "../layout.js" */
/** @import { Child, View } from "../ui/dom.js" */

/**
 * @param {ViewContext} context
 * @param {string} id
 * @param {() => void} goToNextRequest
 * @returns {View}
 */
export function requestView({ session, suspensions, signal }, id, goToNextRequest) {
  /**
   * Set once the call is on the screen.
   * @type {{digest: string, erased: boolean, action: string, call: Child, identifiers: View} | undefined}
   */
  let displayed;
  const controls = voteControls(session, id, goToNextRequest);
  const bundle = bundleDownload(session, id);
  const state = new Resource(signal, load, { dependsOnRequests: (ids) => ids?.has(id) ?? true });

  async function load() {
    const review = await fetchForReview(session, id, displayed?.digest);
    const { request, digest } = review;
    if (!displayed || (request.erased && !displayed.erased)) {
      const { erased, action } = request;
      displayed = { digest, erased, action, call: callView(request, "h2"), identifiers: identifiersView(review) };
    }

    const grantId = decidingGrantId(request);
    /** @type {GrantInfo | undefined} */
    const grant = grantId ? await session.find(`/grants/${grantId}`) : undefined;
    const effects = await loadProposedEffects(session, request);
    return { review, grant, effects, history: await loadHistory(session, request), displayed };
  }

  /** @param {Child} content */
  function scroller(content) {
    const backLink = h("a.back", { href: urlWithQuery({ approval: "" }) }, "← Inbox");
    /** @param {Event} event */
    const onscroll = (event) => updateScrollHint(/** @type {HTMLElement} */ (event.target));
    const attributes = { tabindex: 0, role: "group", "aria-label": "Request", onscroll };
    return h("div.scroll", attributes, h("div.request-body", backLink, content)).afterRender(updateScrollHint);
  }

  function placeholder() {
    const advice = `Or ${session.me.principal} may not see it. Check the link, and who is signed in.`;
    return [
      h("h1.visually-hidden", "Request"),
      hasErrorCode(state.error, "not_found") ? emptyState("There is no such request", advice) : loadError(state),
    ];
  }

  return () => {
    const attributes = { key: id, "data-id": id, "aria-busy": state.isLoading };
    if (!state.value) return h("article.request", attributes, scroller(placeholder()));

    const { review, grant, effects, history, displayed } = state.value;
    const { request } = review;
    const isCall = !isProposal(request);
    const title = h("h1", { tabindex: -1 }, code(displayed.action)).afterRender((element, isNew) => {
      if (isNew) element.focus({ preventScroll: true });
    });
    const suspendButton = isCall && suspensions.suspendButton(request.requested_by);
    return h(
      "article.request",
      attributes,
      scroller([
        h("header", title, h("div.status-line", statusBadges(request))),
        loadError(state),
        resultNotice(request, grant, isCall && suspensions.affects(request.requested_by)),
        effects,
        displayed.call,
        h(
          "div.columns",
          card("Signatures", quorumView(request, grant, session.me.principal)),
          card("The rule", ruleView(request)),
        ),
        card("History", historyView(history), bundle()),
        suspendButton &&
          h("p.line", h("span.muted", "To stop every call of ", code(request.requested_by)), suspendButton),
        displayed.identifiers(),
      ]),
      h(
        "section.vote-panel",
        { "aria-label": "Your decision" },
        h("button.scroll-hint", { onclick: scrollDown }, "The arguments go on below ↓"),
        controls(review),
      ),
    );
  };
}

/**
 * Shows a hint while the end of the call is below the window. The vote buttons are always on the screen, so
 * without it a user could approve a call without noticing that it continues.
 * @param {HTMLElement} scroller
 */
function updateScrollHint(scroller) {
  const end = [...scroller.querySelectorAll(".call")].at(-1)?.lastElementChild;
  const continues = end && end.getBoundingClientRect().bottom > scroller.getBoundingClientRect().bottom;
  scroller.parentElement?.querySelector(".scroll-hint")?.toggleAttribute("hidden", !continues);
}

function scrollDown() {
  const scroller = document.querySelector(".request > .scroll");
  scroller?.scrollBy({ top: 0.8 * scroller.clientHeight });
}
