// The inbox's filters. They are stored in the URL, under the parameter names of `GET /approvals`.

import { formatNumber, humanize } from "../text/format.js";
import { field } from "../ui/components.js";
import { h } from "../ui/dom.js";
import { bindToUrl, enumOptions, select, valueOf, verbatimInput } from "../ui/form.js";
import { currentQuery, navigate, urlWithQuery } from "../ui/router.js";

/** @import { Child } from "../ui/dom.js" */

/**
 * The choices of status, and the statuses of the API that each stands for. A request that an agent has used was
 * still approved.
 * @type {{value: string, label?: string, statuses: string[]}[]}
 */
const STATUSES = [
  { value: "pending", statuses: ["pending"] },
  { value: "approved", statuses: ["approved", "consumed"] },
  { value: "unused", label: "Approved, unused", statuses: ["approved"] },
  { value: "consumed", statuses: ["consumed"] },
  { value: "denied", statuses: ["denied"] },
  { value: "expired", statuses: ["expired"] },
  { value: "cancelled", statuses: ["cancelled"] },
  { value: "all", statuses: [] },
];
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
const LAST_MS_OF_MINUTE = 59_999;

/** @typedef {(parameter: string) => Child} Control */

/** @type {Control} */
const text = (parameter) => verbatimInput(bindToUrl(parameter));

/** @type {(values: string[]) => Control} */
const oneOf = (values) => (parameter) =>
  select([{ value: "", label: "Any" }, ...enumOptions(values)], bindToUrl(parameter));

/**
 * The input has whole minutes, so an upper bound is moved to the end of its minute.
 * @type {(offsetMs: number) => Control}
 */
const time = (offsetMs) => (parameter) =>
  h("input", {
    type: "datetime-local",
    value: toLocalInputValue(currentQuery().get(parameter) ?? ""),
    onchange(event) {
      const bound = valueOf(event) && new Date(Date.parse(valueOf(event)) + offsetMs).toISOString();
      navigate(urlWithQuery({ [parameter]: bound }));
    },
  });

/**
 * Every filter except the status, which has its own control above the form.
 * @type {[parameter: string, label: string, control: Control][]}
 */
const FILTERS = [
  ["text", "Text in the arguments or summary", text],
  ["action", "Action", text],
  ["rule", "Rule", text],
  ["risk_tier", "Risk", oneOf(RISK_TIERS)],
  ["action_class", "Class", oneOf(ACTION_CLASSES)],
  ["agent_id", "Agent", text],
  ["requested_by", "Requested by", text],
  ["voter", "Voter", text],
  ["namespace", "Namespace", text],
  ["effective_mode", "Mode", oneOf(["execute", "simulate"])],
  ["correlation_id", "Correlation id", text],
  ["query", "Part of an id", text],
  ["grant", "Id of the deciding grant", text],
  ["order", "Order", (parameter) => select(ORDERS, bindToUrl(parameter))],
  ["created_after", "Asked from", time(0)],
  ["created_before", "Asked until", time(LAST_MS_OF_MINUTE)],
];

const activeFilters = () =>
  FILTERS.map(([parameter]) => parameter).filter((parameter) => currentQuery().get(parameter));

/** The query string for `GET /approvals` that the page's URL asks for. */
export function apiQuery() {
  const url = currentQuery();
  const query = new URLSearchParams(activeFilters().map((parameter) => [parameter, url.get(parameter) ?? ""]));

  const choice = url.get("status") ?? "pending";
  const statuses = STATUSES.find(({ value }) => value === choice)?.statuses ?? [choice];
  if (statuses.length === 1) query.set("status", statuses[0]);
  if (statuses.length > 1) query.set("approved", "true");
  return String(query);
}

/** @param {Record<string, number | undefined>} counts The number of requests with each status. */
export function statusSelect(counts) {
  const options = STATUSES.map(({ value, label = humanize(value), statuses }) => {
    const count = statuses.reduce((sum, status) => sum + (counts[status] ?? 0), 0);
    return { value, label: count ? `${label} (${formatNumber(count)})` : label };
  });
  return select(options, { "aria-label": "Status", ...bindToUrl("status", "pending") });
}

export function filtersLabel() {
  const count = activeFilters().length;
  return count ? `Filters (${count})` : "Filters";
}

export function filtersForm() {
  const clear = () => navigate(urlWithQuery(Object.fromEntries(FILTERS.map(([parameter]) => [parameter, ""]))));
  return h(
    "form.filters",
    { "aria-label": "Filters", onsubmit: (event) => event.preventDefault() },
    FILTERS.map(([parameter, label, control]) => field(label, control(parameter))),
    h("button", { type: "button", onclick: clear }, "Clear filters"),
  );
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
