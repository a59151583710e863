// Shows how far a long search has got, with a button to stop, continue or repeat it. The bar is below the
// list, so that no row moves when it appears.

import { absoluteTime } from "../text/time.js";
import { ignoreClicksBriefly } from "../ui/click-guard.js";
import { h, setChildren } from "../ui/dom.js";

/** @import { RequestSearch } from "./search.js" */
/** @typedef {{stop: () => void, resume: () => void, repeat: () => void}} SearchActions */

export class SearchBar {
  #actions;
  #state = h("div", { role: "status" });
  /** This is outside the status element, so that a screen reader does not announce every page. */
  #position = h("div.muted");
  /** One button serves every state, so that it keeps the focus. */
  #button = h("button.small");
  element = h("div.search-bar", { hidden: true }, h("div", this.#state, this.#position), this.#button);

  /** @param {SearchActions} actions */
  constructor(actions) {
    this.#actions = actions;
  }

  /** @param {RequestSearch} search */
  update(search) {
    this.element.hidden = !search.isLong;
    if (!search.isLong) return;

    if (search.isRunning) {
      this.#setState("Searching…", "Stop", this.#actions.stop);
    } else if (search.isUnfinished) {
      this.#setState("Stopped. More may match.", "Continue", this.#actions.resume);
    } else {
      const justFinished = this.#button.onclick === this.#actions.stop;
      // A click that was meant for Stop must not start the search again.
      if (justFinished) ignoreClicksBriefly(this.#button);
      this.#setState("These results do not update live.", "Search again", this.#actions.repeat);
    }

    const time = search.lastPage?.searched_to;
    const direction = search.isOldestFirst ? "forward" : "back";
    setChildren(this.#position, time && [`Searched ${direction} to `, absoluteTime(time)]);
  }

  /**
   * @param {string} text
   * @param {string} buttonLabel
   * @param {() => void} action
   */
  #setState(text, buttonLabel, action) {
    if (this.#state.textContent === text) return;

    this.#state.textContent = text;
    this.#button.textContent = buttonLabel;
    this.#button.onclick = action;
  }
}
