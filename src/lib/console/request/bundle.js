// Saves the evidence for one request as a file, which `countersign audit verify-bundle` checks offline.

import { Action } from "../ui/action.js";
import { h } from "../ui/dom.js";

/** @import { Session } from "../client/session.js" */
/** @import { View } from "../ui/dom.js" */

/** The browser reads the file after the click has returned, so its URL has to outlive the click. */
const URL_LIFETIME_MS = 60_000;

/**
 * @param {Session} session
 * @param {string} id
 * @returns {View}
 */
export function bundleDownload(session, id) {
  const action = new Action();

  async function download() {
    const href = URL.createObjectURL(await (await session.send(`/audit/bundle/${id}`)).blob());
    Object.assign(document.createElement("a"), { href, download: `${id}.bundle.json` }).click();
    setTimeout(() => URL.revokeObjectURL(href), URL_LIFETIME_MS);
  }

  return () =>
    session.hasTenantWideRole("audit_reader") && [
      h(
        "p.line",
        h("span.muted", "The call and its signatures, to check offline with audit verify-bundle"),
        action.button("button", "Download evidence", () => action.run(download)),
      ),
      action.status("Gathering the evidence…"),
    ];
}
