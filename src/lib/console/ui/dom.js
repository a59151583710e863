// Builds DOM elements. Strings always become text nodes: the console never parses HTML, so no input can
// inject markup.

/**
 * A child that is `null`, `undefined`, `false` or empty is skipped, which allows `condition && element`.
 * @typedef {Node | string | null | undefined | false | ChildList} Child
 */
/**
 * An array of children. JSDoc rejects the directly recursive `Child[]` here.
 * @typedef {{length: number, [index: number]: Child}} ChildList
 */
/** @typedef {Record<string, string | number | boolean | undefined | ((event: Event) => unknown)>} Attributes */

/**
 * The tag name in a selector.
 * @template {string} Selector
 * @typedef {Selector extends `${infer Tag}.${string}` ? Tag : Selector} TagOf
 */

/**
 * Creates an element, in the style of hyperscript: `h("button.primary", { onclick: save }, "Save")`.
 * @template {string} Selector
 * @param {Selector} selector A tag name, followed by any classes.
 * @param {...(Attributes | Child)} parts Attributes and children. A function in an `on…` attribute is a listener.
 * @returns {HTMLElementTagNameMap[TagOf<Selector> & keyof HTMLElementTagNameMap]}
 */
export function h(selector, ...parts) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);

  for (const part of parts) {
    if (part?.constructor === Object) {
      setAttributes(element, /** @type {Attributes} */ (part));
    } else {
      appendChild(element, /** @type {Child} */ (part));
    }
  }
  return /** @type {never} */ (element);
}

/**
 * Replaces all the children of `parent`.
 * @param {Element} parent
 * @param {...Child} children
 */
export function setChildren(parent, ...children) {
  const fragment = new DocumentFragment();
  appendChild(fragment, children);
  parent.replaceChildren(fragment);
}

/**
 * @param {Element | DocumentFragment} parent
 * @param {Child} child
 */
function appendChild(parent, child) {
  if (Array.isArray(child)) {
    for (const item of child) appendChild(parent, item);
  } else if (child instanceof Node || (typeof child === "string" && child !== "")) {
    parent.append(child);
  }
}

/**
 * @param {Element} element
 * @param {Attributes} attributes
 */
function setAttributes(element, attributes) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") {
      element.addEventListener(name.slice("on".length), value);
    } else if (value !== undefined && value !== false) {
      element.setAttribute(name, value === true ? "" : String(value));
    }
  }
}
