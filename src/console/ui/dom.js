// Builds elements. A string is only ever text here: nothing in the console parses markup.

/** @typedef {Node | string | null | undefined | false} Leaf */
/** @typedef {Leaf | Children} Child */
/** @typedef {{length: number, [at: number]: Child}} Children An array, which JSDoc cannot nest in itself. */
/** @typedef {Record<string, string | number | boolean | undefined | ((event: Event) => unknown)>} Attributes */

/** @param {Element | DocumentFragment} parent @param {Child} child */
function add(parent, child) {
  if (Array.isArray(child)) for (const each of child) add(parent, each);
  else if (child instanceof Node || (typeof child === "string" && child)) parent.append(child);
}

/** @param {Element} element @param {Attributes} attributes */
function set(element, attributes) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name.slice(2), value);
    else if (value !== undefined && value !== false) element.setAttribute(name, value === true ? "" : String(value));
  }
}

/**
 * @template {string} S
 * @typedef {S extends `${infer Tag}.${string}` ? Tag : S} TagOf
 */

/**
 * @template {string} S
 * @param {S} selector A tag, and any classes: `button.primary`.
 * @param {...(Attributes | Child)} parts An attribute `on…` is a listener.
 * @returns {HTMLElementTagNameMap[TagOf<S> & keyof HTMLElementTagNameMap]}
 */
export function h(selector, ...parts) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  for (const part of parts) {
    if (part?.constructor === Object) set(element, /** @type {Attributes} */ (part));
    else add(element, /** @type {Child} */ (part));
  }
  return /** @type {never} */ (element);
}

/** @param {Element} parent @param {...Child} children */
export function fill(parent, ...children) {
  const fragment = new DocumentFragment();
  add(fragment, children);
  parent.replaceChildren(fragment);
}
