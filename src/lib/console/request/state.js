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

/**
 * The id of the grant or remembered denial that decided the request, if one did.
 * @param {Approval} request
 */
export const decidingGrantId = ({ decided_by }) => /^grant:([\w-]+)$/.exec(decided_by ?? "")?.[1];

/**
 * The hook and `countersign exec` cannot simulate a call, and neither can the node simulate a change.
 * @param {Approval} request
 */
export const canBeSimulated = (request) => !isProposal(request) && !/^(tool\.|shell\.run$)/.test(request.action);

/** @type {Record<string, string | undefined>} */
const PROPOSAL_TITLES = {
  "policy.set": "change the policy",
  "principal.set": "add or change a principal",
  "principal.delete": "remove a principal",
  "credential.issue": "issue a credential",
  "invite.create": "invite a device",
  "grant.create": "make a grant",
  "grant.revoke": "lift a remembered denial",
  "webhook.set": "set a webhook",
  "webhook.delete": "delete a webhook",
  "webhook.rotate": "replace a webhook's secret",
  "sso.set": "set single sign-on",
  "sso.delete": "turn single sign-on off",
  "sso.link": "link a principal to single sign-on",
  "sso.unlink": "unlink a principal from single sign-on",
  "peer.set": "set a peer",
  "peer.delete": "remove a peer",
  "agent.resume": "end a suspension",
  "approval.erase": "erase a request",
  "identity.rotate": "rotate the signing key",
};

/**
 * Completes the phrase "a proposal to".
 * @param {Approval} proposal
 */
export const proposalTitle = ({ action }) => PROPOSAL_TITLES[action.slice("countersign.".length)] ?? "change the gate";
