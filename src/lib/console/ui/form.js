// Form controls. Each shows one field of a plain object or one parameter of the URL, and writes changes back to it.

import { humanize } from "../text/format.js";
import { h } from "./dom.js";
import { currentQuery, navigate, urlWithQuery } from "./router.js";

/** @import { Attributes } from "./dom.js" */
/** @typedef {{value: string, label: string}} SelectOption */

/** For names and other text that a phone must not autocorrect. */
export const VERBATIM = { autocapitalize: "off", autocomplete: "off", spellcheck: "false" };

/** @param {Event} event */
export const valueOf = (event) => /** @type {HTMLInputElement} */ (event.target).value;

/**
 * The attributes that tie a control to `state[name]`.
 * @template {string} Name
 * @param {Record<NoInfer<Name>, string>} state
 * @param {Name} name
 * @returns {Attributes}
 */
export const bind = (state, name) => ({ value: state[name], oninput: (event) => (state[name] = valueOf(event)) });

/**
 * The attributes that tie a control to a parameter of the URL, which is left out while it has its default.
 * @param {string} parameter
 * @returns {Attributes}
 */
export function bindToUrl(parameter, defaultValue = "") {
  return {
    value: currentQuery().get(parameter) ?? defaultValue,
    onchange(event) {
      const value = valueOf(event).trim();
      navigate(urlWithQuery({ [parameter]: value === defaultValue ? "" : value }));
    },
  };
}

/** @param {Attributes} attributes */
export const verbatimInput = (attributes) => h("input", { ...VERBATIM, ...attributes });

/**
 * @param {SelectOption[]} options
 * @param {Attributes} attributes
 */
export function select(options, attributes) {
  return h(
    "select",
    attributes,
    options.map(({ value, label }) => h("option", { key: value, value }, label)),
  );
}

/**
 * A checkbox that adds `item` to `set`, or removes it.
 * @template T
 * @param {Set<T>} set
 * @param {T} item
 * @param {Attributes} [attributes]
 */
export function memberCheckbox(set, item, attributes) {
  const onchange = () => set.delete(item) || set.add(item);
  return h("input", { type: "checkbox", checked: set.has(item), onchange, ...attributes });
}

/**
 * @param {string[]} values
 * @returns {SelectOption[]}
 */
export const enumOptions = (values) => values.map((value) => ({ value, label: humanize(value) }));

/**
 * Checks the name of a principal or a webhook, and returns it as the node stores it. It needs no escaping in a path.
 * @param {string} text
 */
export function parseName(text) {
  const name = text.trim().toLowerCase();
  if (/^[a-z0-9][a-z0-9._@+-]*$/.test(name)) return name;
  throw new Error("Give a name that starts with a letter or digit, and has only those and . _ @ + -");
}
