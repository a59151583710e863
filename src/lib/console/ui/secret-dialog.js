// The dialog that shows an invite link, an API key or a webhook's secret, which the node sends only once.

import { errorNotice, field, notice } from "./components.js";
import { openDialog } from "./dialog.js";
import { h, redraw } from "./dom.js";
import { reviewLink } from "./router.js";

/** @import { Approval } from "../api.js" */
/** @import { Child } from "./dom.js" */

/**
 * @param {object} options
 * @param {string} options.title
 * @param {Child} options.explanation
 * @param {string} options.label What the secret is called.
 * @param {string} options.secret
 * @param {Approval} [options.proposal] The proposal that must pass before the secret works.
 */
export function openSecretDialog({ title, explanation, label, secret, proposal }) {
  /** @type {Child} */
  let copyResult;

  async function copy() {
    copyResult = await navigator.clipboard.writeText(secret).then(() => notice("good", "Copied."), errorNotice);
    redraw();
  }

  /** @param {Event} event */
  const selectAll = (event) => /** @type {HTMLTextAreaElement} */ (event.target).select();

  // The proposal opens in another tab, so that the secret stays on the screen.
  const proposalNotice =
    proposal &&
    notice(
      "info",
      "It works only once its proposal has been approved. ",
      h("a", { href: reviewLink(proposal.id), target: "_blank" }, "Open the proposal in a new tab"),
    );
  openDialog(title, ({ close }) => () => [
    proposalNotice,
    explanation,
    field(label, h("textarea", { readonly: true, rows: 4, value: secret, onfocus: selectAll })),
    h("div", { role: "status" }, copyResult),
    h(
      "div.buttons.end",
      h("button", { onclick: close }, "Done"),
      h("button.primary", { onclick: copy }, `Copy ${label.toLowerCase()}`),
    ),
  ]);
}
