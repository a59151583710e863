// The Audit page: statistics for a chosen period, and the entries of the audit log.

import { nodeTime } from "../client/clock.js";
import { describeAuditEntry } from "../request/history.js";
import { formatNumber, joinList } from "../text/format.js";
import { absoluteTime, formatDuration } from "../text/time.js";
import { code, prose } from "../text/untrusted.js";
import { asyncView } from "../ui/async.js";
import { card, pageHeader, requestLink, select, table } from "../ui/components.js";
import { h } from "../ui/dom.js";
import { outcomesChart, votersChart } from "./audit-charts.js";

/** @import { Summary } from "../api.js" */
/** @import { Session } from "../client/session.js" */
/** @import { ViewContext } from "../layout.js" */
/** @import { AuditEntry } from "../request/history.js" */

const LOG_PAGE_SIZE = 20;
const DAY_MS = 86_400_000;
/** Each value is a number of days. */
const PERIODS = [
  { value: "1", label: "Last 24 hours" },
  { value: "7", label: "Last 7 days" },
  { value: "30", label: "Last 30 days" },
  { value: "90", label: "Last 90 days" },
];

/** @param {ViewContext} context */
export function auditPage({ session }) {
  const periodSelect = select(PERIODS, "7");
  const statistics = asyncView(async () => {
    const days = Number(periodSelect.value);
    const since = Math.round(nodeTime()) - days * DAY_MS;
    const step = days === 1 ? "hour" : "day";
    return statisticsView(await session.get(`/audit/summary?since=${since}&step=${step}`));
  });
  periodSelect.ariaLabel = "Period";
  periodSelect.onchange = statistics.reload;

  return [
    pageHeader("Audit", "How the gate is used, from its signed log.", periodSelect),
    statistics.element,
    card("Log", logView(session)),
  ];
}

/** @param {Summary} summary */
function statisticsView(summary) {
  const { time_to_decide: time, voters, without_outcome } = summary;
  return [
    h(
      "dl.tiles",
      tile("Requests", formatNumber(summary.requests), `${formatNumber(summary.releases)} released`),
      time
        ? tile("Time to decide", formatDuration(time.median_ms), `median; 90% within ${formatDuration(time.p90_ms)}`)
        : tile("Time to decide", "–", "no one has decided any"),
      tile("Expired", `${(100 * summary.expiry_rate).toFixed(1)}%`, "of the requests"),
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
 * One page of the log, newest first.
 * @param {Session} session
 */
function logView(session) {
  let offsetFromEnd = 0;
  const view = asyncView(load);

  /** @param {number} entries Positive to move to older entries. */
  function moveBy(entries) {
    offsetFromEnd += entries;
    void view.reload();
  }

  async function load() {
    const { size, root } = await fetchCheckpoint(session);
    const end = size - offsetFromEnd;
    const start = Math.max(0, end - LOG_PAGE_SIZE);
    /** @type {{entries: AuditEntry[]}} */
    const { entries } = await session.get(`/audit?from=${start}&limit=${end - start}`);

    return [
      table(["Index", "Time", "Event", "About"], entries.reverse().map(logRow)),
      h(
        "div.buttons",
        h("button.small", { disabled: offsetFromEnd <= 0, onclick: () => moveBy(-LOG_PAGE_SIZE) }, "Newer"),
        h("button.small", { disabled: start === 0, onclick: () => moveBy(LOG_PAGE_SIZE) }, "Older"),
      ),
      h(
        "small",
        `${formatNumber(size)} entries, under the root `,
        code(root),
        ". ",
        code("countersign audit verify"),
        " checks an export of them offline.",
      ),
    ];
  }

  return view.element;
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
  const subjects = [];
  if (entry.request_id) subjects.push(requestLink(entry.request_id));
  if (entry.action) subjects.push(code(entry.action));
  if (entry.principal) subjects.push(code(entry.principal));
  return [String(entry.index), absoluteTime(entry.at), prose(describeAuditEntry(entry)), joinList(subjects, " ")];
}
