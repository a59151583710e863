// The controls below a request. The vote buttons appear only while the user's vote could count.

import { shortId } from "../text/format.js";
import { ignoreClicksBriefly } from "../ui/click-guard.js";
import { errorNotice, field, notice, select } from "../ui/components.js";
import { openConfirmDialog } from "../ui/dialog.js";
import { h, setChildren } from "../ui/dom.js";
import { explainRemember, rememberOptions } from "./remember.js";
import { isOpen, isProposal } from "./state.js";
import { DIGEST_MISMATCH, explainVoteError, submitVote } from "./vote.js";

/** @import { Decided, Remember } from "../api.js" */
/** @import { ViewContext } from "../layout.js" */
/** @import { FullRequest, Review } from "./review.js" */
/** @import { Vote } from "./vote.js" */

export class VoteControls {
  #session;
  #liveUpdates;
  #review;
  #goToNextRequest;

  #output = h("div", { role: "status", tabindex: -1 });
  #options = h("div.vote-options");
  #reasonInput = h("input", { maxlength: 1000, placeholder: "For the agent" });
  #rememberSelect = select([]);
  #rememberExplanation = h("p.remember-explanation", { "aria-live": "polite" });
  #buttons = h("div.buttons");

  /** The state that the controls were last rendered for. Rendering again would drop their focus. */
  #renderedState = "";
  #isSubmitting = false;
  #hasVoted = false;

