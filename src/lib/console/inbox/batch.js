// The dialog for voting on several requests at once. It shows each request in full, and signs a separate
// vote for each.

import { ApiError } from "../client/http.js";
import { callView } from "../request/call.js";
import { quorumProgress } from "../request/quorum.js";
import { fetchForReview } from "../request/review.js";
import { isProposal } from "../request/state.js";
import { explainVoteError, voteBody } from "../request/vote.js";
import { plural, shortId } from "../text/format.js";
import { code } from "../text/untrusted.js";
import { asyncHandler, asyncView } from "../ui/async.js";
import { ignoreClicksBriefly } from "../ui/click-guard.js";
import { errorNotice, field, notice, riskBadge } from "../ui/components.js";
import { openDialog } from "../ui/dialog.js";
import { h, setChildren } from "../ui/dom.js";

/** @import { BatchReply } from "../api.js" */
/** @import { ViewContext } from "../layout.js" */
/** @import { Review } from "../request/review.js" */
/** @import { Vote } from "../request/vote.js" */

/** The most votes that the node accepts in one API call. */
export const MAX_BATCH_SIZE = 200;

/**
 * @param {ViewContext} context
 * @param {string[]} ids
 */
export function openBatchDialog(context, ids) {
  const dialog = openDialog(`Decide ${plural(ids.length, "request")}`, (close) => batchForm(context, ids, close));
  dialog.classList.add("wide");
}

/**
 * @param {ViewContext} context
 * @param {string[]} ids
 * @param {() => void} close
 */
function batchForm(context, ids, close) {
  const reasonInput = h("input", { maxlength: 1000 });
  const output = h("div");
  const view = asyncView(load);

  /** @param {string} label */
  function closeButton(label) {
    return h("button", { onclick: close }, label);
  }

  /**
   * Returns a click handler that casts `vote` on every request, and replaces the form with the results.
   * @param {Review[]} reviews
   * @param {Vote} vote
   */
  function voteHandler(reviews, vote) {
    return asyncHandler(output, async () => {
      const results = await submitBatch(context, reviews, { ...vote, reason: reasonInput.value.trim() || undefined });
      const doneButton = closeButton("Done");
      setChildren(view.element, h("div.stack", { role: "status" }, results), doneButton);
      doneButton.focus();
    });
  }

  /** @param {Review[]} reviews */
  function voteButtons(reviews) {
    const count = reviews.length;
    const canSimulate = !reviews.some((review) => isProposal(review.request));
    const deny = voteHandler(reviews, { decision: "deny" });
    const simulate = voteHandler(reviews, { decision: "approve", mode: "simulate" });
    const approve = voteHandler(reviews, { decision: "approve" });
    return [
      h("button.danger", { onclick: deny }, `Deny ${count}`),
      canSimulate && h("button", { onclick: simulate }, `Simulate ${count}`),
      h("button.primary", { onclick: approve }, `Approve ${count}`),
    ];
  }

  async function load() {
    if (ids.length > MAX_BATCH_SIZE) {
      return [notice("warn", `Select at most ${MAX_BATCH_SIZE} at once.`), closeButton("Close")];
    }

    const fetches = await Promise.allSettled(ids.map((id) => fetchForReview(context.session, id)));
    const votable = [];
    const entries = [];
    for (const [index, fetched] of fetches.entries()) {
      const id = shortId(ids[index]);
      if (fetched.status === "rejected") {
        entries.push(errorNotice(`${id} is left out: ${fetched.reason.message}`));
        continue;
      }

      const review = fetched.value;
      if (review.digestMatches && review.request.can_approve) {
        votable.push(review);
        entries.push(requestCard(review));
      } else {
        const isMismatch = !review.digestMatches && !review.request.erased;
        const cause = isMismatch ? "its digest does not match its content" : "it no longer takes your vote";
        entries.push(notice("warn", code(review.request.action), ` ${id} is left out: ${cause}.`));
      }
    }

    // The buttons come last, so that the user scrolls past every request to reach them.
    const buttons = h("div.buttons.end", closeButton("Cancel"), votable.length > 0 && voteButtons(votable));
    ignoreClicksBriefly(buttons);
    return [entries, field("Reason", reasonInput, "Optional. It reaches the agents."), output, buttons];
  }

  return view.element;
}

/** @param {Review} review */
function requestCard({ request }) {
  const heading = h(
    "div.status-line",
    h("h3.grow", code(request.action)),
    request.effective_mode === "simulate" && h("span.badge.info", "Simulation only"),
    riskBadge(request.risk_tier),
    quorumProgress(request.quorum),
  );
  return h("section.card", heading, callView(request, "h4"));
}

/**
 * Signs and sends the votes, and returns notices that say which of them counted.
 * @param {ViewContext} context
 * @param {Review[]} reviews
 * @param {Vote} vote
 */
async function submitBatch({ session, liveUpdates }, reviews, vote) {
  const decisions = await Promise.all(
    reviews.map(async (review) => {
      const { id } = review.request;
      const body = voteBody(review, vote);
      const { timestamp, signature } = await session.sign("POST", id, body);
      return { id, body, timestamp, signature };
    }),
  );

  /** @type {BatchReply} */
  const { results } = await session.post("/approvals/batch", JSON.stringify({ decisions }));
  liveUpdates.publish({ connected: true, ids: decisions.map((decision) => decision.id) });

  const notices = [];
  const counted = results.filter((result) => result.ok).length;
  if (counted > 0) {
    const verb = vote.decision === "deny" ? "denied" : "approved";
    notices.push(notice("good", `You ${verb} ${plural(counted, "request")}.`));
  }
  for (const [index, result] of results.entries()) {
    if (result.ok) continue;
    const error = new ApiError(result.code ?? "", result.error ?? "", result.status);
    notices.push(
      notice("bad", code(reviews[index].request.action), ` ${shortId(result.id)}: `, explainVoteError(error)),
    );
  }
  return notices;
}
