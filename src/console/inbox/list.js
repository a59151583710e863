// The list of requests. It never puts another request under a click.
//
// While a pointer is on it no row moves: those that left stay, dimmed, and new ones wait. A finger
// gives no warning before it lands, so a row that has just moved also ignores clicks for a moment.

import { h } from "../ui/dom.js";
import { currentQuery, here } from "../ui/router.js";
import { unsettle } from "../ui/steady.js";
import { ListRow } from "./row.js";

/** @import { Row } from "../node/wire.js" */

/** How long the list keeps still after a finger has left it. */
const AFTER_TOUCH = 4000;

export class List {
  /** @type {Map<string, ListRow>} */
  #rows = new Map();
  /** @type {Row[]} What the node last said. */
  #latest = [];
  #held = false;
  #release = 0;
  #onChange;
  /** How many new requests wait for the pointer to leave. */
  waiting = 0;

  /** @param {() => void} onChange Called when the rows or the selection change. */
  constructor(onChange) {
    this.#onChange = onChange;
    this.element = h("ul.rows", { "aria-label": "Requests" });
    this.element.onpointerenter = () => {
      clearTimeout(this.#release);
      this.#held = true;
    };
    this.element.onpointerleave = ({ pointerType }) => {
      const release = () => {
        this.#held = false;
        this.show(this.#latest);
      };
      this.#release = setTimeout(release, pointerType === "touch" ? AFTER_TOUCH : 0);
    };
    this.element.onkeydown = (event) => {
      const row = event.target instanceof Element ? event.target.closest("li") : null;
      const next = { ArrowDown: row?.nextElementSibling, ArrowUp: row?.previousElementSibling }[event.key];
      if (!next) return;
      event.preventDefault();
      next.querySelector("a")?.focus();
    };
  }

  get isEmpty() {
    return this.#rows.size === 0;
  }

  /** The rows that can be selected, from the top. */
  get open() {
    return [...this.#rows.values()].filter(({ box }) => !box.disabled);
  }

  clear() {
    this.#rows.clear();
    this.#latest = [];
    this.element.replaceChildren();
  }

  /** @param {string} id */
  focus(id) {
    this.#rows.get(id)?.link.focus();
  }

  /** Points each row at its request under the address's filters, and marks the one that is open. */
  relink() {
    const shown = currentQuery().get("approval");
    for (const [id, { link }] of this.#rows) {
      link.href = here({ approval: id });
      link.ariaCurrent = id === shown ? "true" : null;
    }
  }

  /** @param {Row[]} requests */
  show(requests) {
    this.#latest = requests;
    const [fresh, before] = [new Map(requests.map((request) => [request.id, request])), [...this.#rows.keys()]];
    let order = [...fresh.keys()];
    if (this.#held) {
      // New rows may join at the end, where they move nothing.
      order = [...before, ...order.slice(order.findLastIndex((id) => this.#rows.has(id)) + 1)];
    }
    const rows = new Map(order.map((id) => [id, this.#rows.get(id) ?? new ListRow(/** @type {Row} */ (fresh.get(id)), this.#onChange)]));
    const focused = [...this.#rows.values()].findIndex(({ element }) => element.contains(document.activeElement));
    for (const [id, { element }] of this.#rows) if (!rows.has(id)) element.remove();

    let place = this.element.firstElementChild;
    for (const [at, [id, row]] of [...rows].entries()) {
      row.draw(fresh.get(id) ?? row.request, !fresh.has(id));
      if (row.element === place) place = place.nextElementSibling;
      else this.element.insertBefore(row.element, place);
      if (at < before.length && before[at] !== id) unsettle(row.element);
    }
    this.#rows = rows;
    // The keyboard keeps its place in the list, without another request taking the focus.
    if (focused >= 0 && !rows.has(before[focused])) {
      const near = [...rows.values()][Math.min(focused, rows.size - 1)]?.element;
      near?.setAttribute("tabindex", "-1");
      near?.focus({ preventScroll: true });
    }
    this.waiting = requests.filter(({ id }) => !rows.has(id)).length;
    this.relink();
    this.#onChange();
  }
}
