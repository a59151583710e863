// The dialog for voting on several requests at once. It shows each request in full, and signs a separate
// vote for each.

import { ApiError } from "../client/http.js";
import { Resource } from "../client/resource.js";
import { callView } from "../request/call.js";
import { quorumProgress } from "../request/quorum.js";
import { fetchForReview } from "../request/review.js";
import { canBeSimulated } from "../request/state.js";
import { explainVoteError, findCountedVote, voteBody } from "../request/vote.js";
import { errorMessage, plural, shortId } from "../text/format.js";
import { timeLeft } from "../text/time.js";
import { code, prose } from "../text/untrusted.js";
import { guardClicks } from "../ui/click-guard.js";
import { errorNotice, field, notice, riskBadge } from "../ui/components.js";
import { openDialog } from "../ui/dialog.js";
import { h } from "../ui/dom.js";
import { bind } from "../ui/form.js";
import { resourceView } from "../ui/resource-view.js";

/** @import { BatchReply } from "../api.js" */
/** @import { Session } from "../client/session.js" */
/** @import { Review } from "../request/review.js" */
/** @import { Vote } from "../request/vote.js" */
/** @import { Dialog } from "../ui/dialog.js" */
/** @import { Child, View } from "../ui/dom.js" */

/** The most votes that the node accepts in one API call. */
export const MAX_BATCH_SIZE = 200;

/**
 * @param {Session} session
 * @param {string[]} ids
 * @param {() => void} onVote Called when the user sends the votes.
 */
export function openBatchDialog(session, ids, onVote) {
  const title = `Decide ${plural(ids.length, "request")}`;
  openDialog(title, (dialog) => batchForm(session, ids, dialog, onVote), { wide: true });
}

/**
 * @param {Session} session
 * @param {string[]} ids
 * @param {Dialog} dialog
 * @param {() => void} onVote
 * @returns {View}
 */
function batchForm(session, ids, { action, close, signal }, onVote) {
  const form = { reason: "" };
  /** @type {Child} */
  let results;

  // The requests are loaded once, so that the votes are on exactly what the user has read.
  /** @type {Resource<{votable: Review[], entries: View[]}>} */
  const loaded = new Resource(signal, async (previous) => previous ?? loadEntries(session, ids));

  /** @param {Review[]} reviews */
  function voteButtons(reviews) {
    /** @param {Vote} vote */
    const cast = (vote) => () =>
      action.run(async () => {
        onVote();
        results = await submitBatch(session, reviews, { ...vote, reason: form.reason.trim() || undefined });
      });
    return [
      action.button("button.danger", `Deny ${reviews.length}`, cast({ decision: "deny" })),
      reviews.every((review) => canBeSimulated(review.request)) &&
        action.button("button", `Simulate ${reviews.length}`, cast({ decision: "approve", mode: "simulate" })),
      action.button("button.primary", `Approve ${reviews.length}`, cast({ decision: "approve" })),
    ];
  }

  return () => {
    if (results) return [h("div.stack", { role: "status" }, results), h("button", { onclick: close }, "Done")];

    // The buttons come last, so that the user scrolls past every request to reach them.
    return resourceView(loaded, ({ votable, entries }) => [
      entries.map((entry) => entry()),
      field("Reason", h("input", { maxlength: 1000, ...bind(form, "reason") }), "Optional. It reaches the agents."),
      action.status("Sending your votes…"),
      guardClicks(
        h("div.buttons.end", action.button("button", "Cancel", close), votable.length > 0 && voteButtons(votable)),
        votable.length,
      ),
    ]);
  };
}

/**
 * @param {Session} session
 * @param {string[]} ids
 */
async function loadEntries(session, ids) {
  /** @type {Review[]} */
  const votable = [];
  if (ids.length > MAX_BATCH_SIZE) {
    return { votable, entries: [() => notice("warn", `Select at most ${MAX_BATCH_SIZE} at once.`)] };
  }

  const fetches = await Promise.allSettled(ids.map((id) => fetchForReview(session, id)));
  const entries = fetches.map((fetched, index) => {
    const id = shortId(ids[index]);
    if (fetched.status === "rejected") return () => errorNotice(`${id} is left out: ${errorMessage(fetched.reason)}`);

    const review = fetched.value;
    if (review.digestMatches && review.request.can_approve) {
      votable.push(review);
      return requestCard(review);
    }
    const isMismatch = !review.digestMatches && !review.request.erased;
    const cause = isMismatch ? "its digest does not match its content" : "it no longer takes your vote";
    return () => notice("warn", code(review.request.action), ` ${id} is left out: ${cause}.`);
  });
  return { votable, entries };
}

/**
 * @param {Review} review
 * @returns {View}
 */
function requestCard({ request }) {
  const call = callView(request, "h4");
  return () =>
    h(
      "section.card",
      h(
        "div.status-line",
        h("h3.grow", code(request.action)),
        request.effective_mode === "simulate" && h("span.badge.info", "Simulation only"),
        riskBadge(request.risk_tier),
        quorumProgress(request.quorum),
        timeLeft(request.expires_at),
      ),
      h(
        "small",
        ["Request ", code(shortId(request.id)), ", under the rule ", code(request.rule)],
        request.rule_reason ? [": ", prose(request.rule_reason)] : ".",
      ),
      call,
    );
}

/**
 * Signs and sends the votes, and returns notices that say which of them counted.
 * @param {Session} session
 * @param {Review[]} reviews
 * @param {Vote} vote
 */
async function submitBatch(session, reviews, vote) {
  const decisions = await Promise.all(
    reviews.map(async (review) => {
      const { id } = review.request;
      const body = voteBody(review, vote);
      return { id, body, ...(await session.sign("POST", id, body)) };
    }),
  );
  /** @type {BatchReply} */
  const { results } = await session.post("/approvals/batch", JSON.stringify({ decisions }));

  const statuses = [];
  const failures = [];
  for (const [index, result] of results.entries()) {
    const status = result.ok ? result.status : (await findCountedVote(session, reviews[index], vote))?.status;
    if (status) {
      statuses.push(status);
      continue;
    }
    const error = new ApiError(result.code ?? "", result.error ?? "", result.status);
    failures.push(
      notice("bad", code(reviews[index].request.action), ` ${shortId(result.id)}: `, explainVoteError(error)),
    );
  }
  return [statuses.length > 0 && countedNotice(vote, statuses), failures];
}

/**
 * @param {Vote} vote
 * @param {string[]} statuses The status in which each counted vote left its request.
 */
function countedNotice(vote, statuses) {
  if (vote.decision === "deny") return notice("good", `You denied ${plural(statuses.length, "request")}.`);

  const waiting = statuses.filter((status) => status === "pending").length;
  const denied = statuses.filter((status) => status === "denied").length;
  return notice(
    waiting + denied > 0 ? "info" : "good",
    `You approved ${plural(statuses.length, "request")}${vote.mode === "simulate" ? " as simulations" : ""}.`,
    waiting > 0 && ` ${waiting} of them still needed another vote.`,
    denied > 0 && ` ${denied} of them ended as denied all the same.`,
  );
}
