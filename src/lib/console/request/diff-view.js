// Shows an edit, a patch or an administrative change as a difference: removed lines before added ones, with the
// changed words marked. Every line of both sides is there.

import { diff } from "../text/diff.js";
import { plural } from "../text/format.js";
import { canonicalJson, isObject, sortedEntries } from "../text/json.js";
import { escapeText, literalText } from "../text/untrusted.js";
import { h } from "../ui/dom.js";

/** @import { DiffItem } from "../text/diff.js" */
/** @import { JsonValue } from "../text/json.js" */
/** @import { Child } from "../ui/dom.js" */

/** The number of unchanged lines that stay visible on each side of a change. */
const CONTEXT_LINES = 4;
/** A longer diff gets one element for each run of lines, and no marked words, so that it cannot freeze the page. */
const MAX_DETAILED_LINES = 3000;
const MAX_DETAILED_LENGTH = 200_000;
const LINE_TAGS = /** @type {const} */ ({ same: "div", removed: "del", added: "ins" });
const WORD = /[\p{L}\p{M}\p{N}_]+|\p{RGI_Emoji}|[^]/gv;

/**
 * @param {JsonValue} before
 * @param {JsonValue} after
 */
export function diffView(before, after) {
  const sides = [toLines(before), toLines(after)];
  // The line break at the end is worth a line only if it changes.
  if (sides.every((lines) => !lines.at(-1))) sides.forEach((lines) => lines.pop());
  return linesView(diff(sides[0], sides[1]), { canCollapse: true });
}

/**
 * Shows a patch in the format of Codex's `apply_patch`. Its headers name the files, so no line is collapsed.
 * @param {string} patch
 */
export function patchView(patch) {
  /** @type {(line: string) => DiffItem} */
  const toItem = (line) => {
    if (line.startsWith("+")) return { kind: "added", text: line.slice(1) };
    if (line.startsWith("-")) return { kind: "removed", text: line.slice(1) };
    return { kind: "same", text: line };
  };
  return linesView(patch.replace(/\n$/, "").split("\n").map(toItem), { canCollapse: false });
}

/**
 * Text is compared by lines, and an object by members.
 * @param {JsonValue} value
 * @returns {string[]}
 */
function toLines(value) {
  if (value === null || value === "") return [];
  if (typeof value === "string") return value.split("\n");
  if (isObject(value)) return sortedEntries(value).map(([key, member]) => `${key}: ${canonicalJson(member)}`);
  return [canonicalJson(value)];
}

/**
 * @param {DiffItem[]} lines
 * @param {{canCollapse: boolean}} options
 */
function linesView(lines, { canCollapse }) {
  const added = lines.filter((line) => line.kind === "added").length;
  const removed = lines.filter((line) => line.kind === "removed").length;
  const length = lines.reduce((sum, line) => sum + line.text.length, 0);
  const isDetailed = lines.length <= MAX_DETAILED_LINES && length <= MAX_DETAILED_LENGTH;

  const runs = splitIntoRuns(lines);
  const content = runs.map(({ kind, texts }, index) => {
    if (!isDetailed) return h(LINE_TAGS[kind], escapeText(texts.join("\n"), true));
    if (kind !== "same") {
      const counterpart = runs[kind === "removed" ? index + 1 : index - 1];
      const isReplaced = counterpart?.kind === (kind === "removed" ? "added" : "removed");
      return texts.map((text, line) => changedLine(kind, text, isReplaced ? counterpart.texts[line] : undefined));
    }

    const elements = texts.map((text) => h("div", lineText(text)));
    const start = index === 0 ? 0 : CONTEXT_LINES;
    const end = elements.length - (index === runs.length - 1 ? 0 : CONTEXT_LINES);
    return canCollapse ? collapse(elements, start, end) : elements;
  });
  return h("div.text", h("small", `${plural(added, "line")} added, ${removed} removed`), h("div.diff", content));
}

/**
 * Joins neighbouring items of the same kind.
 * @param {DiffItem[]} items
 */
function splitIntoRuns(items) {
  /** @type {{kind: DiffItem["kind"], texts: string[]}[]} */
  const runs = [];
  for (const { kind, text } of items) {
    const run = runs.at(-1);
    if (run?.kind === kind) run.texts.push(text);
    else runs.push({ kind, texts: [text] });
  }
  return runs;
}

/**
 * Puts the lines from `start` to `end` behind a disclosure, unless they are too few to be worth it.
 * @param {Child[]} lines
 * @param {number} start
 * @param {number} end
 */
function collapse(lines, start, end) {
  if (end - start < CONTEXT_LINES) return lines;

  const collapsed = h("details", h("summary", plural(end - start, "unchanged line")), lines.slice(start, end));
  return [...lines.slice(0, start), collapsed, ...lines.slice(end)];
}

/**
 * A line that ends in CRLF keeps a mark for its carriage return, because a change of line endings is a change.
 * @param {string} text
 */
function lineText(text) {
  const hasCarriageReturn = text.endsWith("\r");
  const content = literalText(hasCarriageReturn ? text.slice(0, -1) : text, { multiline: true });
  return [content, hasCarriageReturn && h("span.line-end.crlf")];
}

/**
 * @param {"removed" | "added"} kind
 * @param {string} text
 * @param {string | undefined} counterpart The line that replaces this one, or that this one replaces.
 */
function changedLine(kind, text, counterpart) {
  const words = text.match(WORD) ?? [];
  const otherWords = counterpart?.match(WORD) ?? [];
  const compared = kind === "removed" ? diff(words, otherWords) : diff(otherWords, words);
  const runs = splitIntoRuns(compared.filter((word) => word.kind === "same" || word.kind === kind));

  // Marks help only if much of the line stays.
  const sharedLength = runs
    .flatMap((run) => (run.kind === "same" ? run.texts : []))
    .join("")
    .trim().length;
  if (3 * sharedLength < text.trim().length) return h(LINE_TAGS[kind], lineText(text));

  const pieces = runs.map((run, index) => {
    const piece = run.texts.join("");
    const content = index === runs.length - 1 ? lineText(piece) : literalText(piece, { multiline: true });
    return run.kind === "same" ? content : h("mark.changed", content);
  });
  return h(LINE_TAGS[kind], pieces);
}
