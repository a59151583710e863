// The audit log: how the gate is being used, and its latest entries.

import { now } from "../node/clock.js";
import { describe } from "../request/history.js";
import { duration, moment } from "../text/time.js";
import { code, prose } from "../text/visible.js";
import { figure, listed, short } from "../text/words.js";
import { h } from "../ui/dom.js";
import { card, loaded, select, table } from "../ui/parts.js";
import { reviewLink } from "../ui/router.js";
import { outcomesChart, votersChart } from "./charts.js";

/** @import { Session } from "../node/session.js" */
/** @import { Entry, Summary } from "../node/wire.js" */
/** @import { Context } from "../shell.js" */

const PAGE = 20;

/** @param {string} id */
const link = (id) => h("a", { href: reviewLink(id) }, code(short(id)));

/** @param {string} name @param {string} value @param {string} note */
const tile = (name, value, note) => h("div.card", h("dt", name), h("dd", h("strong", value), h("small", note)));

/** @param {Summary} summary */
function hygiene(summary) {
  const { requests, time_to_decide: time, expiry_rate, events, voters, releases, releases_without_outcome, without_outcome } = summary;
  return [
    h("dl.tiles",
      tile("Requests", figure(requests), `${figure(releases)} released`),
      tile("Time to decide", time ? duration(time.median_ms) : "–", time ? `median; 90% within ${duration(time.p90_ms)}` : "no one has decided any"),
      tile("Expired", `${(100 * expiry_rate).toFixed(1)}%`, "of the requests"),
      tile("Replays", figure(events.APPROVAL_REPLAY_ATTEMPTED ?? 0), "tried and refused"),
      tile("No outcome", figure(releases_without_outcome), "released, never reported"),
    ),
    h("div.split",
      card("Outcomes", outcomesChart(summary)),
      card("Votes by person", voters.length > 0 ? votersChart(voters) : h("p.quiet", "No one has voted in this period.")),
    ),
    without_outcome.length > 0 && card("The latest releases with no outcome", h("p", listed(without_outcome.map(link)))),
  ];
}

/** @param {Session} session */
function log(session) {
  let skipped = 0;
  const turn = (/** @type {string} */ label, /** @type {number} */ by, /** @type {boolean} */ possible) =>
    h("button.small", {
      disabled: !possible,
      onclick() {
        skipped += by;
        void view.reload();
      },
    }, label);
  const view = loaded(async () => {
    const [, size, root] = (await (await session.send("/audit/checkpoint")).text()).split("\n");
    const end = Number(size) - skipped;
    const from = Math.max(0, end - PAGE);
    const { entries } = /** @type {{entries: Entry[]}} */ (await session.get(`/audit?from=${from}&limit=${end - from}`));
    const cells = (/** @type {Entry} */ entry) => [
      String(entry.index),
      moment(entry.at),
      prose(describe(entry)),
      listed([entry.request_id && link(entry.request_id), ...[entry.action, entry.principal].map((name) => name && code(name))].filter(Boolean), " "),
    ];
    return [
      table(["Index", "Time", "Event", "About"], entries.reverse().map(cells)),
      h("div.buttons", turn("Newer", -PAGE, skipped > 0), turn("Older", PAGE, from > 0)),
      h("small", `${figure(Number(size))} entries, under the root `, code(root), ". ", code("countersign audit verify"), " checks an export of them offline."),
    ];
  });
  return view.element;
}

/** @param {Context} context */
export function audit({ session }) {
  const period = select([["1", "Last 24 hours"], ["7", "Last 7 days"], ["30", "Last 30 days"], ["90", "Last 90 days"]], "7");
  const charts = loaded(async () => {
    const query = `since=${Math.round(now()) - Number(period.value) * 86_400_000}&step=${period.value === "1" ? "hour" : "day"}`;
    return hygiene(/** @type {Summary} */ (await session.get(`/audit/summary?${query}`)));
  });
  period.ariaLabel = "Period";
  period.onchange = charts.reload;
  return [h("header", h("h1", "Audit"), h("p", "How the gate is used, from its signed log."), period), charts.element, card("Log", log(session))];
}
