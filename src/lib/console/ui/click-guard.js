// Ignores clicks for 500 ms after an element appears or changes, so that an update cannot put another
// request or button under a click that is already on its way.

/** @import { VirtualElement } from "./dom.js" */

/** Roughly the time that a person needs to notice a change and stop. */
const GUARD_MS = 500;

/** @type {WeakMap<Element, {state: unknown, timer: number}>} */
const guards = new WeakMap();

/**
 * @param {VirtualElement} description
 * @param {string | number} state Changes whenever the element moves, or a click on it would mean something else.
 */
export function guardClicks(description, state) {
  return description.afterRender((element) => {
    const guard = guards.get(element);
    if (guard?.state === state) return;

    clearTimeout(guard?.timer);
    element.classList.add("click-guard");
    guards.set(element, { state, timer: setTimeout(() => element.classList.remove("click-guard"), GUARD_MS) });
  });
}
