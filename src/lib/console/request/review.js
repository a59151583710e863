// Fetches a request for review, and checks its digest.
//
// The user must sign exactly what they saw. The browser therefore computes the digest itself, from the
// same values that it renders, and a vote signs that digest. If the node reports a different digest, the
// console refuses to vote. An erased request has nothing to compute a digest from, and takes no votes.

import { ApiError } from "../client/http.js";
import { hex } from "../text/encoding.js";
import { canonicalJson } from "../text/json.js";

/** @import { Approval, VoteInfo } from "../api.js" */
/** @import { Session } from "../client/session.js" */
/** @import { JsonObject, JsonValue } from "../text/json.js" */

/**
 * A request with the fields that a list leaves out. An erased request has no salt.
 * @typedef {Omit<Approval, "arguments" | "context" | "salt" | "votes">
 *   & {arguments: JsonValue, context?: JsonObject, salt?: string, votes: VoteInfo[]}} FullRequest
 */

/**
 * @typedef {object} Review
 * @property {FullRequest} request The request's latest state.
 * @property {string} digest The digest of the call on the screen, computed by this browser unless it is erased.
 * @property {boolean} digestMatches Whether both the content and the digest of `request` agree with `digest`.
 */

/**
 * @param {Session} session
 * @param {string} id
 * @param {string} [displayedDigest] When reloading, the digest of the call that is already on the screen.
 * @returns {Promise<Review>}
 */
export async function fetchForReview(session, id, displayedDigest) {
  // The id comes from the page's URL, and must not be able to select another route.
  if (!/^[\w-]+$/.test(id)) throw new ApiError("not_found", "this is not the id of a request");

  /** @type {FullRequest} */
  const request = await session.get(`/approvals/${id}`);
  if (request.erased) return { request, digest: request.digest, digestMatches: false };

  const computedDigest = await computeDigest(request, session.device.tenant);
  const digest = displayedDigest ?? computedDigest;
  return { request, digest, digestMatches: digest === computedDigest && digest === request.digest };
}

/**
 * @param {FullRequest} request
 * @param {string} tenant The tenant that this browser is signed in to, rather than the one in the response.
 */
export async function computeDigest(request, tenant) {
  const { action, agent_id, context, namespace, salt = null } = request;
  const fields = { action, agent_id, arguments: request.arguments, namespace, salt, tenant };
  const json = canonicalJson(context ? { ...fields, context } : fields);
  return hex(await crypto.subtle.digest("SHA-256", new TextEncoder().encode(json)));
}
