// The list of requests. A live update must never put a different request under a click, so:
//
// - While the pointer is over the list, the list is frozen and no row moves. Requests that no longer match
//   stay in place as stale rows, and new requests are held back.
// - A touch has no hover before it, so a row that has just moved also ignores clicks for a moment.

import { ignoreClicksBriefly } from "../ui/click-guard.js";
import { h } from "../ui/dom.js";
import { currentQuery, urlWithQuery } from "../ui/router.js";
import { RequestRow } from "./row.js";

/** @import { Approval } from "../api.js" */

const FREEZE_AFTER_TOUCH_MS = 4000;

export class RequestList {
  /**
   * The rows on the screen by request id, from the top.
   * @type {Map<string, RequestRow>}
   */
  #rows = new Map();
  /**
   * The node's latest list, which the rows lag behind while they are frozen.
   * @type {Approval[]}
   */
  #latestRequests = [];
  #isFrozen = false;
  #unfreezeTimer = 0;
  #onChange;
  /** The number of new requests that will appear when the list unfreezes. */
  heldBackCount = 0;

  /** @param {() => void} onChange Called when the rows or the selection change. */
  constructor(onChange) {
    this.#onChange = onChange;
    this.element = h("ul.rows", { "aria-label": "Requests" });
    this.element.onkeydown = moveFocusWithArrowKeys;

    this.element.onpointerenter = () => {
      clearTimeout(this.#unfreezeTimer);
      this.#isFrozen = true;
    };
    this.element.onpointerleave = (event) => {
      const delayMs = event.pointerType === "touch" ? FREEZE_AFTER_TOUCH_MS : 0;
      this.#unfreezeTimer = setTimeout(() => {
        this.#isFrozen = false;
        this.update(this.#latestRequests);
      }, delayMs);
    };
  }

  get isEmpty() {
    return this.#rows.size === 0;
  }

  /** The rows that the user can vote on, from the top. */
  get selectableRows() {
    return [...this.#rows.values()].filter((row) => !row.checkbox.disabled);
  }

  get selectedIds() {
    return this.selectableRows.filter((row) => row.checkbox.checked).map((row) => row.request.id);
  }

  clear() {
    this.#rows.clear();
    this.#latestRequests = [];
    this.element.replaceChildren();
  }

  /** @param {string} id */
  focusRow(id) {
    this.#rows.get(id)?.link.focus();
  }

  /** Makes each row's link keep the current filters, and highlights the row of the request on display. */
  updateLinks() {
    const displayedId = currentQuery().get("approval");
    for (const [id, row] of this.#rows) {
      row.link.href = urlWithQuery({ approval: id });
      row.link.ariaCurrent = id === displayedId ? "true" : null;
    }
  }

  /** @param {Approval[]} requests */
  update(requests) {
    this.#latestRequests = requests;
    const oldRows = [...this.#rows.values()];
    const focusedIndex = oldRows.findIndex((row) => row.element.contains(document.activeElement));

    const newRows = this.#rowsFor(requests);
    this.#rows = new Map(newRows.map((row) => [row.request.id, row]));
    for (const row of oldRows) {
      if (!this.#rows.has(row.request.id)) row.element.remove();
    }

    const requestsById = new Map(requests.map((request) => [request.id, request]));
    let nextElement = this.element.firstElementChild;
    for (const [index, row] of newRows.entries()) {
      const request = requestsById.get(row.request.id);
      row.update(request ?? row.request, { isStale: !request });

      // A row that is already in place is not reinserted, because that would drop its focus.
      if (row.element === nextElement) {
        nextElement = nextElement.nextElementSibling;
      } else {
        this.element.insertBefore(row.element, nextElement);
      }

      const replacesAnotherRow = index < oldRows.length && oldRows[index] !== row;
      if (replacesAnotherRow) ignoreClicksBriefly(row.element);
    }

    // If the focused row was removed, keep the keyboard's position in the list. The focus goes to the
    // nearest row's container and not to its link, so that Enter does not open a different request.
    if (focusedIndex >= 0 && !this.#rows.has(oldRows[focusedIndex].request.id)) {
      const nearest = newRows[Math.min(focusedIndex, newRows.length - 1)]?.element;
      nearest?.setAttribute("tabindex", "-1");
      nearest?.focus({ preventScroll: true });
    }

    this.heldBackCount = requests.filter((request) => !this.#rows.has(request.id)).length;
    this.updateLinks();
    this.#onChange();
  }

  /**
   * The rows to show for `requests`, from the top. Existing rows are reused.
   * @param {Approval[]} requests
   */
  #rowsFor(requests) {
    /** @param {Approval} request */
    const rowFor = (request) => this.#rows.get(request.id) ?? new RequestRow(request, this.#onChange);
    if (!this.#isFrozen) return requests.map(rowFor);

    // A frozen list can still grow at its end, because that moves no row.
    const lastShownIndex = requests.findLastIndex((request) => this.#rows.has(request.id));
    return [...this.#rows.values(), ...requests.slice(lastShownIndex + 1).map(rowFor)];
  }
}

/** @param {KeyboardEvent} event */
function moveFocusWithArrowKeys(event) {
  const row = event.target instanceof Element ? event.target.closest("li") : null;
  let neighbour;
  if (event.key === "ArrowDown") neighbour = row?.nextElementSibling;
  if (event.key === "ArrowUp") neighbour = row?.previousElementSibling;
  if (!neighbour) return;

  event.preventDefault();
  neighbour.querySelector("a")?.focus();
}
