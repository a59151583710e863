// Shows a resource: that it is loading, its value, or why it cannot be loaded or may be out of date.

import { errorMessage } from "../text/format.js";
import { prose } from "../text/untrusted.js";
import { errorNotice, notice } from "./components.js";
import { h } from "./dom.js";

/** @import { Collection } from "../client/collection.js" */
/** @import { Resource } from "../client/resource.js" */
/** @import { Child } from "./dom.js" */

/**
 * @template T
 * @param {Resource<T>} resource
 * @param {(value: T) => Child} render
 */
export function resourceView(resource, render) {
  const { value, error, isLoading } = resource;
  const content = value === undefined ? !error && h("p.muted", "Loading…") : render(value);
  return h("div.stack.resource", { "aria-busy": isLoading }, loadError(resource), content);
}

/** @param {{value: unknown, error: unknown}} resource */
export function loadError({ value, error }) {
  if (!error) return null;
  if (value === undefined) return errorNotice(error);
  return notice("warn", "This may be out of date. ", prose(errorMessage(error)));
}

/**
 * @template Item
 * @param {Collection<Item>} collection
 * @param {(items: Item[]) => Child} render
 * @param {Child} ifEmpty
 */
export function collectionView(collection, render, ifEmpty) {
  return resourceView(collection, ({ items, hasMore }) => [
    items.length > 0 ? render(items) : hasMore ? h("p.muted", "None found yet.") : ifEmpty,
    hasMore && h("div.buttons", h("button", { onclick: () => collection.showMore() }, "Show more")),
  ]);
}
