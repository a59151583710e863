// Predicates on a request, which several views share.

/** @import { Approval } from "../api.js" */

/**
 * Whether the request is a proposal for an administrative change. Only the node can create an action with
 * this prefix, so an agent cannot imitate a proposal. A request from a peer is never one.
 * @param {Approval} request
 */
export const isProposal = ({ action, origin }) => action.startsWith("countersign.") && !origin;

/** @param {Approval} request */
export const isOpen = ({ status }) => status === "pending" || status === "approved";

/**
 * Whether the policy or a grant decided the request, without any vote.
 * @param {Approval} request
 */
export function wasDecidedAutomatically({ votes, decided_by }) {
  return !votes?.length && /^(policy$|grant:)/.test(decided_by ?? "");
}
