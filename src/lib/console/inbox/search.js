// Collects the requests that match the inbox's filters.
//
// The node bounds the work that it does for one page, so a page can be short or empty although more requests
// match. A search follows `next` until it has enough rows, reaches the end, or is stopped.

/** @import { Approval, ApprovalList } from "../api.js" */
/** @import { Session } from "../client/session.js" */

/** The most requests that the node returns in one page. */
const MAX_PAGE_SIZE = 200;
const INITIAL_ROW_LIMIT = 50;

export class RequestSearch {
  #session;
  #query;
  /** @type {Approval[]} */
  requests = [];
  /** @type {ApprovalList | null} */
  lastPage = null;
  /** How many requests match. Unless `isExact`, more may match. */
  matched = { count: 0, isExact: false };
  /** Whether the node has cut a page short. Such a search is too costly to repeat after every event. */
  isLong = false;
  isStopped = false;

  /**
   * @param {Session} session
   * @param {string} query The filters, as a query string.
   */
  constructor(session, query, rowLimit = INITIAL_ROW_LIMIT) {
    this.#session = session;
    this.#query = query;
    this.rowLimit = rowLimit;
  }

  /** Whether the search has neither enough rows nor reached the end. */
  get isUnfinished() {
    return this.lastPage?.next !== null && this.requests.length < this.rowLimit;
  }

  get isRunning() {
    return this.isUnfinished && !this.isStopped;
  }

  get isOldestFirst() {
    return new URLSearchParams(this.#query).get("order") === "oldest";
  }

  /** A search for the same rows, from the beginning. */
  restarted() {
    return new RequestSearch(this.#session, this.#query, this.rowLimit);
  }

  /** Raises the limit to the next multiple of the page size. */
  raiseLimit() {
    this.rowLimit = this.rowLimit < MAX_PAGE_SIZE ? MAX_PAGE_SIZE : this.rowLimit + MAX_PAGE_SIZE;
  }

  async fetchPage() {
    const limit = Math.min(this.rowLimit - this.requests.length, MAX_PAGE_SIZE);
    const cursor = this.lastPage ? `&cursor=${this.lastPage.next}` : "";
    /** @type {ApprovalList} */
    const page = await this.#session.get(`/approvals?limit=${limit}&${this.#query}${cursor}`);

    this.lastPage = page;
    this.requests = [...this.requests, ...page.requests];
    if (page.searched_to && page.requests.length < limit) this.isLong = true;

    const found = this.requests.length;
    if (!page.next) {
      this.matched = { count: found, isExact: true };
    } else if (page.matched_exact) {
      this.matched = { count: Math.max(page.matched, found), isExact: true };
    } else {
      this.matched = { count: Math.max(this.matched.count, page.matched, found), isExact: false };
    }
    return page;
  }
}
