// The Policy page: an editor for the tenant's policy. An owner sees the diff of a change before signing it.

import { fetchFromNode } from "../client/http.js";
import { Resource } from "../client/resource.js";
import { diffView } from "../request/diff-view.js";
import { loadPolicyEffects } from "../request/policy-preview.js";
import { hasSuspiciousCharacters } from "../text/untrusted.js";
import { Action, changeMessage } from "../ui/action.js";
import { card, notice, pageHeader } from "../ui/components.js";
import { fixedView, openConfirmDialog } from "../ui/dialog.js";
import { h } from "../ui/dom.js";
import { VERBATIM, valueOf } from "../ui/form.js";
import { resourceView } from "../ui/resource-view.js";
import { currentQuery, urlWithQuery } from "../ui/router.js";
import { policyTester } from "./policy-tester.js";
import { pendingProposals } from "./proposals.js";

/** @import { Session } from "../client/session.js" */
/** @import { ViewContext } from "../layout.js" */
/** @typedef {{text: string, version: string, isSuspicious: boolean}} StoredPolicy */

const PLACEHOLDER = `# With no policy, every call asks one approver. For example:

[[rule]]
name = "reads"
action = ["fs.read", "fs.list*"]
effect = "allow"`;

/**
 * The unsaved edit, and the policy that it started from. It is kept outside the page, so that it survives a
 * visit to another page.
 * @type {{text: string, base: StoredPolicy} | undefined}
 */
let draft;

addEventListener("beforeunload", (event) => {
  if (draft) event.preventDefault();
});

/** @param {ViewContext} context */
export function policyPage(context) {
  const { session, signal } = context;
  const canSave = session.hasTenantWideRole("owner");
  const review = new Action();
  const inForce = new Resource(signal, load);
  const proposals = pendingProposals(context, /\.policy\./);
  const tester = policyTester(session);

  // `countersign init` prints this URL for an owner who has signed in only in a browser.
  if (currentQuery().has("starter")) {
    history.replaceState(null, "", urlWithQuery({ starter: "" }));
    void review.run(offerStarter);
  }

  async function load() {
    const policy = await fetchPolicy(session);
    if (draft?.text === policy.text) draft = undefined;
    return policy;
  }

  async function offerStarter() {
    const starter = await fetchFromNode("/console/assets/starter.toml", { method: "GET" });
    draft = { text: await starter.text(), base: await fetchPolicy(session) };
    if (canSave) await reviewChange(draft.text, draft.base);
  }

  /**
   * Opens a dialog with the diff, in which the user can sign the change.
   * @param {string} text
   * @param {StoredPolicy} base The policy that the edit started from.
   */
  async function reviewChange(text, base) {
    const current = await fetchPolicy(session);
    if (text === current.text) return;

    const effects = await loadPolicyEffects(session, text);
    const conflictWarning =
      current.text !== base.text &&
      notice("warn", "Someone has changed the policy since you began. Saving replaces their version, as shown here.");
    openConfirmDialog({
      title: "Change the policy",
      createView: fixedView(conflictWarning, effects, diffView(current.text, text)),
      confirmLabel: "Sign and save",
      wide: true,
      onConfirm: () => save(text, current.text),
    });
  }

  /**
   * @param {string} text
   * @param {string} comparedText The policy that the reviewed diff was made against.
   */
  async function save(text, comparedText) {
    const current = await fetchPolicy(session);
    // The text is already in force if the response to an earlier attempt was lost.
    const isSaved = current.text === text;
    if (!isSaved && current.text !== comparedText) {
      throw new Error("The policy has just changed. Cancel, and review your change again.");
    }

    const response = isSaved ? null : await session.sendSigned("PUT", "/policy", text);
    if (draft?.text === text) draft = undefined;
    return changeMessage(response, "You saved the policy.");
  }

  /** @param {StoredPolicy} policy */
  function editorCard(policy) {
    /** @param {Event} event */
    function oninput(event) {
      const text = valueOf(event);
      draft = text === policy.text ? undefined : { text, base: draft?.base ?? policy };
      review.error = undefined;
    }

    const edit = draft;
    return card(
      edit ? `Unsaved edits to version ${edit.base.version}` : `Version ${policy.version}, in force`,
      edit && edit.base.text !== policy.text && notice("warn", `Version ${policy.version} has come into force since.`),
      policy.isSuspicious &&
        notice("warn", "This policy holds invisible or look-alike characters, which the editor cannot mark."),
      editor(edit?.text ?? policy.text, oninput),
      review.status("Checking the policy…"),
      edit &&
        h(
          "div.buttons.end",
          review.button("button", "Discard edits…", confirmDiscard),
          canSave &&
            review.button("button.primary", "Review change…", () =>
              review.run(() => reviewChange(edit.text, edit.base)),
            ),
        ),
    );
  }

  function confirmDiscard() {
    openConfirmDialog({
      title: "Discard your edits?",
      createView: fixedView(diffView(draft?.base.text ?? "", draft?.text ?? "")),
      confirmLabel: "Discard",
      danger: true,
      wide: true,
      async onConfirm() {
        draft = undefined;
        review.error = undefined;
      },
    });
  }

  const description = canSave
    ? "A matching deny rule wins. Of the others, the first that matches."
    : "You can try edits here. Only an owner can save them.";
  return () => [
    pageHeader("Policy", description),
    proposals(),
    resourceView(inForce, (policy) => h("div.split", editorCard(policy), tester(draft?.text, policy.version))),
  ];
}

/**
 * A text area with line numbers, which the node's errors refer to.
 * @param {string} text
 * @param {(event: Event) => void} oninput
 */
function editor(text, oninput) {
  /** @param {Event} event */
  function onscroll(event) {
    const area = /** @type {HTMLElement} */ (event.target);
    area.previousElementSibling?.scrollTo({ top: area.scrollTop });
  }

  const numbers = text.split("\n").map((_, index) => index + 1);
  const attributes = { "aria-label": "Policy, in TOML", placeholder: PLACEHOLDER, wrap: "off", ...VERBATIM };
  return h(
    "div.editor",
    h("pre.line-numbers", { "aria-hidden": true }, numbers.join("\n")),
    h("textarea", { ...attributes, value: text, oninput, onscroll }),
  );
}

/**
 * @param {Session} session
 * @returns {Promise<StoredPolicy>}
 */
async function fetchPolicy(session) {
  const response = await session.send("/policy");
  // A text area turns CRLF into LF. Doing the same here keeps an unedited policy equal to the editor's text.
  const text = (await response.text()).replaceAll("\r\n", "\n");
  const version = /\d+/.exec(response.headers.get("etag") ?? "")?.[0] ?? "?";
  return { text, version, isSuspicious: hasSuspiciousCharacters(text) };
}
