// Ignores clicks for 500 ms after an element appears or moves, so that an update cannot put another
// request or button under a click that is already on its way.

/** Roughly the time that a person needs to notice a change and stop. */
const GUARD_MS = 500;

/** @type {WeakMap<Element, number>} */
const timers = new WeakMap();

/** @param {HTMLElement} element */
export function ignoreClicksBriefly(element) {
  clearTimeout(timers.get(element));
  element.classList.add("click-guard");

  const timer = setTimeout(() => element.classList.remove("click-guard"), GUARD_MS);
  timers.set(element, timer);
}
