// Connects asynchronous work to the page: shows its result or its error, and marks the element as busy
// in the meantime.

import { errorNotice } from "./components.js";
import { h, setChildren } from "./dom.js";

/** @import { Child } from "./dom.js" */
/** @typedef {{element: HTMLElement, reload: () => Promise<void>}} AsyncView */

/**
 * Returns an event listener that runs `action` and shows its result or error in `output`. Events are
 * ignored while an action with the same `output` is running, so a double click submits once.
 * @param {HTMLElement} output
 * @param {() => Promise<Child | void>} action
 * @returns {(event: Event) => Promise<void>}
 */
export function asyncHandler(output, action) {
  return async (event) => {
    event.preventDefault();
    if (output.ariaBusy) return;

    output.ariaBusy = "true";
    const result = await action().catch(errorNotice);
    setChildren(output, result ?? null);
    output.ariaBusy = null;
  };
}

/**
 * Returns an element that shows the result of `load`, and a function that loads it again.
 * @param {() => Promise<Child>} load
 * @returns {AsyncView}
 */
export function asyncView(load) {
  const element = h("div.stack", { "aria-busy": "true" }, h("p.muted", "Loading…"));
  let latestLoad = 0;

  async function reload() {
    latestLoad++;
    const thisLoad = latestLoad;
    // `load` starts in a later microtask, so it may refer to the view that this function returns.
    const content = await Promise.resolve().then(load).catch(errorNotice);
    if (thisLoad !== latestLoad) return;

    setChildren(element, content);
    element.ariaBusy = null;
  }

  void reload();
  return { element, reload };
}
