// The one way in which the console does something for the user.
//
// While an action runs, its buttons are disabled and it says so. Afterwards every resource is loaded again, even
// after an error, because a call whose response was lost may have taken effect. A message about an action says
// only what happened, so it cannot go out of date. What holds now comes from the resources.

import { refreshAll, sleep } from "../client/resource.js";
import { errorNotice, notice } from "./components.js";
import { h, redraw } from "./dom.js";

/** @import { Child } from "./dom.js" */

/** A slow resource delays the end of an action by at most this long. */
const MAX_REFRESH_WAIT_MS = 2000;
const TOAST_MS = 12_000;

export class Action {
  isRunning = false;
  /**
   * The error of the latest run.
   * @type {unknown}
   */
  error;

  /**
   * Does nothing if the action is already running. Returns whether `work` ran and succeeded.
   * @param {() => Promise<unknown>} work
   */
  async run(work) {
    if (this.isRunning) return false;
    this.isRunning = true;
    this.error = undefined;
    dismissToast();

    const [result] = await Promise.allSettled([work()]);
    await Promise.race([refreshAll(), sleep(MAX_REFRESH_WAIT_MS)]);
    if (result.status === "rejected") this.error = result.reason;
    this.isRunning = false;
    redraw();
    return result.status === "fulfilled";
  }

  /**
   * For an action that has no place of its own for a result. `work` returns the message to show.
   * @param {() => Promise<Child>} work
   */
  async runWithToast(work) {
    if (this.isRunning) return;
    /** @type {Child} */
    let message;
    const succeeded = await this.run(async () => (message = await work()));
    showToast(succeeded ? message : errorNotice(this.error));
  }

  /**
   * A button that is disabled while the action runs. It keeps the focus, which the attribute `disabled` would drop.
   * @param {string} selector
   * @param {string} label
   * @param {() => unknown} [onClick] Without this, the button submits its form.
   */
  button(selector, label, onClick) {
    const onclick = onClick && (() => this.isRunning || onClick());
    return h(selector, { type: onClick && "button", "aria-disabled": this.isRunning, onclick }, label);
  }

  /** Says that the action is running, or why it failed. */
  status(progress = "Waiting for the node…") {
    const running = this.isRunning && h("p.progress", { "aria-busy": true }, progress);
    return h("div", { role: "status" }, running, this.error !== undefined && errorNotice(this.error));
  }
}

/** @type {Child} */
let toast;
let toastTimer = 0;

/**
 * Shows a message for a while, at a fixed place on the screen. It replaces the previous one.
 * @param {Child} message
 */
export function showToast(message) {
  toast = message;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(dismissToast, TOAST_MS);
  redraw();
}

export function dismissToast() {
  toast = null;
  redraw();
}

export const toastView = () => h("div.toast", { role: "status" }, toast);

/**
 * The message for an administrative change, which the node either makes or turns into a proposal.
 * @param {unknown} response
 * @param {string} successMessage
 */
export function changeMessage(response, successMessage) {
  return isProposed(response) ? notice("info", "Your change was proposed.") : notice("good", successMessage);
}

/** @param {unknown} response */
export const isProposed = (response) => typeof response === "object" && response !== null && "approval" in response;
