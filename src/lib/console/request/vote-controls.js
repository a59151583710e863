// The controls below a request. The vote buttons appear only while the user's vote could count.

import { Action } from "../ui/action.js";
import { shortId } from "../text/format.js";
import { guardClicks } from "../ui/click-guard.js";
import { errorNotice, field, notice } from "../ui/components.js";
import { openConfirmDialog } from "../ui/dialog.js";
import { h, redraw } from "../ui/dom.js";
import { bind, select } from "../ui/form.js";
import { explainRemember, rememberOptions } from "./remember.js";
import { canBeSimulated, isOpen } from "./state.js";
import { DIGEST_MISMATCH, submitVote } from "./vote.js";

/** @import { Remember } from "../api.js" */
/** @import { Session } from "../client/session.js" */
/** @import { Child } from "../ui/dom.js" */
/** @import { FullRequest, Review } from "./review.js" */
/** @import { Vote } from "./vote.js" */

/**
 * The reason that the user has typed for each request. It outlives the view, so that they can look at another
 * request in between.
 * @type {Map<string, {reason: string}>}
 */
const drafts = new Map();

/**
 * @param {Session} session
 * @param {string} id
 * @param {() => void} goToNextRequest
 * @returns {(review: Review) => Child}
 */
export function voteControls(session, id, goToNextRequest) {
  const action = new Action();
  const draft = drafts.get(id) ?? { reason: "" };
  drafts.set(id, draft);
  const choices = { remember: "once" };
  /**
   * The vote that the user has cast in this view.
   * @type {{vote: Vote, remembered?: Remember} | undefined}
   */
  let cast;

  /**
   * A choice that is no longer on offer does not apply.
   * @param {FullRequest} request
   */
  function chosenRemember(request) {
    return rememberOptions(request).find((option) => option.value === choices.remember)?.value ?? "once";
  }

  /**
   * @param {Review} review
   * @param {Vote} choice
   */
  async function castVote(review, choice) {
    const vote = { ...choice, reason: draft.reason.trim() || undefined };
    cast = { vote, remembered: await submitVote(session, review, vote) };
    draft.reason = "";
    redraw();
  }

  /** @param {Review} review */
  function voteButtons(review) {
    const { request } = review;
    const isSimulation = request.effective_mode === "simulate";
    /** @param {Vote} choice */
    const vote = (choice) => () => action.run(() => castVote(review, { ...choice, remember: chosenRemember(request) }));
    return [
      action.button("button.danger", "Deny", vote({ decision: "deny" })),
      !isSimulation &&
        canBeSimulated(request) &&
        action.button("button", "Simulate only", vote({ decision: "approve", mode: "simulate" })),
      action.button(
        "button.primary",
        isSimulation ? "Approve simulation" : "Approve",
        vote({ decision: "approve", mode: request.effective_mode }),
      ),
    ];
  }

  /**
   * The controls for a user who cannot approve the request, or has already done so.
   * @param {Review} review
   */
  function otherButtons(review) {
    const { request, digestMatches } = review;
    const { principal } = session.me;
    const canDeny = digestMatches && request.can_deny;
    const mayCancel = session.hasRole("operator") || request.requested_by === principal;

    const deny = () =>
      askForReason(`Deny request ${shortId(id)}`, "Deny", () => castVote(review, { decision: "deny" }));
    const cancel = () =>
      askForReason(`Cancel request ${shortId(id)}`, "Cancel the request", async () => {
        await session.post(`/approvals/${id}/cancel`, JSON.stringify({ reason: draft.reason.trim() || undefined }));
      });
    return [
      h("p.muted.grow", digestMatches && !cast && explainCannotApprove(request, principal)),
      canDeny && h("button", { onclick: deny }, "Deny instead…"),
      mayCancel && isOpen(request) && !canDeny && h("button", { onclick: cancel }, "Cancel request…"),
      h("button", { onclick: goToNextRequest }, "Next request"),
    ];
  }

  /**
   * @param {string} title
   * @param {string} confirmLabel
   * @param {() => Promise<void>} onConfirm
   */
  function askForReason(title, confirmLabel, onConfirm) {
    const input = () => h("input", { maxlength: 1000, ...bind(draft, "reason") });
    const createView = () => () => field("Reason", input(), "Optional. It reaches the agent.");
    openConfirmDialog({ title, createView, confirmLabel, danger: true, onConfirm });
  }

  /** @param {FullRequest} request */
  function voteOptions(request) {
    const options = rememberOptions(request);
    return [
      h(
        "div.vote-options",
        field("Reason", h("input", { maxlength: 1000, placeholder: "For the agent", ...bind(draft, "reason") })),
        options.length > 1 &&
          field("Remember", select(options, { ...bind(choices, "remember"), value: chosenRemember(request) })),
      ),
      h("p.remember-explanation", { "aria-live": "polite" }, explainRemember(request, chosenRemember(request))),
    ];
  }

  return (review) => {
    const { request, digestMatches } = review;
    const canApprove = digestMatches && request.can_approve;
    const buttonsState = JSON.stringify([canApprove, request.can_deny, request.status, request.effective_mode]);
    return h(
      "div.stack",
      !digestMatches && !request.erased && errorNotice(DIGEST_MISMATCH),
      action.status("Sending your vote…"),
      h("div", { role: "status" }, cast && !canApprove && voteConfirmation(cast, request)),
      canApprove && voteOptions(request),
      guardClicks(
        h("div.buttons", canApprove && voteButtons(review), !canApprove && otherButtons(review)),
        buttonsState,
      ),
    );
  };
}

/**
 * Says what the user did, and where the request stands now.
 * @param {{vote: Vote, remembered?: Remember}} cast
 * @param {FullRequest} request
 */
function voteConfirmation({ vote, remembered }, { status, quorum }) {
  let message = "You approved this.";
  if (vote.decision === "deny") {
    message = "You denied this.";
  } else if (vote.mode === "simulate") {
    message = "You approved a simulation.";
  }

  if (vote.decision === "approve" && status === "pending") {
    return notice("info", `${message} It has ${quorum.received} of ${quorum.required} approvals.`);
  }
  if (vote.decision === "approve" && status !== "approved" && status !== "consumed") {
    return notice("warn", `${message} It ${status === "expired" ? "has expired" : `was ${status}`} all the same.`);
  }

  if (remembered && remembered !== "once") {
    message += " It was remembered, as a grant.";
  } else if (remembered && (vote.remember ?? "once") !== "once") {
    message += " It was not remembered.";
  }
  return notice(vote.decision === "deny" ? "plain" : "good", message);
}

/**
 * @param {FullRequest} request
 * @param {string} principal The signed-in principal.
 */
function explainCannotApprove(request, principal) {
  if (request.status !== "pending") return null;
  if (request.votes.some((vote) => vote.counts && vote.by === principal)) {
    return "You have signed. It is waiting for the others.";
  }
  if (request.requested_by === principal) return "This is your own request, so others must decide it.";
  return "You are not among those who can vote on this.";
}
