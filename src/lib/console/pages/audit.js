// The Audit page: statistics for a chosen period, and the entries of the audit log.

import { nodeTime } from "../client/clock.js";
import { Resource } from "../client/resource.js";
import { describeAuditEntry } from "../text/audit-entry.js";
import { formatNumber, joinList, shorten } from "../text/format.js";
import { absoluteTime, formatDuration } from "../text/time.js";
import { code, prose } from "../text/untrusted.js";
import { card, grantLink, pageHeader, requestLink, table } from "../ui/components.js";
import { h } from "../ui/dom.js";
import { bindToUrl, select } from "../ui/form.js";
import { resourceView } from "../ui/resource-view.js";
import { currentQuery, navigate, urlWithQuery } from "../ui/router.js";
import { outcomesChart, totalOutcomes, votersChart } from "./audit-charts.js";

/** @import { Summary } from "../api.js" */
/** @import { Session } from "../client/session.js" */
/** @import { ViewContext } from "../layout.js" */
/** @import { AuditEntry } from "../text/audit-entry.js" */

const LOG_PAGE_SIZE = 20;
const MAX_ACTION_LENGTH = 40;
const DAY_MS = 86_400_000;
/** Each value is a number of days. */
const PERIODS = [
  { value: "1", label: "Last 24 hours" },
  { value: "7", label: "Last 7 days" },
  { value: "30", label: "Last 30 days" },
  { value: "90", label: "Last 90 days" },
];

const DEFAULT_PERIOD = "7";

/** @param {ViewContext} context */
export function auditPage({ session, signal }) {
  const days = () => Number(currentQuery().get("days") ?? DEFAULT_PERIOD);
  // The node's days are in UTC, so the chart makes local days from its hours.
  const loadSummary = () => session.get(`/audit/summary?since=${Math.round(nodeTime()) - days() * DAY_MS}&step=hour`);
  /** @type {Resource<Summary>} */
  const summary = new Resource(signal, loadSummary, { key: days });

  // A page of the log is identified by the index at which it ends, which new entries do not change.
  const before = () => Number(currentQuery().get("before")) || Infinity;
  const log = new Resource(signal, () => loadLogPage(session, before()), { key: before });

  return () => [
    pageHeader(
      "Audit",
      `How the gate is used, from its signed log. Times are in ${Intl.DateTimeFormat().resolvedOptions().timeZone}.`,
      select(PERIODS, { "aria-label": "Period", ...bindToUrl("days", DEFAULT_PERIOD) }),
    ),
    resourceView(summary, statisticsView),
    card("Log", resourceView(log, logView)),
  ];
}

/** @param {Summary} summary */
function statisticsView(summary) {
  const { time_to_decide: time, voters, without_outcome, series } = summary;
  const closed = series.reduce((sum, point) => sum + totalOutcomes(point), 0);
  return [
    h(
      "dl.tiles",
      tile("Requests", formatNumber(summary.requests), `${formatNumber(summary.releases)} released`),
      time
        ? tile("Time to decide", formatDuration(time.median_ms), `median; 90% within ${formatDuration(time.p90_ms)}`)
        : tile("Time to decide", "–", "no one has decided any"),
      tile("Expired", formatNumber(summary.events.APPROVAL_EXPIRED ?? 0), `of ${formatNumber(closed)} that closed`),
      tile("Replays", formatNumber(summary.events.APPROVAL_REPLAY_ATTEMPTED ?? 0), "tried and refused"),
      tile("No outcome", formatNumber(summary.releases_without_outcome), "released, never reported"),
    ),
    h(
      "div.split",
      card("Outcomes", outcomesChart(summary)),
      card(
        "Votes by person",
        voters.length > 0 ? votersChart(voters) : h("p.muted", "No one has voted in this period."),
      ),
    ),
    without_outcome.length > 0 &&
      card("The latest releases with no outcome", h("p", joinList(without_outcome.map(requestLink)))),
  ];
}

/**
 * @param {string} label
 * @param {string} value
 * @param {string} caption
 */
function tile(label, value, caption) {
  return h("div.card", h("dt", label), h("dd", h("strong", value), h("small", caption)));
}

/**
 * @param {Session} session
 * @param {number} before The index of the first entry that is too new for the page.
 */
async function loadLogPage(session, before) {
  const { size, root } = await fetchCheckpoint(session);
  const end = Math.min(size, Math.max(1, Math.floor(before)));
  const start = Math.max(0, end - LOG_PAGE_SIZE);

  // The node ends a response early if its entries are large.
  /** @type {AuditEntry[]} */
  const entries = [];
  while (start + entries.length < end) {
    const from = start + entries.length;
    /** @type {{entries: AuditEntry[]}} */
    const page = await session.get(`/audit?from=${from}&limit=${end - from}`);
    entries.push(...page.entries);
  }
  return { size, root, start, end, rows: entries.reverse().map(logRow) };
}

/** @param {Awaited<ReturnType<typeof loadLogPage>>} page */
function logView({ size, root, start, end, rows }) {
  /** @param {number} index */
  const showBefore = (index) => () => navigate(urlWithQuery({ before: index < size ? String(index) : "" }));
  return [
    table(["Index", "Time", "Event", "About"], rows),
    h(
      "div.buttons",
      h("button.small", { disabled: end === size, onclick: showBefore(end + LOG_PAGE_SIZE) }, "Newer"),
      h("button.small", { disabled: start === 0, onclick: showBefore(start) }, "Older"),
    ),
    h(
      "small",
      [`${formatNumber(size)} entries, under the root `, code(root), ". "],
      [code("countersign audit verify"), " checks an export of them offline."],
    ),
  ];
}

/**
 * The first three lines of a checkpoint are the log's name, its size and its Merkle root.
 * @param {Session} session
 */
async function fetchCheckpoint(session) {
  const response = await session.send("/audit/checkpoint");
  const lines = (await response.text()).split("\n");
  return { size: Number(lines[1]), root: lines[2] };
}

/** @param {AuditEntry} entry */
function logRow(entry) {
  /** @type {import("../ui/dom.js").Child[]} */
  const subjects = [];
  if (entry.request_id) subjects.push(requestLink(entry.request_id));
  if (entry.action) subjects.push(code(shorten(entry.action, MAX_ACTION_LENGTH)));
  if (entry.grant) subjects.push(grantLink(entry.grant, "the grant"));
  if (entry.proposal) subjects.push(["proposal ", requestLink(entry.proposal)]);
  const cells = [
    String(entry.index),
    absoluteTime(entry.at),
    prose(describeAuditEntry(entry)),
    joinList(subjects, " "),
  ];
  return { key: entry.index, cells };
}
