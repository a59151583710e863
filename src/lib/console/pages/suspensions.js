// The stop button, and the banner that every page shows while an agent is suspended.

import { Resource } from "../client/resource.js";
import { timeAgo } from "../text/time.js";
import { code, prose } from "../text/untrusted.js";
import { changeMessage } from "../ui/action.js";
import { field } from "../ui/components.js";
import { fixedView, openConfirmDialog } from "../ui/dialog.js";
import { h } from "../ui/dom.js";
import { bind, parseName, select, verbatimInput } from "../ui/form.js";
import { loadError } from "../ui/resource-view.js";

/** @import { SuspensionInfo, SuspensionList } from "../api.js" */
/** @import { Session } from "../client/session.js" */

/** Further suspensions are behind a disclosure, so that the banner cannot fill the screen. */
const MAX_SHOWN = 2;
const SCOPES = [
  { value: "all", label: "Every agent" },
  { value: "one", label: "One agent" },
];

/**
 * @param {string | null} principal `null` stands for every agent.
 * @param {"suspend" | "resume"} verb
 */
const pathOf = (principal, verb) => (principal === null ? `/${verb}` : `/principals/${principal}/${verb}`);

export class Suspensions {
  #session;
  #list;

  /**
   * @param {Session} session
   * @param {AbortSignal} signal
   */
  constructor(session, signal) {
    this.#session = session;
    this.#list = new Resource(signal, async () => {
      if (!session.hasRole("viewer")) return [];
      /** @type {SuspensionList} */
      const { suspensions } = await session.get("/suspensions?limit=1000");
      return suspensions;
    });
  }

  /**
   * Whether the principal is suspended, by name or with every agent.
   * @param {string} name
   */
  affects(name) {
    return (this.#list.value ?? []).some(({ principal }) => principal === null || principal === name);
  }

  stopButton() {
    const onclick = () => this.#confirmSuspend();
    return this.#session.hasRole("operator") && h("button.small.danger", { onclick }, "Stop agents…");
  }

  /** @param {string} name */
  suspendButton(name) {
    const isSuspendedByName = this.#list.value?.some(({ principal }) => principal === name);
    const onclick = () => this.#confirmSuspend(name);
    return this.#session.hasRole("operator") && !isSuspendedByName && h("button.small", { onclick }, "Suspend…");
  }

  banner() {
    const lines = (this.#list.value ?? []).map((suspension) => this.#line(suspension));
    if (!this.#session.hasRole("viewer") && this.#session.me.suspended) {
      lines.push(h("div.line", "You are suspended, so your calls are refused."));
    }
    if (lines.length === 0) return null;

    const more = lines.slice(MAX_SHOWN);
    return h(
      "div.suspensions",
      { role: "status" },
      lines.slice(0, MAX_SHOWN),
      more.length > 0 && h("details", h("summary", `${more.length} more suspended`), more),
      loadError(this.#list),
    );
  }

  /** @param {SuspensionInfo} suspension */
  #line({ principal, by, at, reason }) {
    const onclick = () => this.#confirmResume(principal, at);
    return h(
      "div.line",
      { key: principal ?? "" },
      h("p.grow", h("strong", principal === null ? "Every agent" : code(principal), " is suspended"), [
        " by ",
        by,
        ", ",
        timeAgo(at),
        reason ? [": ", h("q", prose(reason))] : ".",
      ]),
      this.#session.hasTenantWideRole("owner") && h("button.small", { onclick }, "Resume…"),
    );
  }

  /** @param {string} [name] Without this, the user chooses whom to suspend. */
  #confirmSuspend(name) {
    const mayChooseAll = name === undefined && this.#session.hasTenantWideRole("operator");
    const form = { scope: mayChooseAll ? "all" : "one", name: name ?? "", reason: "" };
    openConfirmDialog({
      title: name ? `Suspend ${name}?` : "Stop agents",
      createView: () => () => [
        h(
          "p",
          "Submits and releases are refused at once, until an owner resumes them. Requests and votes stay as they are. A receipt that was already issued stays valid for up to five minutes.",
        ),
        mayChooseAll && field("Suspend", select(SCOPES, bind(form, "scope"))),
        !name &&
          form.scope === "one" &&
          field(
            "Principal",
            verbatimInput({ required: true, ...bind(form, "name") }),
            "The holder of the key, which a request's details name. Not an agent id.",
          ),
        field("Reason", h("input", { maxlength: 1000, ...bind(form, "reason") }), "Optional. The agent is not told."),
      ],
      confirmLabel: "Suspend",
      danger: true,
      onConfirm: async () => {
        const [, prefix = "", bareName] = /^(peer:|sso:)?(.*)$/s.exec(form.name.trim()) ?? [];
        const principal = form.scope === "all" ? null : prefix + parseName(bareName);
        const body = JSON.stringify({ reason: form.reason.trim() || undefined });
        await this.#session.sendSigned("POST", pathOf(principal, "suspend"), body);
      },
    });
  }

  /**
   * @param {string | null} principal
   * @param {string} suspendedAt Identifies the suspension that the user was shown.
   */
  #confirmResume(principal, suspendedAt) {
    openConfirmDialog({
      title: `Resume ${principal ?? "every agent"}?`,
      createView: fixedView(
        h("p", "Calls that are already approved can then be released. Deny those that must not run first."),
      ),
      confirmLabel: "Resume",
      onConfirm: async () => {
        /** @type {SuspensionList} */
        const { suspensions } = await this.#session.get("/suspensions?limit=1000");
        const current = suspensions.find((suspension) => suspension.principal === principal);
        if (current && current.at !== suspendedAt) {
          throw new Error(`It has been suspended again in the meantime, by ${current.by}. Cancel, and read why.`);
        }

        const response = await this.#session.sendSigned("POST", pathOf(principal, "resume"), "{}");
        const isCoveredByStop = principal !== null && suspensions.some((other) => other.principal === null);
        return changeMessage(
          response,
          `You ended the suspension${isCoveredByStop ? ", but not that of every agent" : ""}.`,
        );
      },
    });
  }
}
