// What the pages that administer have in common: long collections, and changes that may have to wait.

import { h } from "../ui/dom.js";
import { notice } from "../ui/parts.js";
import { reviewLink } from "../ui/router.js";

/** @import { Session } from "../node/session.js" */
/** @import { Changed } from "../node/wire.js" */

/**
 * Says whether a change was made, or only proposed.
 * @param {unknown} reply
 * @param {string} done
 */
export function outcome(reply, done) {
  const approval = /** @type {Changed} */ (reply)?.approval;
  if (!approval) return notice("good", done);
  const { received, required } = approval.quorum;
  return notice("info", `Nothing has changed yet: this has ${received} of ${required} approvals. `, h("a", { href: reviewLink(approval.id) }, "Open the proposal"));
}

/**
 * The first pages of a collection, and a button for one more if there is one.
 * @template T
 * @param {Session} session
 * @param {string} path It ends in the name of the collection, and perhaps a query.
 * @param {{pages: number}} extent
 * @param {() => unknown} reload
 * @returns {Promise<[T[], HTMLElement | false]>}
 */
export async function collection(session, path, extent, reload) {
  const [name, query = ""] = path.slice(1).split("?");
  const rows = [];
  let cursor = "";
  for (let page = 0; page < extent.pages && (page === 0 || cursor); page++) {
    const reply = /** @type {Record<string, T[]> & {next: string | null}} */ (await session.get(`/${name}?limit=50&${query}${cursor}`));
    rows.push(...reply[name]);
    cursor = reply.next ? `&cursor=${encodeURIComponent(reply.next)}` : "";
  }
  function onclick() {
    extent.pages++;
    reload();
  }
  return [rows, cursor !== "" && h("div.buttons", h("button", { onclick }, "Show more"))];
}
