// The bar charts of the Audit page. Each chart also gives its numbers as text, for screen readers.

import { formatNumber, humanize } from "../text/format.js";
import { table } from "../ui/components.js";
import { h } from "../ui/dom.js";

/** @import { Point, Summary, Voter } from "../api.js" */

/** The final statuses. Each request reaches exactly one of them, and is counted at that time. */
const OUTCOMES = /** @type {const} */ (["consumed", "denied", "expired", "cancelled"]);
const HOUR_MS = 3_600_000;
/** A longer period is charted by the day. */
const MAX_HOURLY_PERIOD_MS = 48 * HOUR_MS;

const STEP_FORMATS = {
  hour: new Intl.DateTimeFormat(undefined, { weekday: "short", hour: "numeric", minute: "2-digit" }),
  day: new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric" }),
};

/** @typedef {Pick<Point, (typeof OUTCOMES)[number]>} Outcomes */

/** @param {string} outcome */
const outcomeLabel = (outcome) => (outcome === "consumed" ? "Released" : humanize(outcome));

/** @param {Outcomes} outcomes */
export const totalOutcomes = (outcomes) => OUTCOMES.reduce((sum, outcome) => sum + outcomes[outcome], 0);

/**
 * A stacked column for each hour or local day of the period.
 * @param {Summary} summary Its series must be by the hour.
 */
export function outcomesChart(summary) {
  const periodMs = Date.parse(summary.until) - Date.parse(summary.since ?? summary.until);
  const step = periodMs > MAX_HOURLY_PERIOD_MS ? "day" : "hour";
  const steps = groupByStep(summary, step);
  const maxTotal = Math.max(...[...steps.values()].map(totalOutcomes));
  if (maxTotal === 0) return h("p.muted", "No request closed in this period.");

  const timeFormat = STEP_FORMATS[step];
  const times = [...steps.keys()];
  const columns = [...steps].map(([time, outcomes]) => column(timeFormat.format(time), outcomes, maxTotal));
  const axisTimes = [times[0], times[Math.floor(times.length / 2)], times[times.length - 1]];

  const tableRows = [...steps]
    .filter(([, outcomes]) => totalOutcomes(outcomes) > 0)
    .map(([time, outcomes]) => ({
      key: time,
      cells: [timeFormat.format(time), ...OUTCOMES.map((outcome) => formatNumber(outcomes[outcome]))],
    }));
  return [
    h(
      "div.legend",
      OUTCOMES.map((outcome) => h("span", h("i", { "data-outcome": outcome }), outcomeLabel(outcome))),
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
    h("details", h("summary", "Figures"), table([humanize(step), ...OUTCOMES.map(outcomeLabel)], tableRows)),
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
 * The outcomes by the start of each step of the period, including the empty steps that the series leaves out.
 * @param {Summary} summary
 * @param {"hour" | "day"} step
 */
function groupByStep({ since, until, series }, step) {
  const pointsByHour = new Map(series.map((point) => [Date.parse(point.at), point]));
  /** @type {Map<number, Outcomes>} */
  const steps = new Map();
  const firstHour = Math.floor(Date.parse(since ?? until) / HOUR_MS) * HOUR_MS;
  for (let hour = firstHour; hour <= Date.parse(until); hour += HOUR_MS) {
    const start = step === "day" ? new Date(hour).setHours(0, 0, 0, 0) : hour;
    const outcomes = steps.get(start) ?? { consumed: 0, denied: 0, expired: 0, cancelled: 0 };
    for (const outcome of OUTCOMES) outcomes[outcome] += pointsByHour.get(hour)?.[outcome] ?? 0;
    steps.set(start, outcomes);
  }
  return steps;
}

/**
 * @param {string} label
 * @param {Outcomes} outcomes
 * @param {number} maxTotal The total that fills the chart's height.
 */
function column(label, outcomes, maxTotal) {
  const counts = OUTCOMES.map((outcome) => `${outcomeLabel(outcome)} ${outcomes[outcome]}`).join(", ");
  const bars = OUTCOMES.map((outcome) => bar(outcome, "height", outcomes[outcome] / maxTotal));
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

  return h("i", { "data-outcome": outcome }).afterRender((element) => {
    element.style[dimension] = `${100 * fraction}%`;
  });
}
