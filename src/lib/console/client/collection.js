// Loads the first pages of a collection, such as the grants.

import { Resource } from "./resource.js";

/** @import { ViewContext } from "../layout.js" */

const PAGE_SIZE = 50;
/** The node may send short or empty pages. After this many API calls for a page, the user decides whether to go on. */
const MAX_CALLS_PER_PAGE = 4;

/**
 * @template Item
 * @extends {Resource<{items: Item[], hasMore: boolean}>}
 */
export class Collection extends Resource {
  #wanted;

  /**
   * @param {ViewContext} context
   * @param {string} name The name of the route and of the array in its response, such as "grants".
   * @param {() => Record<string, string | null | undefined>} [filters] An empty filter is left out.
   */
  constructor({ session, signal }, name, filters = () => ({})) {
    const wanted = { pages: 1 };
    const query = () => {
      const entries = Object.entries(filters()).filter(([, value]) => value);
      return String(new URLSearchParams(/** @type {string[][]} */ (entries)));
    };

    /** @param {unknown} previous */
    async function load(previous) {
      if (!previous) wanted.pages = 1;
      const filter = query();
      const items = [];
      let cursor = "";
      for (let calls = 0; calls < wanted.pages * MAX_CALLS_PER_PAGE; calls++) {
        /** @type {Record<string, Item[]> & {next: string | null}} */
        const page = await session.get(`/${name}?limit=${PAGE_SIZE}&${filter}${cursor}`);
        items.push(...page[name]);
        cursor = page.next ? `&cursor=${encodeURIComponent(page.next)}` : "";
        if (!cursor || items.length >= wanted.pages * PAGE_SIZE) break;
      }
      return { items, hasMore: cursor !== "" };
    }

    super(signal, load, { key: query });
    this.#wanted = wanted;
  }

  get items() {
    return this.value?.items ?? [];
  }

  showMore() {
    this.#wanted.pages++;
    return this.refresh();
  }
}
