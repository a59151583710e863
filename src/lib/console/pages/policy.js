// The Policy page: an editor for the tenant's policy. An owner sees the diff of a change before signing it.

import { fetchFromNode } from "../client/http.js";
import { diffView } from "../request/diff-view.js";
import { canonicalJson } from "../text/json.js";
import { hasSuspiciousCharacters } from "../text/untrusted.js";
import { asyncHandler, asyncView } from "../ui/async.js";
import { card, notice, pageHeader } from "../ui/components.js";
import { openConfirmDialog } from "../ui/dialog.js";
import { h, setChildren } from "../ui/dom.js";
import { currentQuery, urlWithQuery } from "../ui/router.js";
import { changeNotice } from "./change-notice.js";
import { policyTester } from "./policy-tester.js";

/** @import { Session } from "../client/session.js" */
/** @import { ViewContext } from "../layout.js" */

const PLACEHOLDER = `# With no policy, every call asks one approver. For example:

[[rule]]
name = "reads"
action = ["fs.read", "fs.list*"]
effect = "allow"`;

/**
 * The unsaved edit, and the policy that it started from. It is kept outside the page, so that it survives a
 * visit to another page.
 * @type {{text: string, baseText: string} | undefined}
 */
let draft;

addEventListener("beforeunload", (event) => {
  if (draft) event.preventDefault();
});

/** @param {ViewContext} context */
export function policyPage({ session }) {
  const canSave = session.hasTenantWideRole("owner");
  const output = h("div", { role: "status" });
  const view = asyncView(load);

  async function load() {
    const { text, version } = await fetchPolicy(session);
    // `countersign init` prints this URL for an owner who has signed in only in a browser.
    const offersStarter = currentQuery().has("starter");
    if (offersStarter) {
      history.replaceState(null, "", urlWithQuery({ starter: "" }));
      const starter = await fetchFromNode("/console/assets/starter.toml", { method: "GET" });
      draft = { text: await starter.text(), baseText: text };
    }
    const baseText = draft?.baseText ?? text;

    const editor = h("textarea.editor", {
      "aria-label": "Policy, in TOML",
      placeholder: PLACEHOLDER,
      spellcheck: "false",
      autocapitalize: "off",
    });
    editor.value = draft?.text ?? text;
    editor.oninput = () => {
      draft = editor.value === text ? undefined : { text: editor.value, baseText };
    };

    const warning =
      hasSuspiciousCharacters(canonicalJson(text)) &&
      notice("warn", "This policy holds invisible or look-alike characters, which the editor cannot mark.");
    const review = asyncHandler(output, () => reviewChange(editor.value, baseText));
    const buttons = h(
      "div.buttons.end",
      h("button", { onclick: discardDraft }, "Discard edits"),
      canSave && h("button.primary", { onclick: review }, "Review change…"),
    );
    if (offersStarter && canSave) setChildren(output, await reviewChange(editor.value, baseText));
    return h("div.split", card(`Version ${version}`, warning, editor, output, buttons), policyTester(session, editor));
  }

  async function discardDraft() {
    draft = undefined;
    await view.reload();
  }

  /**
   * Opens a dialog with the diff, in which the user can sign the change.
   * @param {string} newText
   * @param {string} baseText The policy that the edit started from.
   */
  async function reviewChange(newText, baseText) {
    const current = await fetchPolicy(session);
    if (newText === current.text) return notice("plain", "This is the policy in force already.");

    // Testing any call compiles the new policy, so its errors appear before the user signs.
    await session.post("/policy/test", JSON.stringify({ action: "trial", policy: newText }));

    const conflictWarning =
      current.text !== baseText &&
      notice("warn", "Someone has changed the policy since you began. Saving replaces their version, as shown here.");
    const dialog = openConfirmDialog({
      title: "Change the policy",
      content: [conflictWarning, diffView(current.text || null, newText || null)],
      confirmLabel: "Sign and save",
      onConfirm: () => save(newText, current.text),
    });
    dialog.classList.add("wide");
    return null;
  }

  /**
   * @param {string} newText
   * @param {string} comparedText The policy that the reviewed diff was made against.
   */
  async function save(newText, comparedText) {
    const current = await fetchPolicy(session);
    if (current.text !== comparedText) {
      throw new Error("The policy has just changed. Cancel, and review your change again.");
    }

    const response = await session.sendSigned("PUT", "/policy", newText);
    setChildren(output, changeNotice(response, "The policy is in force."));
    await discardDraft();
  }

  const description = canSave
    ? "A matching deny rule wins. Of the others, the first that matches."
    : "You can try edits here. Only an owner can save them.";
  return [pageHeader("Policy", description), view.element];
}

/** @param {Session} session */
async function fetchPolicy(session) {
  const response = await session.send("/policy");
  // A text area turns CRLF into LF. Doing the same here keeps an unedited policy equal to the editor's text.
  const text = (await response.text()).replaceAll("\r\n", "\n");
  const version = /\d+/.exec(response.headers.get("etag") ?? "")?.[0];
  return { text, version };
}
