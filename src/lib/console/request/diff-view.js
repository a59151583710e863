// Shows an administrative change, such as a new policy, as a line diff.

import { diffLines } from "../text/diff.js";
import { plural } from "../text/format.js";
import { canonicalJson, isObject, sortedEntries } from "../text/json.js";
import { markSuspicious } from "../text/untrusted.js";
import { h } from "../ui/dom.js";

/** @import { DiffLine } from "../text/diff.js" */
/** @import { JsonValue } from "../text/json.js" */

/** The number of unchanged lines that stay visible on each side of a change. */
const CONTEXT_LINES = 4;
const LINE_TAGS = /** @type {const} */ ({ same: "div", removed: "del", added: "ins" });

/**
 * @param {JsonValue} before
 * @param {JsonValue} after
 */
export function diffView(before, after) {
  const lines = diffLines(toLines(before), toLines(after));
  const added = lines.filter((line) => line.kind === "added").length;
  const removed = lines.filter((line) => line.kind === "removed").length;

  const runs = splitIntoRuns(lines);
  const content = runs.map((run, index) => {
    const elements = run.map(lineView);
    if (run[0].kind !== "same") return elements;

    const leadingContext = index === 0 ? 0 : CONTEXT_LINES;
    const trailingContext = index === runs.length - 1 ? 0 : CONTEXT_LINES;
    return collapse(elements, leadingContext, elements.length - trailingContext);
  });
  return h("div.text", h("small", `${plural(added, "line")} added, ${removed} removed`), h("div.diff", content));
}

/**
 * Text is compared by lines, and an object by members.
 * @param {JsonValue} value
 * @returns {string[]}
 */
function toLines(value) {
  if (value === null) return [];
  if (typeof value === "string") return value.replace(/\n$/, "").split("\n");
  if (isObject(value)) return sortedEntries(value).map(([key, member]) => `${key}: ${canonicalJson(member)}`);
  return [canonicalJson(value)];
}

/**
 * Splits a diff into alternating runs of unchanged and changed lines.
 * @param {DiffLine[]} lines
 */
function splitIntoRuns(lines) {
  /** @type {DiffLine[][]} */
  const runs = [];
  for (const line of lines) {
    const run = runs.at(-1);
    if (run && (run[0].kind === "same") === (line.kind === "same")) {
      run.push(line);
    } else {
      runs.push([line]);
    }
  }
  return runs;
}

/**
 * Puts the lines from `start` to `end` behind a disclosure, unless they are too few to be worth it.
 * @param {HTMLElement[]} lines
 * @param {number} start
 * @param {number} end
 */
function collapse(lines, start, end) {
  if (end - start < CONTEXT_LINES) return lines;

  const collapsed = h("details", h("summary", plural(end - start, "unchanged line")), lines.slice(start, end));
  return [...lines.slice(0, start), collapsed, ...lines.slice(end)];
}

/** @param {DiffLine} line */
function lineView({ kind, text }) {
  return h(LINE_TAGS[kind], markSuspicious(text, { multiline: true }));
}
