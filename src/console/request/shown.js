// What is signed is what is shown: a vote names the digest that this browser computed from the very
// values that it drew, and there is no vote if the node's digest is another.

import { Refusal, read, refused } from "../node/http.js";
import { canonical } from "../text/json.js";

/** @import { Session } from "../node/session.js" */
/** @import { Approval, Ballot, Decided } from "../node/wire.js" */
/** @typedef {{request: Approval, digest: string, sound: boolean}} Shown */

export const MISMATCH = "The node's digest does not match what is shown here, so this browser will not sign it. Tell whoever runs the node.";

/** @param {Approval} request @param {string} tenant The one that this browser is signed in to. */
async function digestOf({ action, agent_id, arguments: given, namespace, salt }, tenant) {
  const text = canonical({ action, agent_id, arguments: given, namespace, salt, tenant });
  const hash = await crypto.subtle.digest("SHA-256", new TextEncoder().encode(text));
  return Array.from(new Uint8Array(hash), (byte) => byte.toString(16).padStart(2, "0")).join("");
}

/**
 * @param {Session} session
 * @param {string} id
 * @param {string} [drawn] The digest of what is on the screen already.
 * @returns {Promise<Shown>}
 */
export async function fetchShown(session, id, drawn) {
  if (!/^[\w-]+$/.test(id)) throw new Refusal("not_found", "this is not the id of a request");
  const request = /** @type {Approval} */ (await session.get(`/approvals/${id}`));
  const computed = await digestOf(request, session.device.tenant);
  const digest = drawn ?? computed;
  return { request, digest, sound: digest === computed && digest === request.digest };
}

/**
 * The body of a vote.
 * @param {Shown} shown
 * @param {Ballot} ballot
 */
export function ballotFor({ request, digest, sound }, ballot) {
  if (!sound) throw new Error(MISMATCH);
  // Whatever becomes of the other votes, one for what was shown as a simulation allows no more.
  const mode = ballot.decision === "approve" ? request.effective_mode : undefined;
  return JSON.stringify({ mode, ...ballot, digest });
}

/** @param {Session} session @param {Shown} shown @param {Ballot} ballot */
export async function vote(session, shown, ballot) {
  const { id } = shown.request;
  const reply = await session.send(`/approvals/${id}`, { method: "POST", body: ballotFor(shown, ballot), target: id });
  return /** @type {Decided} */ (await read(reply));
}

/** @param {unknown} error */
export function whyNotCounted(error) {
  if (!refused(error, "not_pending")) return error instanceof Error ? error.message : String(error);
  return `This request ${error.status === "expired" ? "expired" : `was ${error.status}`} before your vote arrived. Your vote was not counted.`;
}
