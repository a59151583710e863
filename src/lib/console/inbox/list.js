// The list of requests, and which of them are selected. A live update must never put a different request under a
// click, so:
//
// - While the pointer is over the list, the list is frozen and no row moves. Requests that no longer match
//   stay in place as stale rows, and new requests are held back.
// - A touch has no hover before it, so a row that has just moved also ignores clicks for a moment.

import { shortId } from "../text/format.js";
import { escapeText } from "../text/untrusted.js";
import { guardClicks } from "../ui/click-guard.js";
import { h, redraw } from "../ui/dom.js";
import { memberCheckbox } from "../ui/form.js";
import { currentQuery, urlWithQuery } from "../ui/router.js";
import { rowContent } from "./row.js";

/** @import { Approval } from "../api.js" */
/** @typedef {{request: Approval, isStale: boolean}} Row */

const FREEZE_AFTER_TOUCH_MS = 4000;

export class RequestList {
  /**
   * The rows on the screen, from the top.
   * @type {Row[]}
   */
  rows = [];
  /** @type {Set<string>} */
  selectedIds = new Set();
  /** How many selected requests have stopped taking the user's vote since they last changed the selection. */
  deselectedCount = 0;
  /**
   * The node's latest list, which the rows lag behind while they are frozen.
   * @type {Approval[]}
   */
  #latestRequests = [];
  #isFrozen = false;
  #unfreezeTimer = 0;

  /** The requests that the user can vote on, from the top. */
  get votable() {
    return this.rows.filter((row) => !row.isStale && row.request.can_approve).map((row) => row.request);
  }

  /** The number of new requests that will appear when the list unfreezes. */
  get heldBackCount() {
    return this.#latestRequests.length - this.rows.filter((row) => !row.isStale).length;
  }

  /** The id of the lowest row that the user is working with. New requests must not push it off the list. */
  get lowestPinnedId() {
    const displayedId = currentQuery().get("approval");
    const isPinned = (/** @type {string} */ id) => this.#isFrozen || this.selectedIds.has(id) || id === displayedId;
    return this.rows.map((row) => row.request.id).findLast(isPinned);
  }

  /** @param {string[]} ids */
  select(ids) {
    this.selectedIds = new Set(ids);
    this.deselectedCount = 0;
  }

  clear() {
    this.rows = [];
    this.#latestRequests = [];
    this.select([]);
  }

  /** @param {Approval[]} requests */
  update(requests) {
    this.#latestRequests = requests;
    const kept = this.#isFrozen ? this.rows : [];
    const latestById = new Map(requests.map((request) => [request.id, request]));
    const keptIds = new Set(kept.map((row) => row.request.id));

    // A frozen list can still grow at its end, because that moves no row.
    const appended = requests.slice(requests.findLastIndex((request) => keptIds.has(request.id)) + 1);
    this.rows = [...kept.map((row) => row.request), ...appended].map((request) => ({
      request: latestById.get(request.id) ?? request,
      isStale: !latestById.has(request.id),
    }));

    for (const id of this.selectedIds) {
      if (latestById.get(id)?.can_approve) continue;
      this.selectedIds.delete(id);
      this.deselectedCount++;
    }
    redraw();
  }

  view() {
    const onpointerenter = () => {
      clearTimeout(this.#unfreezeTimer);
      this.#isFrozen = true;
    };
    /** @param {Event} event */
    const onpointerleave = (event) => {
      const isTouch = /** @type {PointerEvent} */ (event).pointerType === "touch";
      const unfreeze = () => {
        this.#isFrozen = false;
        this.update(this.#latestRequests);
      };
      this.#unfreezeTimer = setTimeout(unfreeze, isTouch ? FREEZE_AFTER_TOUCH_MS : 0);
    };

    const attributes = { "aria-label": "Requests", onpointerenter, onpointerleave, onkeydown: moveFocusWithArrowKeys };
    return h(
      "ul.rows",
      attributes,
      this.rows.map((row, index) => guardClicks(this.#rowView(row), index)),
    );
  }

  /** @param {Row} row */
  #rowView({ request, isStale }) {
    const { id } = request;
    const checkbox = memberCheckbox(this.selectedIds, id, {
      "aria-label": `Select ${escapeText(request.action)} ${shortId(id)}`,
      disabled: isStale || !request.can_approve,
    });
    const link = { href: urlWithQuery({ approval: id }), "aria-current": id === currentQuery().get("approval") };
    return h(
      "li.row",
      { key: id, "data-id": id, "data-stale": isStale },
      h("label.checkbox-cell", checkbox),
      h("a", link, rowContent(request, isStale)),
    );
  }
}

/** @param {Event} event */
function moveFocusWithArrowKeys(event) {
  const { key } = /** @type {KeyboardEvent} */ (event);
  const list = /** @type {HTMLElement} */ (event.currentTarget);
  const row = /** @type {HTMLElement} */ (event.target).closest("li");
  let neighbour;
  // The list itself has the focus once the focused row has gone.
  if (key === "ArrowDown") neighbour = row ? row.nextElementSibling : list.firstElementChild;
  if (key === "ArrowUp") neighbour = row?.previousElementSibling;
  if (!neighbour) return;

  event.preventDefault();
  neighbour.querySelector("a")?.focus();
}
