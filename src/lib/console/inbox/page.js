// The inbox page: the list of requests beside the request on display. A phone shows one pane at a time.

import { Resource, isTransient } from "../client/resource.js";
import { requestView } from "../request/view.js";
import { formatNumber } from "../text/format.js";
import { emptyState } from "../ui/components.js";
import { h } from "../ui/dom.js";
import { loadError } from "../ui/resource-view.js";
import { currentQuery, navigate, urlWithQuery } from "../ui/router.js";
import { searchBar, selectionBar } from "./bars.js";
import { openBatchDialog } from "./batch.js";
import { apiQuery, filtersForm, filtersLabel, statusSelect } from "./filters.js";
import { RequestList } from "./list.js";
import { RequestSearch } from "./search.js";

/** @import { ViewContext } from "../layout.js" */
/** @import { View } from "../ui/dom.js" */

/**
 * @param {ViewContext} context
 * @returns {View}
 */
export function inboxPage(context) {
  const { session, signal } = context;
  const list = new RequestList();
  /** The search that is running, or that ran last. */
  let search = new RequestSearch(session, apiQuery());
  /**
   * The search whose results are in the list.
   * @type {RequestSearch | undefined}
   */
  let shown;
  const results = new Resource(signal, loadList, { key: apiQuery, dependsOnRequests: () => true });

  let areFiltersOpen = false;
  /** @type {{id: string, lifetime: AbortController, view: View} | undefined} */
  let displayed;
  /** @type {string | undefined} */
  let lastDisplayedId;

  /** Loads the list afresh. A long search instead continues from where it is, if it has more to do. */
  async function loadList() {
    if (search.query !== apiQuery()) {
      startOver();
    } else if (!search.isLong) {
      search = search.restarted(list.lowestPinnedId);
    }

    const thisSearch = search;
    try {
      while (thisSearch.isRunning) {
        await thisSearch.fetchPage();
        if (search !== thisSearch || signal.aborted) break;

        // A reload that showed its first page alone would briefly remove the later rows, and their selection.
        if (search.isLong || !search.isRunning) {
          shown = search;
          list.update(search.requests);
        }
      }
    } catch (error) {
      if (search === thisSearch && !isTransient(error)) startOver();
      throw error;
    }
    return true;
  }

  function startOver() {
    search = new RequestSearch(session, apiQuery());
    shown = undefined;
    list.clear();
  }

  function resumeSearch() {
    search.isStopped = false;
    void results.refresh();
  }

  function repeatSearch() {
    startOver();
    void results.refresh();
  }

  function showMore() {
    search.raiseLimit(list.rows.length);
    resumeSearch();
  }

  /** The request on display may have left the list, so the next one is found by its place in the list's order. */
  function goToNextRequest() {
    const id = displayed?.id ?? "";
    const others = list.votable.filter((request) => request.id !== id);
    const next = others.find((request) => search.comesAfter(request.id, id)) ?? others[0];
    navigate(urlWithQuery({ approval: next?.id ?? "" }));
  }

  function reviewSelected() {
    const ids = list.votable.map((request) => request.id).filter((id) => list.selectedIds.has(id));
    openBatchDialog(session, ids, () => list.select([]));
  }

  function footer() {
    if (results.error) return loadError(results);
    if (!shown) return h("p.muted", "Loading…");
    if (shown.lastPage?.next && !(shown.isLong && shown.isUnfinished)) {
      return h("button", { onclick: showMore }, showMoreLabel(shown));
    }
    if (shown.requests.length > 0 || shown.isUnfinished) return null;
    if (shown.query !== "status=pending") {
      return emptyState("No request matches", "Try another status, or clear the filters.");
    }

    const isNewNode = Object.values(shown.lastPage?.counts ?? {}).every((count) => count === 0);
    return [
      emptyState("Nothing is waiting", "A request appears here as soon as an agent asks."),
      isNewNode && session.hasRole("owner") && firstRequestAdvice(session.me.tenant),
    ];
  }

  function requestPane() {
    const id = currentQuery().get("approval");
    if (id !== (displayed?.id ?? null)) {
      displayed?.lifetime.abort();
      const lifetime = new AbortController();
      const viewContext = { ...context, signal: AbortSignal.any([signal, lifetime.signal]) };
      displayed = id ? { id, lifetime, view: requestView(viewContext, id, goToNextRequest) } : undefined;
    }

    const placeholder =
      list.rows.length > 0 && emptyState("Choose a request", "You will see exactly what it does before you sign.");
    return h("div.request-pane", { "data-open": Boolean(displayed) }, displayed?.view() ?? placeholder);
  }

  /**
   * Keeps the row of the request on display in view, and gives it the focus when the user comes back from it.
   * @param {HTMLElement} pane
   */
  function followDisplayedRow(pane) {
    if (displayed?.id === lastDisplayedId) return;
    const link = pane.querySelector(`[data-id="${CSS.escape(displayed?.id ?? lastDisplayedId ?? "")}"] a`);
    link?.scrollIntoView({ block: "nearest" });
    if (!displayed && link instanceof HTMLElement) link.focus();
    lastDisplayedId = displayed?.id;
  }

  function listPane() {
    const toggleFilters = () => (areFiltersOpen = !areFiltersOpen);
    return h(
      "div.list-pane",
      h(
        "div.list-header",
        h("h1", "Inbox"),
        statusSelect(shown?.lastPage?.counts ?? {}),
        h("button", { "aria-expanded": String(areFiltersOpen), onclick: toggleFilters }, filtersLabel()),
      ),
      areFiltersOpen && filtersForm(),
      selectionBar(list, shown, reviewSelected),
      h("div.scroll", list.view(), h("div.list-footer", footer())),
      search.isLong && searchBar(search, { resume: resumeSearch, repeat: repeatSearch }),
    ).afterRender(followDisplayedRow);
  }

  return () => [listPane(), requestPane()];
}

/** @param {string} tenant */
function firstRequestAdvice(tenant) {
  const addAgent = h("a", { href: "people" }, "add an agent under People");
  return emptyState(
    "Send the first request",
    tenant === "default" ? ["Run this on the node's machine, or ", addAgent] : ["First ", addAgent],
    " and paste its line. Then ask as an agent would:",
    h("code.sample", "countersign exec -- echo approved"),
  );
}

/** @param {RequestSearch} search */
function showMoreLabel({ requests, matched }) {
  if (matched.count <= requests.length) return "Show more";

  const total = (matched.isExact ? "" : "at least ") + formatNumber(matched.count);
  return `Show more (${formatNumber(requests.length)} of ${total})`;
}
