// Collects the requests that match the inbox's filters.
//
// The node bounds the work that it does for one page, so a page can be short or empty although more requests
// match. A search follows `next` until it has enough rows, reaches the end, or is stopped.

/** @import { Approval, ApprovalList } from "../api.js" */
/** @import { Session } from "../client/session.js" */

/** The most requests that the node returns in one page. */
const MAX_PAGE_SIZE = 200;
const INITIAL_ROW_LIMIT = 50;
/** How many rows beyond its limit a search loads in order to reach a pinned row. */
const MAX_EXTRA_ROWS = 1000;

export class RequestSearch {
  #session;
  #pinnedId;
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
   * @param {string} [pinnedId] The search goes on until it has passed the request with this id.
   */
  constructor(session, query, rowLimit = INITIAL_ROW_LIMIT, pinnedId = undefined) {
    this.#session = session;
    this.#pinnedId = pinnedId;
    this.query = query;
    this.rowLimit = rowLimit;
  }

  /** Whether the search has neither enough rows nor reached the end. */
  get isUnfinished() {
    const position = this.lastPage?.next;
    if (position === null) return false;

    const isBeforePinned = position && this.#pinnedId && this.comesAfter(this.#pinnedId, position);
    return this.requests.length < this.rowLimit + (isBeforePinned ? MAX_EXTRA_ROWS : 0);
  }

  get isRunning() {
    return this.isUnfinished && !this.isStopped;
  }

  get isOldestFirst() {
    return new URLSearchParams(this.query).get("order") === "oldest";
  }

  /**
   * Ids sort by the time of their creation.
   * @param {string} id
   * @param {string} other
   */
  comesAfter(id, other) {
    return this.isOldestFirst ? id > other : id < other;
  }

  /**
   * A search for the same rows, from the beginning.
   * @param {string | undefined} pinnedId
   */
  restarted(pinnedId) {
    return new RequestSearch(this.#session, this.query, this.rowLimit, pinnedId);
  }

  /**
   * Raises the limit to the next multiple of the page size.
   * @param {number} rowCount How many rows the user already sees.
   */
  raiseLimit(rowCount) {
    this.rowLimit = (Math.floor(Math.max(rowCount, this.rowLimit) / MAX_PAGE_SIZE) + 1) * MAX_PAGE_SIZE;
  }

  async fetchPage() {
    const missing = this.rowLimit - this.requests.length;
    const limit = missing > 0 ? Math.min(missing, MAX_PAGE_SIZE) : INITIAL_ROW_LIMIT;
    const cursor = this.lastPage ? `&cursor=${this.lastPage.next}` : "";
    /** @type {ApprovalList} */
    const page = await this.#session.get(`/approvals?limit=${limit}&${this.query}${cursor}`);

    if (!page.integrity.ok) {
      const reasons = page.integrity.reasons.join("; ");
      throw new Error(
        `This tenant's records failed their integrity check, so nothing is listed or released: ${reasons}`,
      );
    }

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
  }
}
