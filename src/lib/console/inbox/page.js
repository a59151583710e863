// The inbox page: the list of requests beside the request on display. A phone shows one pane at a time.

import { createRefresher, isRetried } from "../client/refresher.js";
import { requestView } from "../request/view.js";
import { formatNumber } from "../text/format.js";
import { emptyState, errorNotice } from "../ui/components.js";
import { h, setChildren } from "../ui/dom.js";
import { currentPage, currentQuery, navigate, urlWithQuery } from "../ui/router.js";
import { openBatchDialog } from "./batch.js";
import { InboxFilters } from "./filters.js";
import { RequestList } from "./list.js";
import { SearchBar } from "./search-bar.js";
import { RequestSearch } from "./search.js";
import { SelectionBar } from "./selection-bar.js";

/** @import { ViewContext } from "../layout.js" */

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
  const searchBar = new SearchBar({ stop: stopSearch, resume: resumeSearch, repeat: repeatSearch });
  const refresh = createRefresher(loadList, showError, signal);

  /**
   * The list's query string. It is `null` until the URL is first read.
   * @type {string | null}
   */
  let query = null;
  let search = new RequestSearch(session, "");
  /** Whether the last response counted no requests of any status. */
  let hasNoRequests = false;
  /**
   * The id of the request on display, `null` for none, or `undefined` until the URL is first read.
   * @type {string | null | undefined}
   */
  let displayedId;
  let requestViewLifetime = new AbortController();

  /** Loads the list afresh. A long search instead continues from where it is, if it has more to do. */
  async function loadList() {
    if (!search.isLong) search = search.restarted();

    const thisSearch = search;
    while (search.isRunning) {
      const page = await search.fetchPage();
      // If the search was replaced during the fetch, another load is already scheduled.
      if (search !== thisSearch || signal.aborted) return;

      if (!page.integrity.ok) {
        search = search.restarted();
        list.clear();
        const reasons = page.integrity.reasons.join("; ");
        throw new Error(
          `This tenant's records failed their integrity check, so nothing is listed or released: ${reasons}`,
        );
      }
      // A reload that shows its first page alone would briefly remove the later rows, and their selection.
      if (search.isLong || !search.isRunning) showResults(page.counts);
    }
  }

  /** @param {Record<string, number>} counts The number of requests with each status. */
  function showResults(counts) {
    hasNoRequests = Object.values(counts).every((count) => count === 0);
    selectionBar.matched = search.matched;
    filters.showCounts(counts);
    list.update(search.requests);
    searchBar.update(search);
    updateFooter();
    if (!displayedId) showPlaceholder();
  }

  /** @param {unknown} error */
  function showError(error) {
    if (search.isLong && !isRetried(error)) search.isStopped = true;
    searchBar.update(search);
    setChildren(footer, errorNotice(error));
  }

  function updateFooter() {
    if (search.lastPage?.next && !search.isUnfinished) {
      showMoreButton.textContent = showMoreLabel(search);
      // Reinserting the button would drop its focus.
      if (!showMoreButton.isConnected) setChildren(footer, showMoreButton);
    } else if (search.requests.length > 0 || search.isUnfinished) {
      setChildren(footer);
    } else if (query === "status=pending") {
      setChildren(footer, emptyState("Nothing is waiting", "A request appears here as soon as an agent asks."));
    } else {
      setChildren(footer, emptyState("No request matches", "Try another status, or clear the filters."));
    }
  }

  function showMore() {
    search.raiseLimit();
    resumeSearch();
  }

  function stopSearch() {
    search.isStopped = true;
    searchBar.update(search);
  }

  function resumeSearch() {
    search.isStopped = false;
    searchBar.update(search);
    void refresh();
  }

  function repeatSearch() {
    restartList(query ?? "");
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
    search = new RequestSearch(session, newQuery);
    hasNoRequests = false;
    selectionBar.matched = search.matched;
    list.clear();
    searchBar.update(search);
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
    searchBar.element,
  );
  return [listPane, requestPane];
}

/** @param {RequestSearch} search */
function showMoreLabel({ requests, matched }) {
  if (matched.count <= requests.length) return "Show more";

  const total = (matched.isExact ? "" : "at least ") + formatNumber(matched.count);
  return `Show more (${formatNumber(requests.length)} of ${total})`;
}
