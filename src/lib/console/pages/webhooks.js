// The section of the System page that manages webhooks.

import { Resource } from "../client/resource.js";
import { humanize, plural } from "../text/format.js";
import { code, prose } from "../text/untrusted.js";
import { Action, changeMessage } from "../ui/action.js";
import { field, notice, table } from "../ui/components.js";
import { fixedView, openConfirmDialog } from "../ui/dialog.js";
import { h } from "../ui/dom.js";
import { bind, parseName, select, verbatimInput } from "../ui/form.js";
import { resourceView } from "../ui/resource-view.js";
import { openSecretDialog } from "../ui/secret-dialog.js";

/** @import { Proposed, WebhookInfo, WebhookList, WebhookTest } from "../api.js" */
/** @import { Session } from "../client/session.js" */
/** @import { ViewContext } from "../layout.js" */
/** @import { View } from "../ui/dom.js" */

const FORMATS = [
  { value: "standard", label: "Signed JSON (Standard Webhooks)" },
  { value: "slack", label: "A Slack message" },
];
const EVENT_CHOICES = [
  { value: "", label: "The usual: every event as JSON, or in Slack those that need a person" },
  { value: "APPROVAL_REQUEST_CREATED", label: "Only new requests" },
];
const DETAILS = [
  { value: "metadata", label: "Only the risk and the votes" },
  { value: "call", label: "Also the agent, the action and what it acts on" },
];

/**
 * @param {ViewContext} context
 * @returns {View}
 */
export function webhooksSection({ session, signal }) {
  /** @type {Resource<WebhookList>} */
  const list = new Resource(signal, () => session.get("/webhooks"));
  const testing = new Action();
  let testedName = "";

  /** @param {string} name */
  async function test(name) {
    testedName = name;
    /** @type {WebhookTest} */
    const { delivered, error } = await session.post(`/webhooks/${name}/test`);
    if (delivered) return notice("good", `${name} took the test message.`);
    return notice("bad", `${name} did not take the test message: `, prose(error ?? ""), ".");
  }

  /** @param {WebhookInfo} webhook */
  function row({ name, origin, format, events, disabled_at }) {
    const testLabel = testing.isRunning && testedName === name ? "Sending…" : "Send a test";
    const buttons = h(
      "div.buttons",
      testing.button("button.small", testLabel, () => testing.runWithToast(() => test(name))),
      format === "standard" && h("button.small", { onclick: () => confirmRotate(session, name) }, "New secret…"),
      h("button.small", { onclick: () => confirmDelete(session, name) }, "Delete…"),
    );
    const takes = disabled_at ? "Nothing: it answered 410. Add it again to enable it" : plural(events.length, "event");
    return { key: name, cells: [code(name), code(origin), humanize(format), takes, buttons] };
  }

  const addButton = h("button", { onclick: () => openAddDialog(session) }, "Add a webhook…");
  return () =>
    h(
      "section.card",
      h("div.line", h("h2.grow", "Webhooks"), addButton),
      resourceView(list, ({ webhooks }) =>
        webhooks.length > 0
          ? table(["Name", "Sends to", "Format", "Takes", "Change"], webhooks.map(row))
          : h("p.muted", "No webhooks. One can tell people of new requests, for example in Slack."),
      ),
    );
}

/** @param {Session} session */
function openAddDialog(session) {
  const form = { name: "", url: "", format: "standard", event: "", detail: "metadata" };

  async function add() {
    const name = parseName(form.name);
    // A PUT would silently replace a webhook of the same name.
    /** @type {WebhookList} */
    const { webhooks } = await session.get("/webhooks");
    if (webhooks.some((webhook) => webhook.name === name && !webhook.disabled_at))
      throw new Error(`There is a webhook ${name} already.`);

    const spec = {
      url: form.url.trim(),
      format: form.format,
      detail: form.detail,
      events: form.event ? [form.event] : undefined,
    };
    /** @type {WebhookInfo & Partial<Proposed>} */
    const response = await session.sendSigned("PUT", `/webhooks/${name}`, JSON.stringify(spec));
    if (form.format === "slack" || !response.secret) return changeMessage(response, `${name} is added.`);

    return showSecret(name, { ...response, secret: response.secret });
  }

  openConfirmDialog({
    title: "Add a webhook",
    createView: () => () => [
      field("Name", verbatimInput({ required: true, ...bind(form, "name") })),
      field("URL", verbatimInput({ type: "url", required: true, ...bind(form, "url") })),
      field("Format", select(FORMATS, bind(form, "format"))),
      field("Sends", select(EVENT_CHOICES, bind(form, "event"))),
      field("Says", select(DETAILS, bind(form, "detail"))),
    ],
    confirmLabel: "Sign and add",
    onConfirm: add,
  });
}

/**
 * @param {Session} session
 * @param {string} name
 */
function confirmDelete(session, name) {
  openConfirmDialog({
    title: `Delete the webhook ${name}?`,
    createView: fixedView(h("p", "Its queued deliveries are never sent.")),
    confirmLabel: "Delete",
    danger: true,
    onConfirm: async () =>
      changeMessage(await session.sendSigned("DELETE", `/webhooks/${name}`), `${name} is deleted.`),
  });
}

/**
 * @param {Session} session
 * @param {string} name
 */
function confirmRotate(session, name) {
  openConfirmDialog({
    title: `Replace the secret of ${name}?`,
    createView: fixedView(h("p", "For a day, each message carries the signatures of both secrets.")),
    confirmLabel: "Sign and replace",
    onConfirm: async () => showSecret(name, await session.sendSigned("POST", `/webhooks/${name}/rotate`, "{}")),
  });
}

/**
 * @param {string} name
 * @param {{secret: string} & Partial<Proposed>} response
 */
function showSecret(name, { secret, approval }) {
  openSecretDialog({
    title: `The secret of ${name}`,
    explanation: h("p", "The receiver checks each message's signature with this secret. It is shown only now."),
    label: "Secret",
    secret,
    proposal: approval,
  });
}
