// Keeps the page equal to a function of the console's state.
//
// A *view* is a function that describes elements with `h`. After every event and every load, the root view runs
// again, and the page is changed only where the description differs. An element that stays keeps its focus, its
// scroll position and the user's selection. Strings always become text nodes: the console never parses HTML, so no
// input can inject markup.

/**
 * A child that is `null`, `undefined`, `false` or empty is skipped, which allows `condition && element`.
 * @typedef {VirtualElement | string | null | undefined | false | ChildList} Child
 */
/**
 * An array of children. JSDoc rejects the directly recursive `Child[]` here.
 * @typedef {{length: number, [index: number]: Child}} ChildList
 */
/** @typedef {() => Child} View */
/**
 * A function in an `on…` attribute is a listener. `key` identifies an element in a list whose order can change.
 * @typedef {Record<string, string | number | boolean | null | undefined | ((event: Event) => unknown)>} Attributes
 */

/** These are set as properties, because their attributes give only the initial state. */
const PROPERTIES = ["value", "checked", "indeterminate"];

/** The description of an element. One that is reused from the previous render is not compared again. */
export class VirtualElement {
  /** @type {((element: HTMLElement, isNew: boolean) => void) | undefined} */
  hook;

  /**
   * @param {string} selector
   * @param {Attributes} attributes
   * @param {Child} children
   */
  constructor(selector, attributes, children) {
    this.selector = selector;
    this.attributes = attributes;
    this.children = children;
  }

  /**
   * Has `hook` called with the real element after each render, once the whole page is up to date.
   * @param {(element: HTMLElement, isNew: boolean) => void} hook
   */
  afterRender(hook) {
    this.hook = hook;
    return this;
  }
}

/**
 * Describes an element, in the style of hyperscript: `h("button.primary", { onclick: save }, "Save")`.
 * @param {string} selector A tag name, followed by any classes.
 * @param {...(Attributes | Child)} parts Optional attributes, and then the children.
 */
export function h(selector, ...parts) {
  const attributes = parts[0]?.constructor === Object ? /** @type {Attributes} */ (parts.shift()) : {};
  return new VirtualElement(selector, attributes, /** @type {Child} */ (parts));
}

/** @type {WeakMap<Node, VirtualElement>} */
const descriptions = new WeakMap();
/** @type {WeakMap<Node, Map<string, ChildNode>>} */
const childrenByKey = new WeakMap();
/** @type {(() => void)[]} */
let pendingHooks = [];
/** @type {View} */
let rootView = () => null;
let isRenderScheduled = false;

/** @param {View} view */
export function showView(view) {
  rootView = view;
  redraw();
}

/** Call this after changing state anywhere but in a listener that `h` was given. */
export function redraw() {
  if (isRenderScheduled) return;
  isRenderScheduled = true;
  queueMicrotask(render);
}

function render() {
  isRenderScheduled = false;
  const restoreFocus = rememberFocus();
  patchChildren(document.body, rootView());

  const hooks = pendingHooks;
  pendingHooks = [];
  for (const hook of hooks) hook();
  if (document.activeElement === document.body) restoreFocus();
}

/** Returns a function that focuses the element that has the focus now or, if that is gone, its nearest ancestor. */
export function rememberFocus() {
  /** @type {HTMLElement[]} */
  const path = [];
  let element = document.activeElement;
  for (; element instanceof HTMLElement && element !== document.body; element = element.parentElement) {
    path.push(element);
  }

  return () => {
    const nearest = path.find(
      (candidate) => candidate.isConnected && !candidate.matches(":disabled, :empty:not(input)"),
    );
    if (nearest && nearest.tabIndex < 0) nearest.tabIndex = -1;
    nearest?.focus({ preventScroll: true });
  };
}

/**
 * Identifies each child by its key, or else by its position in the nested arrays. A child that comes and goes
 * therefore never changes the identity of its siblings.
 * @param {Child} child
 * @param {string} position
 * @param {Map<string, VirtualElement | string>} flat
 */
function flatten(child, position, flat) {
  if (Array.isArray(child)) {
    for (const [index, item] of child.entries()) {
      const key = item instanceof VirtualElement ? item.attributes.key : undefined;
      flatten(item, `${position}/${key === undefined ? index : `=${key}`}`, flat);
    }
  } else if (child instanceof VirtualElement) {
    flat.set(`${position} ${child.selector}`, child);
  } else if (typeof child === "string" && child !== "") {
    flat.set(position, child);
  }
  return flat;
}

/**
 * @param {HTMLElement} parent
 * @param {Child} children
 */
function patchChildren(parent, children) {
  const previous = childrenByKey.get(parent);
  /** @type {Map<string, ChildNode>} */
  const current = new Map();
  for (const [key, child] of flatten(children, "", new Map())) {
    const node = previous?.get(key);
    current.set(key, typeof child === "string" ? patchText(node, child) : patchElement(node, child));
  }
  childrenByKey.set(parent, current);

  for (const [key, node] of previous ?? []) {
    if (!current.has(key)) node.remove();
  }
  // A node that is already in place is not inserted again, because that would drop its focus.
  let next = parent.firstChild;
  for (const node of current.values()) {
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
}

/**
 * @param {ChildNode | undefined} node
 * @param {string} text
 */
function patchText(node = new Text(), text) {
  if (node.nodeValue !== text) node.nodeValue = text;
  return node;
}

/**
 * @param {ChildNode | undefined} node
 * @param {VirtualElement} description
 */
function patchElement(node, description) {
  const element = node instanceof HTMLElement ? node : createElement(description.selector);
  const previous = descriptions.get(element);
  if (previous === description) return element;
  descriptions.set(element, description);

  // The options of a `select` must exist before its value is set.
  patchChildren(element, description.children);
  for (const name of Object.keys({ ...previous?.attributes, ...description.attributes })) {
    patchAttribute(element, name, description.attributes[name], previous?.attributes[name]);
  }

  const { hook } = description;
  if (hook) pendingHooks.push(() => hook(element, !previous));
  return element;
}

/** @param {string} selector */
function createElement(selector) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  if (classes.length > 0) element.className = classes.join(" ");
  return element;
}

/**
 * @param {HTMLElement} element
 * @param {string} name
 * @param {Attributes[string]} value
 * @param {Attributes[string]} previous
 */
function patchAttribute(element, name, value, previous) {
  // A click changes `checked` and `indeterminate` even if the state then stays the same.
  const mayDiffer = value !== previous || name === "checked" || name === "indeterminate";
  if (!mayDiffer || name === "key") return;

  if (name.startsWith("on")) {
    /** @param {Event} event */
    const listener = (event) => {
      if (typeof value === "function") value(event);
      redraw();
    };
    Reflect.set(element, name, listener);
  } else if (PROPERTIES.includes(name) && element.localName !== "option") {
    if (Reflect.get(element, name) !== value) Reflect.set(element, name, value);
  } else if (value === undefined || value === null || value === false) {
    element.removeAttribute(name);
  } else {
    element.setAttribute(name, value === true && !name.startsWith("aria-") ? "" : String(value));
  }
}

addEventListener("resize", redraw);

// Relative times, such as "5 min left", change by themselves.
setInterval(() => {
  if (!document.hidden) redraw();
}, 1000);