  /**
   * @param {ViewContext} context
   * @param {Review} review
   * @param {() => void} goToNextRequest
   */
  constructor({ session, liveUpdates }, review, goToNextRequest) {
    this.#session = session;
    this.#liveUpdates = liveUpdates;
    this.#review = review;
    this.#goToNextRequest = goToNextRequest;
    this.element = h("div.stack", this.#output, this.#options, this.#rememberExplanation, this.#buttons);
    this.update(review);
  }

  /** @param {Review} review */
  update(review) {
    this.#review = review;
    const { request, digestMatches } = review;
    const canApprove = digestMatches && request.can_approve;
    const canDeny = digestMatches && request.can_deny;

    const state = JSON.stringify([
      digestMatches,
      canApprove,
      canDeny,
      this.#hasVoted,
      request.status,
      request.effective_mode,
      request.remember_limit,
    ]);
    if (state !== this.#renderedState) {
      this.#renderedState = state;
      if (!digestMatches && !request.erased) setChildren(this.#output, errorNotice(DIGEST_MISMATCH));
      this.#renderOptions();
      this.#options.hidden = !canApprove;
      setChildren(this.#buttons, canApprove ? this.#voteButtons() : this.#otherButtons(canDeny));
      ignoreClicksBriefly(this.#buttons);
    }
    this.#updateRememberExplanation();
  }

  #renderOptions() {
    const choices = rememberOptions(this.#review.request);
    this.#rememberSelect = select(choices, this.#rememberSelect.value);
    this.#rememberSelect.onchange = () => this.#updateRememberExplanation();
    setChildren(
      this.#options,
      field("Reason", this.#reasonInput),
      choices.length > 1 && field("Remember", this.#rememberSelect),
    );
  }

  /**
   * A choice that is no longer visible does not apply.
   * @returns {Remember}
   */
  #chosenRemember() {
    if (this.#options.hidden) return "once";
    return /** @type {Remember} */ (this.#rememberSelect.value || "once");
  }

  #updateRememberExplanation() {
    setChildren(this.#rememberExplanation, explainRemember(this.#review.request, this.#chosenRemember()));
  }

  #voteButtons() {
    const { request } = this.#review;
    const isSimulation = request.effective_mode === "simulate";
    const canSimulate = !isSimulation && !isProposal(request);
    const deny = () => this.#castVote({ decision: "deny" });
    const simulate = () => this.#castVote({ decision: "approve", mode: "simulate" });
    const approve = () => this.#castVote({ decision: "approve", mode: request.effective_mode });
    return [
      h("button.danger", { onclick: deny }, "Deny"),
      canSimulate && h("button", { title: "Approve only a dry run", onclick: simulate }, "Simulate only"),
      h("button.primary", { onclick: approve }, isSimulation ? "Approve simulation" : "Approve"),
    ];
  }

  /**
   * The controls for a user who cannot approve the request, or has already done so.
   * @param {boolean} canDeny
   */
  #otherButtons(canDeny) {
    const { request, digestMatches } = this.#review;
    const { principal } = this.#session.me;
    const mayCancel = this.#session.hasRole("operator") || request.requested_by === principal;
    const offerCancel = mayCancel && isOpen(request) && !canDeny && !this.#hasVoted;
    return [
      h("p.muted.grow", digestMatches && !this.#hasVoted && explainCannotApprove(request, principal)),
      canDeny && h("button", { onclick: () => this.#confirmDeny() }, "Deny instead…"),
      offerCancel && h("button", { onclick: () => this.#confirmCancel() }, "Cancel request…"),
      h("button", { onclick: this.#goToNextRequest }, "Next request"),
    ];
  }

  /** @param {Pick<Vote, "decision" | "mode">} choice */
  async #castVote(choice) {
    if (this.#isSubmitting) return;
    this.#isSubmitting = true;

    const vote = { ...choice, remember: this.#chosenRemember(), reason: this.#reasonInput.value.trim() || undefined };
    try {
      const result = await submitVote(this.#session, this.#review, vote);
      setChildren(this.#output, voteConfirmation(vote, result));
      this.#hasVoted = true;
      this.#reasonInput.value = "";
      // Remove the vote buttons now, without waiting for the request to reload.
      const request = { ...this.#review.request, can_approve: false, can_deny: false };
      this.update({ ...this.#review, request });
    } catch (error) {
      setChildren(this.#output, errorNotice(explainVoteError(error)));
    }

    this.#isSubmitting = false;
    this.#output.focus({ preventScroll: true });
    this.#publishChange();
  }

  #confirmDeny() {
    this.#askForReason(`Deny request ${shortId(this.#review.request.id)}`, "Deny", () =>
      this.#castVote({ decision: "deny" }),
    );
  }

  #confirmCancel() {
    const { id } = this.#review.request;
    this.#askForReason(`Cancel request ${shortId(id)}`, "Cancel the request", async () => {
      const body = JSON.stringify({ reason: this.#reasonInput.value.trim() || undefined });
      await this.#session.post(`/approvals/${id}/cancel`, body);
      this.#publishChange();
    });
  }

  /**
   * Asks for a reason in a dialog, copies it to the reason input, and runs `action`.
   * @param {string} title
   * @param {string} confirmLabel
   * @param {() => Promise<void>} action
   */
  #askForReason(title, confirmLabel, action) {
    const input = h("input", { maxlength: 1000 });
    openConfirmDialog({
      title,
      content: field("Reason", input, "Optional. It reaches the agent."),
      confirmLabel,
      danger: true,
      onConfirm: () => {
        this.#reasonInput.value = input.value;
        return action();
      },
    });
  }

  /** Makes every view of the request reload, even in a browser that is polling and has no stream. */
  #publishChange() {
    this.#liveUpdates.publish({ connected: true, ids: [this.#review.request.id] });
  }
}

/**
 * @param {Vote} vote
 * @param {Decided} result
 */
function voteConfirmation(vote, result) {
  let message = "You approved this.";
  if (vote.decision === "deny") {
    message = "You denied this.";
  } else if (vote.mode === "simulate") {
    message = "You approved a simulation.";
  }

  if (result.status === "pending") {
    return notice("good", `${message} It has ${result.votes} of ${result.quorum} approvals.`);
  }
  if (result.status === "denied" && vote.decision === "approve") {
    return notice("warn", `${message} It was denied all the same: see why above.`);
  }

  if (result.remember !== "once") {
    message += " It is remembered, and listed under Grants.";
  } else if (vote.remember !== "once") {
    message += " It is not remembered.";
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
