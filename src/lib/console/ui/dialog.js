// Modal dialogs. The browser keeps the focus inside an open dialog, and closes it on Escape.

import { asyncHandler } from "./async.js";
import { h } from "./dom.js";

/** @import { Child } from "./dom.js" */

/**
 * @param {string} title
 * @param {(close: () => void) => Child} render
 */
export function openDialog(title, render) {
  const dialog = h("dialog", { "aria-label": title });
  dialog.onclose = () => dialog.remove();

  const heading = h("h2", { tabindex: -1, autofocus: true }, title);
  const content = render(() => dialog.close());
  dialog.append(h("div.stack", heading, content));

  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}

/**
 * Asks for confirmation, and then runs `onConfirm`. If that fails, the dialog shows the error and stays
 * open with its input.
 * @param {object} options
 * @param {string} options.title
 * @param {Child} options.content
 * @param {string} options.confirmLabel
 * @param {boolean} [options.danger] Styles the confirm button as destructive.
 * @param {() => Promise<void>} options.onConfirm
 */
export function openConfirmDialog({ title, content, confirmLabel, danger, onConfirm }) {
  return openDialog(title, (close) => {
    const output = h("div");
    const submit = asyncHandler(output, async () => {
      await onConfirm();
      close();
    });

    const cancelButton = h("button", { type: "button", onclick: close }, "Cancel");
    const confirmButton = h(danger ? "button.danger" : "button.primary", confirmLabel);
    return h("form.stack", { onsubmit: submit }, content, output, h("div.buttons.end", cancelButton, confirmButton));
  });
}
