// Modal dialogs. The browser keeps the focus inside one, and closes it on Escape.

import { h } from "./dom.js";
import { acting } from "./parts.js";

/** @import { Child } from "./dom.js" */

/** @param {string} title @param {(close: () => void) => Child} content */
export function dialog(title, content) {
  const heading = h("h2", { tabindex: -1, autofocus: true }, title);
  const element = h("dialog", { "aria-label": title });
  element.onclose = () => element.remove();
  element.append(h("div.stack", heading, content(() => element.close())));
  document.body.append(element);
  element.showModal();
  return element;
}

/**
 * Asks before doing something. The dialog stays, with all that was typed, if `work` fails.
 * @param {{title: string, verb: string, danger?: boolean}} words
 * @param {Child} content
 * @param {() => Promise<void>} work
 */
export function confirm({ title, verb, danger }, content, work) {
  const out = h("div");
  return dialog(title, (close) =>
    h("form.stack", { onsubmit: acting(out, () => work().then(close)) },
      content,
      out,
      h("div.buttons.end",
        h("button", { type: "button", onclick: close }, "Cancel"),
        h(danger ? "button.danger" : "button.primary", verb),
      ),
    ),
  );
}
