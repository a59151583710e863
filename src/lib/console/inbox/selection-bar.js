// The bar above the list of requests: "select all", the counts, and the button for a batch vote.

import { formatNumber, plural } from "../text/format.js";
import { h } from "../ui/dom.js";
import { MAX_BATCH_SIZE } from "./batch.js";

/** @import { RequestList } from "./list.js" */

export class SelectionBar {
  #list;
  #selectAll = h("input", { type: "checkbox", onchange: () => this.#toggleAll() });
  #countLabel = h("span");
  #heldBackBadge = h("span.badge.info", { hidden: true });
  #reviewButton = h("button.primary.small", { hidden: true });
  /** The number of requests that match the filters, including those that are not loaded. */
  matched = { count: 0, isExact: true };

  /**
   * @param {RequestList} list
   * @param {(ids: string[]) => void} onReview
   */
  constructor(list, onReview) {
    this.#list = list;
    this.#reviewButton.onclick = () => onReview(list.selectedIds);
    this.element = h(
      "div.selection-bar",
      h("label.checkbox-cell", this.#selectAll, h("span.visually-hidden", "Select all")),
      this.#countLabel,
      h("span.buttons", this.#heldBackBadge, this.#reviewButton),
    );
  }

  update() {
    const selected = this.#list.selectedIds.length;
    const selectable = this.#list.selectableRows.length;
    this.#selectAll.disabled = selectable === 0;
    this.#selectAll.checked = selected > 0 && selected >= Math.min(selectable, MAX_BATCH_SIZE);
    this.#selectAll.indeterminate = selected > 0 && !this.#selectAll.checked;

    this.#countLabel.textContent = selected ? `${selected} selected` : this.#describeMatched();
    this.#reviewButton.hidden = selected === 0;
    this.#reviewButton.textContent = `Review ${selected}`;
    this.#heldBackBadge.hidden = this.#list.heldBackCount === 0;
    this.#heldBackBadge.textContent = `${formatNumber(this.#list.heldBackCount)} new`;
  }

  #describeMatched() {
    const { count, isExact } = this.matched;
    if (isExact) return plural(count, "request");
    return count > 0 ? `At least ${plural(count, "request")}` : "None found yet";
  }

  #toggleAll() {
    for (const [index, row] of this.#list.selectableRows.entries()) {
      row.checkbox.checked = this.#selectAll.checked && index < MAX_BATCH_SIZE;
    }
    this.update();
  }
}
