// Lists the proposals that would change what a page shows.

import { Resource } from "../client/resource.js";
import { isProposal, proposalTitle } from "../request/state.js";
import { code } from "../text/untrusted.js";
import { notice } from "../ui/components.js";
import { h } from "../ui/dom.js";
import { reviewLink } from "../ui/router.js";

/** @import { Approval, ApprovalList } from "../api.js" */
/** @import { ViewContext } from "../layout.js" */
/** @import { View } from "../ui/dom.js" */

/**
 * @param {ViewContext} context
 * @param {RegExp} subjects Matches the actions of the proposals to list.
 * @param {string} [filter] By default, the filter for proposals under `[admin]`, which all have the namespace `*`.
 * @returns {View}
 */
export function pendingProposals({ session, signal }, subjects, filter = "namespace=*") {
  async function load() {
    /** @type {ApprovalList} */
    const { requests } = await session.get(`/approvals?status=pending&${filter}`);
    return requests.filter((request) => isProposal(request) && subjects.test(request.action));
  }

  const proposals = new Resource(signal, load, { dependsOnRequests: () => true });
  return () => proposals.value?.map(proposalNotice);
}

/** @param {Approval} proposal */
function proposalNotice(proposal) {
  const { id, requested_by, quorum } = proposal;
  return notice(
    "info",
    ["Nothing has changed yet: ", code(requested_by), ` proposes to ${proposalTitle(proposal)}, `],
    `and has ${quorum.received} of ${quorum.required} approvals. `,
    h("a", { href: reviewLink(id) }, "Open the proposal"),
  );
}
