// Builds and submits a signed vote on a reviewed request.

import { hasErrorCode, readJson } from "../client/http.js";
import { errorMessage } from "../text/format.js";

/** @import { Decided, Decision, Mode, Remember } from "../api.js" */
/** @import { Session } from "../client/session.js" */
/** @import { FullRequest, Review } from "./review.js" */

/**
 * What the user chose. `voteBody` adds the digest.
 * @typedef {{decision: Decision, mode?: Mode, remember?: Remember, reason?: string}} Vote
 */

export const DIGEST_MISMATCH =
  "The node's digest does not match what is shown here, so this browser will not sign it. Tell whoever runs the node.";

/**
 * The JSON text to sign and send. Throws if the review's digest check failed.
 * @param {Review} review
 * @param {Vote} vote
 */
export function voteBody({ request, digest, digestMatches }, vote) {
  if (!digestMatches) throw new Error(DIGEST_MISMATCH);

  // An approval defaults to the mode that was displayed. If the request was shown as a simulation because
  // of another person's vote, this approval stays a simulation even if that vote is later withdrawn.
  const mode = vote.decision === "approve" ? request.effective_mode : undefined;
  return JSON.stringify({ mode, ...vote, digest });
}

/**
 * Returns how far the decision was remembered, if this vote decided the request and that is known.
 * @param {Session} session
 * @param {Review} review
 * @param {Vote} vote
 */
export async function submitVote(session, review, vote) {
  const { id } = review.request;
  const body = voteBody(review, vote);
  try {
    /** @type {Decided} */
    const decided = await readJson(
      await session.send(`/approvals/${id}`, { method: "POST", body, signatureTarget: id }),
    );
    return decided.status === "pending" ? undefined : decided.remember;
  } catch (error) {
    if (await findCountedVote(session, review, vote)) return undefined;
    throw new Error(explainVoteError(error), { cause: error });
  }
}

/**
 * Returns the request if it has this very vote by the user. An error does not prove that a vote was lost, because
 * the response to it, or to an earlier attempt, may be what was lost.
 * @param {Session} session
 * @param {Review} review
 * @param {Vote} vote
 */
export async function findCountedVote(session, review, vote) {
  /** @type {FullRequest | undefined} */
  const request = await session.find(`/approvals/${review.request.id}`).catch(() => undefined);
  const own = request?.votes.find(({ by, counts }) => counts && by === session.me.principal);
  return own?.evidence.body === voteBody(review, vote) ? request : undefined;
}

/** @param {unknown} error */
export function explainVoteError(error) {
  if (hasErrorCode(error, "already_voted")) return "An earlier vote of yours counts, so this one was not added.";
  if (!hasErrorCode(error, "not_pending")) return errorMessage(error);

  const whatHappened = error.requestStatus === "expired" ? "expired" : `was ${error.requestStatus}`;
  return `This request ${whatHappened} before your vote arrived, so it changed nothing.`;
}
