// The inbox page: the list of requests beside the request on display. A phone shows one pane at a time.

import { createRefresher } from "../client/refresher.js";
import { requestView } from "../request/view.js";
import { formatNumber } from "../text/format.js";
import { emptyState, errorNotice } from "../ui/components.js";
import { h, setChildren } from "../ui/dom.js";
import { currentPage, currentQuery, navigate, urlWithQuery } from "../ui/router.js";
import { openBatchDialog } from "./batch.js";
import { InboxFilters } from "./filters.js";
import { RequestList } from "./list.js";
import { SelectionBar } from "./selection-bar.js";

/** @import { ApprovalList } from "../api.js" */
/** @import { Session } from "../client/session.js" */
/** @import { ViewContext } from "../layout.js" */

const INITIAL_ROW_LIMIT = 50;
/** The most requests that the node returns in one page. */
const MAX_PAGE_SIZE = 200;

/**
 * Fetches up to `limit` requests, in as many pages as that takes.
 * @param {Session} session
 * @param {string} query
 * @param {number} limit
 */
async function fetchRequests(session, query, limit) {
  /**
   * @param {number} remaining
   * @returns {Promise<ApprovalList>}
   */
  const fetchPage = (remaining, cursor = "") =>
    session.get(`/approvals?limit=${Math.min(remaining, MAX_PAGE_SIZE)}&${query}${cursor}`);

  const result = await fetchPage(limit);
  while (result.next && result.requests.length < limit) {
    const page = await fetchPage(limit - result.requests.length, `&cursor=${result.next}`);
    result.requests.push(...page.requests);
    result.next = page.next;
  }
  return result;
}

/** @param {ViewContext} context */
export function inboxPage(context) {
  const { session, liveUpdates, signal } = context;
  const filters = new InboxFilters();
  const list = new RequestList(() => selectionBar.update());
  /** @type {SelectionBar} */
  const selectionBar = new SelectionBar(list, (ids) => openBatchDialog(context, ids));
  const footer = h("div.list-footer");
  const showMoreButton = h("button", { onclick: showMore });
  const requestPane = h("div.request-pane");
  const refresh = createRefresher(loadList, (error) => setChildren(footer, errorNotice(error)), signal);

  /**
   * The list's query string. It is `null` until the URL is first read.
   * @type {string | null}
   */
  let query = null;
  let rowLimit = INITIAL_ROW_LIMIT;
  /** Whether the last response counted no requests of any status. */
  let hasNoRequests = false;
  /**
   * The id of the request on display, `null` for none, or `undefined` until the URL is first read.
   * @type {string | null | undefined}
   */
  let displayedId;
  let requestViewLifetime = new AbortController();

  async function loadList() {
    const requestedQuery = query;
    const response = await fetchRequests(session, requestedQuery ?? "", rowLimit);
    // If the filters changed during the fetch, another load is already scheduled.
    if (requestedQuery !== query) return;

    if (!response.integrity.ok) {
      list.clear();
      const reasons = response.integrity.reasons.join("; ");
      throw new Error(
        `This tenant's records failed their integrity check, so nothing is listed or released: ${reasons}`,
      );
    }

    hasNoRequests = Object.values(response.counts).every((count) => count === 0);
    selectionBar.matchedCount = response.matched;
    filters.showCounts(response.counts);
    list.update(response.requests);
    updateFooter(response);
    if (!displayedId) showPlaceholder();
  }

  /** @param {ApprovalList} response */
  function updateFooter({ requests, matched, next }) {
    showMoreButton.textContent = `Show more (${formatNumber(requests.length)} of ${formatNumber(matched)})`;
    if (next) {
      // Reinserting the button would drop its focus.
      if (!showMoreButton.isConnected) setChildren(footer, showMoreButton);
    } else if (requests.length > 0) {
      setChildren(footer);
    } else if (query === "status=pending") {
      setChildren(footer, emptyState("Nothing is waiting", "A request appears here as soon as an agent asks."));
    } else {
      setChildren(footer, emptyState("No request matches", "Try another status, or clear the filters."));
    }
  }

  /** Raises the limit to the next multiple of the page size. */
  function showMore() {
    rowLimit = rowLimit < MAX_PAGE_SIZE ? MAX_PAGE_SIZE : rowLimit + MAX_PAGE_SIZE;
    void refresh();
  }

  /** Fills the request pane while no request is on display. */
  function showPlaceholder() {
    let placeholder = null;
    if (hasNoRequests && session.hasRole("owner")) {
      const command = h("code.sample", "countersign exec -- echo approved");
      placeholder = emptyState("Try it out", "Ask for something as an agent would:", command);
    } else if (!list.isEmpty) {
      placeholder = emptyState("Choose a request", "You will see exactly what it does before you sign.");
    }

    // Rendering the same text again would clear the user's text selection.
    if (requestPane.textContent !== (placeholder?.textContent ?? "")) setChildren(requestPane, placeholder);
  }

  function goToNextRequest() {
    const nextRow = list.selectableRows.find((row) => row.request.id !== displayedId);
    navigate(urlWithQuery({ approval: nextRow?.request.id ?? "" }));
  }

  /** @param {string} newQuery */
  function restartList(newQuery) {
    query = newQuery;
    rowLimit = INITIAL_ROW_LIMIT;
    hasNoRequests = false;
    selectionBar.matchedCount = 0;
    list.clear();
    setChildren(footer, h("p.muted", "Loading…"));
    void refresh();
  }

  /** @param {string | null} id */
  function displayRequest(id) {
    const previousId = displayedId;
    displayedId = id;
    requestViewLifetime.abort();
    requestViewLifetime = new AbortController();

    requestPane.classList.toggle("open", Boolean(id));
    if (id) {
      const viewContext = { ...context, signal: AbortSignal.any([signal, requestViewLifetime.signal]) };
      setChildren(requestPane, requestView(viewContext, id, goToNextRequest));
    } else {
      showPlaceholder();
    }

    requestPane.scrollTop = 0;
    if (!id && previousId) list.focusRow(previousId);
  }

  function syncWithUrl() {
    if (currentPage() !== "approvals") return;

    const newQuery = filters.readFromUrl();
    if (newQuery !== query) restartList(newQuery);
    list.updateLinks();

    const id = currentQuery().get("approval");
    if (id !== displayedId) displayRequest(id);
  }

  liveUpdates.subscribe(({ connected }) => {
    if (connected) void refresh();
  }, signal);
  addEventListener("popstate", syncWithUrl, { signal });
  syncWithUrl();

  const listPane = h(
    "div.list-pane",
    h("div.list-header", h("h1", "Inbox"), filters.statusSelect, filters.toggleButton),
    filters.form,
    selectionBar.element,
    h("div.scroll", list.element, footer),
  );
  return [listPane, requestPane];
}
