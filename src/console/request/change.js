// A change to the gate itself, shown as a difference.

import { diff } from "../text/diff.js";
import { canonical, isObject, members } from "../text/json.js";
import { visible } from "../text/visible.js";
import { plural } from "../text/words.js";
import { h } from "../ui/dom.js";

/** @import { Json } from "../node/wire.js" */
/** @import { Line } from "../text/diff.js" */

/** Unchanged lines that are shown on each side of a change. The rest are a click away. */
const CONTEXT = 4;

/** @param {Json} value @returns {string[]} */
function linesOf(value) {
  if (value === null) return [];
  if (typeof value === "string") return value.replace(/\n$/, "").split("\n");
  return isObject(value) ? members(value).map(([key, member]) => `${key}: ${canonical(member)}`) : [canonical(value)];
}

/** @param {Line} line */
const draw = ({ kind, text }) => h(/** @type {const} */ ({ same: "div", removed: "del", added: "ins" })[kind], visible(text, { lines: true }));

/** @param {Json} before @param {Json} after */
export function difference(before, after) {
  const lines = diff(linesOf(before), linesOf(after));
  const parts = [];
  for (let from = 0, to = 0; from < lines.length; from = to) {
    const same = lines[from].kind === "same";
    while (to < lines.length && (lines[to].kind === "same") === same) to++;
    const run = lines.slice(from, to).map(draw);
    const [head, tail] = [from === 0 ? 0 : CONTEXT, run.length - (to === lines.length ? 0 : CONTEXT)];
    if (!same || tail - head < CONTEXT) parts.push(run);
    else parts.push(run.slice(0, head), h("details", h("summary", plural(tail - head, "unchanged line")), run.slice(head, tail)), run.slice(tail));
  }
  const count = (/** @type {Line["kind"]} */ kind) => lines.filter((line) => line.kind === kind).length;
  return h("div.text", h("small", `${plural(count("added"), "line")} added, ${count("removed")} removed`), h("div.diff", parts));
}
