// The inbox's filters. They are stored in the URL, under the parameter names of `GET /approvals`.

import { formatNumber, humanize } from "../text/format.js";
import { enumOptions, field, select, verbatimInput } from "../ui/components.js";
import { h } from "../ui/dom.js";
import { currentQuery, navigate, urlWithQuery } from "../ui/router.js";

/** @typedef {{parameter: string, label: string, control: HTMLInputElement | HTMLSelectElement}} Filter */

const STATUSES = ["pending", "approved", "consumed", "denied", "expired", "cancelled", "all"];
const RISK_TIERS = ["low", "medium", "high", "critical"];
const ACTION_CLASSES = [
  "read_only",
  "write_low",
  "write_high",
  "deploy",
  "network_external",
  "security",
  "financial",
  "data_export",
  "identity",
];
const ORDERS = [
  { value: "", label: "Newest first" },
  { value: "oldest", label: "Oldest first" },
];
const TIME_INPUT = "datetime-local";

export class InboxFilters {
  /**
   * Every filter except the status, which has its own control above the form.
   * @type {Filter[]}
   */
  #filters = [
    { parameter: "text", label: "Text in the arguments or summary", control: verbatimInput() },
    { parameter: "action", label: "Action", control: verbatimInput() },
    { parameter: "rule", label: "Rule", control: verbatimInput() },
    { parameter: "risk_tier", label: "Risk", control: optionalSelect(RISK_TIERS) },
    { parameter: "action_class", label: "Class", control: optionalSelect(ACTION_CLASSES) },
    { parameter: "agent_id", label: "Agent", control: verbatimInput() },
    { parameter: "requested_by", label: "Requested by", control: verbatimInput() },
    { parameter: "voter", label: "Voter", control: verbatimInput() },
    { parameter: "namespace", label: "Namespace", control: verbatimInput() },
    { parameter: "effective_mode", label: "Mode", control: optionalSelect(["execute", "simulate"]) },
    { parameter: "correlation_id", label: "Correlation id", control: verbatimInput() },
    { parameter: "query", label: "Part of an id", control: verbatimInput() },
    { parameter: "created_after", label: "Asked after", control: verbatimInput("", TIME_INPUT) },
    { parameter: "created_before", label: "Asked before", control: verbatimInput("", TIME_INPUT) },
    { parameter: "order", label: "Order", control: select(ORDERS) },
  ];

  constructor() {
    this.statusSelect = select(enumOptions(STATUSES));
    this.statusSelect.ariaLabel = "Status";
    this.statusSelect.onchange = () => {
      const status = this.statusSelect.value;
      navigate(urlWithQuery({ status: status === "pending" ? "" : status }));
    };

    this.form = h(
      "form.filters",
      { hidden: true, "aria-label": "Filters" },
      this.#filters.map(({ label, control }) => field(label, control)),
      h("button", { type: "button", onclick: () => this.#clear() }, "Clear filters"),
    );
    this.form.onchange = () => this.#writeToUrl();
    this.form.onsubmit = (event) => event.preventDefault();

    this.toggleButton = h("button", { "aria-expanded": "false" });
    this.toggleButton.onclick = () => {
      this.form.hidden = !this.form.hidden;
      this.toggleButton.ariaExpanded = String(!this.form.hidden);
    };
  }

  /** Sets the controls from the URL, and returns the query string for `GET /approvals`. */
  readFromUrl() {
    const urlQuery = currentQuery();
    const apiQuery = new URLSearchParams();
    for (const { parameter, control } of this.#filters) {
      const value = urlQuery.get(parameter) ?? "";
      control.value = control.type === TIME_INPUT ? toLocalInputValue(value) : value;
      if (value) apiQuery.set(parameter, value);
    }
    this.toggleButton.textContent = apiQuery.size ? `Filters (${apiQuery.size})` : "Filters";

    const status = urlQuery.get("status") ?? "pending";
    this.statusSelect.value = status;
    if (status !== "all") apiQuery.set("status", status);
    return String(apiQuery);
  }

  /** @param {Record<string, number | undefined>} counts The number of requests with each status. */
  showCounts(counts) {
    for (const option of this.statusSelect.options) {
      const count = counts[option.value];
      const text = humanize(option.value) + (count ? ` (${formatNumber(count)})` : "");
      if (option.text !== text) option.text = text;
    }
  }

  #writeToUrl() {
    /** @type {Record<string, string>} */
    const changes = {};
    for (const { parameter, control } of this.#filters) {
      const isTime = control.type === TIME_INPUT && control.value !== "";
      changes[parameter] = isTime ? new Date(control.value).toISOString() : control.value.trim();
    }
    navigate(urlWithQuery(changes));
  }

  #clear() {
    const changes = Object.fromEntries(this.#filters.map(({ parameter }) => [parameter, ""]));
    navigate(urlWithQuery(changes));
  }
}

/** @param {string[]} values */
function optionalSelect(values) {
  return select([{ value: "", label: "Any" }, ...enumOptions(values)]);
}

/**
 * Converts a timestamp to the local `YYYY-MM-DDTHH:MM` that a time input expects.
 * @param {string} timestamp
 */
function toLocalInputValue(timestamp) {
  const date = new Date(timestamp);
  if (Number.isNaN(date.getTime())) return "";

  const shifted = new Date(date.getTime() - date.getTimezoneOffset() * 60_000);
  return shifted.toISOString().slice(0, "YYYY-MM-DDTHH:MM".length);
}
