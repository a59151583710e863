// Keeps a click from landing on something that arrived after the hand had set out.

/** About how long people take to notice a change and stop. */
const REACTION = 500;

/** @type {WeakMap<Element, number>} */
const timers = new WeakMap();

/**
 * Has `element` ignore clicks and taps for a moment.
 * @param {HTMLElement} element
 */
export function unsettle(element) {
  clearTimeout(timers.get(element));
  element.classList.add("unsettled");
  timers.set(element, setTimeout(() => element.classList.remove("unsettled"), REACTION));
}
