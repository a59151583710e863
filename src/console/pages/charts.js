// The audit page's charts. Each also gives its figures as text.

import { figure, phrase } from "../text/words.js";
import { h } from "../ui/dom.js";
import { table } from "../ui/parts.js";

/** @import { Point, Summary } from "../node/wire.js" */

const OUTCOMES = /** @type {const} */ (["approved", "denied", "expired", "cancelled"]);
const STEPS = { hour: 3_600_000, day: 86_400_000 };

/** @param {string} outcome @param {"height" | "width"} side @param {number} share */
function bar(outcome, side, share) {
  const element = h("i", { "data-outcome": outcome });
  element.style[side] = `${100 * share}%`;
  return element;
}

/** @param {Summary} summary */
export function outcomesChart({ since, until, step, series }) {
  const [width, known] = [STEPS[step], new Map(series.map((point) => [Date.parse(point.at), point]))];
  // The node's days are those of UTC.
  const label = new Intl.DateTimeFormat(undefined, step === "day" ? { month: "short", day: "numeric", timeZone: "UTC" } : { weekday: "short", hour: "numeric", minute: "2-digit" });
  const first = Math.floor(Date.parse(since) / width) * width;
  const times = Array.from({ length: Math.floor((Date.parse(until) - first) / width) + 1 }, (_, at) => first + at * width);
  const total = (/** @type {Point} */ point) => OUTCOMES.reduce((sum, outcome) => sum + point[outcome], 0);
  const most = Math.max(0, ...series.map(total));
  if (most === 0) return h("p.quiet", "Nothing was decided in this period.");
  function column(/** @type {number} */ time) {
    const point = known.get(time);
    const title = `${label.format(time)}: ${OUTCOMES.map((outcome) => `${point?.[outcome] ?? 0} ${outcome}`).join(", ")}`;
    return h("div", { title }, point && OUTCOMES.map((outcome) => point[outcome] > 0 && bar(outcome, "height", point[outcome] / most)));
  }
  return [
    h("div.legend", OUTCOMES.map((outcome) => h("span", h("i", { "data-outcome": outcome }), phrase(outcome)))),
    h("div.chart", { role: "img", "aria-label": `Outcomes by the ${step}. The figures follow.` },
      h("small", figure(most)),
      h("div.plot", times.map(column)),
      h("div.axis", [0, times.length >> 1, times.length - 1].map((at) => h("small", label.format(times[at])))),
    ),
    h("details",
      h("summary", "Figures"),
      table([phrase(step), ...OUTCOMES.map(phrase)], series.map((point) => [label.format(new Date(point.at)), ...OUTCOMES.map((outcome) => figure(point[outcome]))])),
    ),
  ];
}

/** @param {Summary["voters"]} voters */
export function votersChart(voters) {
  const most = Math.max(...voters.map(({ approvals, denials }) => approvals + denials));
  return h("ul.voters", voters.map(({ name, approvals, denials }) =>
    h("li",
      h("div.line", h("strong.clip", name), h("small", `${figure(approvals)} approved, ${figure(denials)} denied`)),
      h("div.track", approvals > 0 && bar("approved", "width", approvals / most), denials > 0 && bar("denied", "width", denials / most)),
    ),
  ));
}
