// The bar charts of the Audit page. Each chart also gives its numbers as text, for screen readers.

import { formatNumber, humanize } from "../text/format.js";
import { table } from "../ui/components.js";
import { h } from "../ui/dom.js";

/** @import { Point, Summary, Voter } from "../api.js" */

const OUTCOMES = /** @type {const} */ (["approved", "denied", "expired", "cancelled"]);
const STEP_MS = { hour: 3_600_000, day: 86_400_000 };

/** The labels of the time axis. The node groups days by UTC, so days are labelled in UTC too. */
const STEP_FORMATS = {
  hour: new Intl.DateTimeFormat(undefined, { weekday: "short", hour: "numeric", minute: "2-digit" }),
  day: new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric", timeZone: "UTC" }),
};

/**
 * A stacked column for each hour or day of the period.
 * @param {Summary} summary
 */
export function outcomesChart(summary) {
  const { step, series } = summary;
  const maxTotal = Math.max(0, ...series.map(totalOutcomes));
  if (maxTotal === 0) return h("p.muted", "Nothing was decided in this period.");

  const timeFormat = STEP_FORMATS[step];
  const times = stepStartTimes(summary);
  const pointsByTime = new Map(series.map((point) => [Date.parse(point.at), point]));
  const columns = times.map((time) => column(timeFormat.format(time), pointsByTime.get(time), maxTotal));
  const axisTimes = [times[0], times[Math.floor(times.length / 2)], times[times.length - 1]];

  const tableRows = series.map((point) => [
    timeFormat.format(new Date(point.at)),
    ...OUTCOMES.map((outcome) => formatNumber(point[outcome])),
  ]);
  return [
    h(
      "div.legend",
      OUTCOMES.map((outcome) => h("span", h("i", { "data-outcome": outcome }), humanize(outcome))),
    ),
    h(
      "div.chart",
      { role: "img", "aria-label": `Outcomes by the ${step}. The figures follow.` },
      h("small", formatNumber(maxTotal)),
      h("div.plot", columns),
      h(
        "div.axis",
        axisTimes.map((time) => h("small", timeFormat.format(time))),
      ),
    ),
    h("details", h("summary", "Figures"), table([humanize(step), ...OUTCOMES.map(humanize)], tableRows)),
  ];
}

/**
 * A horizontal bar of approvals and denials for each voter.
 * @param {Voter[]} voters
 */
export function votersChart(voters) {
  const maxVotes = Math.max(...voters.map((voter) => voter.approvals + voter.denials));
  const rows = voters.map(({ name, approvals, denials }) =>
    h(
      "li",
      h(
        "div.line",
        h("strong.truncate", name),
        h("small", `${formatNumber(approvals)} approved, ${formatNumber(denials)} denied`),
      ),
      h("div.track", bar("approved", "width", approvals / maxVotes), bar("denied", "width", denials / maxVotes)),
    ),
  );
  return h("ul.voters", rows);
}

/**
 * The start of every step in the period, including the empty steps that the series leaves out.
 * @param {Summary} summary
 */
function stepStartTimes({ since, until, step }) {
  const stepMs = STEP_MS[step];
  const first = Math.floor(Date.parse(since ?? until) / stepMs) * stepMs;
  const count = Math.floor((Date.parse(until) - first) / stepMs) + 1;
  return Array.from({ length: count }, (_, index) => first + index * stepMs);
}

/** @param {Point} point */
function totalOutcomes(point) {
  return OUTCOMES.reduce((sum, outcome) => sum + point[outcome], 0);
}

/**
 * @param {string} label
 * @param {Point | undefined} point
 * @param {number} maxTotal The total that fills the chart's height.
 */
function column(label, point, maxTotal) {
  const counts = OUTCOMES.map((outcome) => `${point?.[outcome] ?? 0} ${outcome}`).join(", ");
  const bars = point && OUTCOMES.map((outcome) => bar(outcome, "height", point[outcome] / maxTotal));
  return h("div", { title: `${label}: ${counts}` }, bars);
}

/**
 * Returns `null` for zero, because the style sheet gives every bar a minimum size.
 * @param {string} outcome
 * @param {"height" | "width"} dimension
 * @param {number} fraction
 */
function bar(outcome, dimension, fraction) {
  if (!fraction) return null;

  const element = h("i", { "data-outcome": outcome });
  element.style[dimension] = `${100 * fraction}%`;
  return element;
}
