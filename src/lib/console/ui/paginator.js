// Fetches a paginated collection of the API, with a "Show more" button.

import { h } from "./dom.js";

/** @import { Session } from "../client/session.js" */

const PAGE_SIZE = 50;

/** @template Item */
export class Paginator {
  #session;
  #collection;
  #pageCount = 1;
  #hasMore = false;

  /**
   * @param {Session} session
   * @param {string} collection The name of the route and of the array in its response, such as "grants".
   */
  constructor(session, collection) {
    this.#session = session;
    this.#collection = collection;
  }

  /**
   * Fetches as many items as the user has asked for, starting again from the first. The node may send a short
   * or empty page although more items follow, so only a missing `next` marks the end.
   * @param {string} [query] Filters, as a query string.
   * @returns {Promise<Item[]>}
   */
  async fetchItems(query = "") {
    const items = [];
    let cursor = "";
    const wanted = this.#pageCount * PAGE_SIZE;
    while (items.length < wanted) {
      const limit = Math.min(wanted - items.length, PAGE_SIZE);
      /** @type {Record<string, Item[]> & {next: string | null}} */
      const response = await this.#session.get(`/${this.#collection}?limit=${limit}&${query}${cursor}`);
      items.push(...response[this.#collection]);
      cursor = response.next ? `&cursor=${encodeURIComponent(response.next)}` : "";
      if (!cursor) break;
    }

    this.#hasMore = cursor !== "";
    return items;
  }

  /**
   * Returns the button, or `null` if the last fetch reached the end of the collection.
   * @param {() => unknown} reload Fetches and renders the items again.
   */
  showMoreButton(reload) {
    if (!this.#hasMore) return null;

    const showMore = () => {
      this.#pageCount++;
      reload();
    };
    return h("div.buttons", h("button", { onclick: showMore }, "Show more"));
  }
}
