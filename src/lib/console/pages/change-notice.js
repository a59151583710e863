// Reports the result of an administrative change, which the node either applies or turns into a proposal.

import { notice } from "../ui/components.js";
import { h } from "../ui/dom.js";
import { reviewLink } from "../ui/router.js";

/** @import { Approval, Proposed } from "../api.js" */
/**
 * The response to a change. It has an `approval` only if the change has to wait for votes.
 * @typedef {Partial<Proposed> | null} ChangeResponse
 */

/**
 * @param {ChangeResponse} response
 * @param {string} successMessage Shown if the change has taken effect.
 */
export function changeNotice(response, successMessage) {
  return response?.approval ? proposalNotice(response.approval) : notice("good", successMessage);
}

/** @param {Approval} proposal */
export function proposalNotice({ id, quorum }) {
  const link = h("a", { href: reviewLink(id) }, "Open the proposal");
  return notice("info", `Nothing has changed yet: this has ${quorum.received} of ${quorum.required} approvals. `, link);
}
