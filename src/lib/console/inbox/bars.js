// The bars above and below the list of requests.

import { formatNumber, plural } from "../text/format.js";
import { absoluteTime } from "../text/time.js";
import { guardClicks } from "../ui/click-guard.js";
import { h } from "../ui/dom.js";
import { MAX_BATCH_SIZE } from "./batch.js";

/** @import { RequestList } from "./list.js" */
/** @import { RequestSearch } from "./search.js" */

/**
 * "Select all", the counts, and the button for a batch vote.
 * @param {RequestList} list
 * @param {RequestSearch | undefined} search
 * @param {() => void} onReview
 */
export function selectionBar(list, search, onReview) {
  const selected = list.selectedIds.size;
  const selectableIds = list.votable.slice(0, MAX_BATCH_SIZE).map((request) => request.id);
  const isAllSelected = selected > 0 && selected >= selectableIds.length;
  const selectAll = h("input", {
    type: "checkbox",
    disabled: selectableIds.length === 0,
    checked: isAllSelected,
    indeterminate: selected > 0 && !isAllSelected,
    onchange: () => list.select(isAllSelected ? [] : selectableIds),
  });

  return h(
    "div.selection-bar",
    h("label.checkbox-cell", selectAll, h("span.visually-hidden", "Select all")),
    h("span.truncate", selected ? `${selected} selected` : search && describeMatched(search.matched)),
    h(
      "span.buttons",
      h(
        "span",
        { role: "status" },
        list.deselectedCount > 0 && h("span.badge.warn", `${list.deselectedCount} dropped out`),
      ),
      list.heldBackCount > 0 && h("span.badge.info", `${formatNumber(list.heldBackCount)} new`),
      selected > 0 && h("button.primary.small", { onclick: onReview }, `Review ${selected}`),
    ),
  );
}

/** @param {RequestSearch["matched"]} matched */
function describeMatched({ count, isExact }) {
  if (isExact) return plural(count, "request");
  return count > 0 ? `At least ${plural(count, "request")}` : "None found yet";
}

/**
 * Shows how far a long search has got, with a button to stop, continue or repeat it. The bar is below the list, so
 * that no row moves when it appears.
 * @param {RequestSearch} search
 * @param {{resume: () => void, repeat: () => void}} actions
 */
export function searchBar(search, { resume, repeat }) {
  let state = { text: "These results do not update live.", label: "Search again", onclick: repeat };
  if (search.isRunning) {
    state = { text: "Searching…", label: "Stop", onclick: () => (search.isStopped = true) };
  } else if (search.isUnfinished) {
    state = { text: "Stopped. More may match.", label: "Continue", onclick: resume };
  }

  // The position is outside the status element, so that a screen reader does not announce every page.
  const time = search.lastPage?.searched_to;
  const position = time && [`Searched ${search.isOldestFirst ? "forward" : "back"} to `, absoluteTime(time)];
  return h(
    "div.search-bar",
    h("div", h("div", { role: "status" }, state.text), h("div.muted", position)),
    guardClicks(h("button.small", { onclick: state.onclick }, state.label), state.label),
  );
}
