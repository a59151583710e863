// The inbox's filters. They live in the address, under the names that `GET /approvals` gives them.

import { figure, phrase } from "../text/words.js";
import { h } from "../ui/dom.js";
import { exactInput, field, select } from "../ui/parts.js";
import { currentQuery, go, here } from "../ui/router.js";

/** @import { Status } from "../node/wire.js" */

const STATUSES = ["pending", "approved", "consumed", "denied", "expired", "cancelled", "all"];
const CLASSES = ["read_only", "write_low", "write_high", "deploy", "network_external", "security", "financial", "data_export", "identity"];
const TIMES = ["created_after", "created_before"];

/** @param {string[]} words */
const anyOf = (words) => select([["", "Any"], ...words.map((word) => /** @type {[string, string]} */ ([word, phrase(word)]))]);

/** @param {string} time As the local time that its input takes. */
function local(time) {
  const date = new Date(time);
  return Number.isNaN(+date) ? "" : new Date(+date - date.getTimezoneOffset() * 60_000).toISOString().slice(0, 16);
}

export function filters() {
  const status = select(STATUSES.map((word) => [word, phrase(word)]));
  status.ariaLabel = "Status";
  status.onchange = () => go(here({ status: status.value === "pending" ? "" : status.value }));
  /** @type {[name: string, label: string, control: HTMLInputElement | HTMLSelectElement][]} */
  const controls = [
    ["risk_tier", "Risk", anyOf(["low", "medium", "high", "critical"])],
    ["action_class", "Class", anyOf(CLASSES)],
    ["agent_id", "Agent", exactInput()],
    ["namespace", "Namespace", exactInput()],
    ["effective_mode", "Mode", anyOf(["execute", "simulate"])],
    ["query", "Part of an id", exactInput()],
    ["created_after", "Asked after", exactInput("", "datetime-local")],
    ["created_before", "Asked before", exactInput("", "datetime-local")],
    ["order", "Order", select([["", "Newest first"], ["oldest", "Oldest first"]])],
  ];
  function apply() {
    const typed = controls.map(([name, , { value }]) => [name, value && TIMES.includes(name) ? new Date(value).toISOString() : value.trim()]);
    go(here(Object.fromEntries(typed)));
  }
  const clear = () => go(here(Object.fromEntries(controls.map(([name]) => [name, ""]))));
  const form = h("form.filters", { hidden: true, "aria-label": "Filters", onchange: apply, onsubmit: (event) => event.preventDefault() },
    controls.map(([, label, control]) => field(label, control)),
    h("button", { type: "button", onclick: clear }, "Clear filters"),
  );
  const toggle = h("button", { "aria-expanded": "false" });
  toggle.onclick = () => {
    form.hidden = !form.hidden;
    toggle.ariaExpanded = String(!form.hidden);
  };

  return {
    status,
    toggle,
    form,
    /** Shows the address's filters, and gives them as the list's query. */
    read() {
      const [address, query] = [currentQuery(), new URLSearchParams()];
      for (const [name, , control] of controls) {
        const value = address.get(name) ?? "";
        control.value = TIMES.includes(name) ? local(value) : value;
        if (value) query.set(name, value);
      }
      toggle.textContent = query.size ? `Filters (${query.size})` : "Filters";
      const wanted = (status.value = address.get("status") ?? "pending");
      if (wanted !== "all") query.set("status", wanted);
      return query;
    },
    /** @param {Record<Status, number>} counts */
    count(counts) {
      for (const option of status.options) {
        const count = counts[/** @type {Status} */ (option.value)];
        const text = phrase(option.value) + (count ? ` (${figure(count)})` : "");
        if (option.text !== text) option.text = text;
      }
    },
  };
}
