// Modal dialogs. The browser keeps the focus inside an open dialog. Escape and the Back button close it.

import { Action, showToast } from "./action.js";
import { errorNotice } from "./components.js";
import { h, redraw, rememberFocus } from "./dom.js";

/** @import { Child, View } from "./dom.js" */

/**
 * @typedef {object} Dialog
 * @property {AbortSignal} signal Aborted when the dialog closes.
 * @property {() => void} close
 * @property {Action} action The user cannot dismiss the dialog while this runs, because it cannot be called back.
 */

/** @type {{dialog: Dialog, view: View} | undefined} */
let current;
let openedCount = 0;

export const dialogView = () => [current?.view()];

export const closeDialog = () => current?.dialog.close();

/**
 * Opens a dialog in place of any other.
 * @param {string} title
 * @param {(dialog: Dialog) => View} createView
 * @param {{wide?: boolean}} [options]
 */
export function openDialog(title, createView, { wide = false } = {}) {
  closeDialog();
  const restoreFocus = rememberFocus();
  const lifetime = new AbortController();
  const key = ++openedCount;

  function close() {
    if (lifetime.signal.aborted) return;
    lifetime.abort();
    current = undefined;
    redraw();
    queueMicrotask(() => current ?? restoreFocus());
  }

  const dialog = { signal: lifetime.signal, close, action: new Action() };
  const content = createView(dialog);

  /** @param {Event} event */
  function oncancel(event) {
    event.preventDefault();
    if (!dialog.action.isRunning) close();
  }

  // A browser closes a dialog at the second Escape whatever the listener does, and the next render reopens it.
  const view = () =>
    h(
      wide ? "dialog.wide" : "dialog",
      { key, "aria-label": title, oncancel, onclose: redraw },
      h("div.stack", h("h2", { tabindex: -1, autofocus: true }, title), content()),
    ).afterRender((element) => {
      if (element instanceof HTMLDialogElement && !element.open) element.showModal();
    });
  current = { dialog, view };
  redraw();
}

/**
 * Asks for confirmation, and then runs `onConfirm`. If that fails, the dialog shows the error and keeps its input.
 * @param {object} options
 * @param {string} options.title
 * @param {(dialog: Dialog) => View} options.createView
 * @param {string} options.confirmLabel
 * @param {boolean} [options.danger] Styles the confirm button as destructive.
 * @param {boolean} [options.wide]
 * @param {() => Promise<Child | void>} options.onConfirm Returns the message to show once the dialog has closed.
 */
export function openConfirmDialog({ title, createView, confirmLabel, danger, wide, onConfirm }) {
  /** @param {Dialog} dialog */
  function createForm(dialog) {
    const { action, close, signal } = dialog;
    const content = createView(dialog);

    /** @param {Event} event */
    async function onsubmit(event) {
      event.preventDefault();
      /** @type {Child | void} */
      let message = null;
      if (await action.run(async () => (message = await onConfirm()))) {
        close();
        if (message) showToast(message);
      } else if (signal.aborted && action.error) {
        showToast(errorNotice(action.error));
      }
    }

    return () =>
      h(
        "form.stack",
        { onsubmit },
        content(),
        action.status(),
        h(
          "div.buttons.end",
          action.button("button", "Cancel", close),
          action.button(danger ? "button.danger" : "button.primary", confirmLabel),
        ),
      );
  }
  openDialog(title, createForm, { wide });
}

/**
 * For a dialog whose content never changes.
 * @param {...Child} content
 */
export const fixedView =
  (...content) =>
  () =>
  () =>
    content;

addEventListener("popstate", closeDialog);
