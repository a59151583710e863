// A JSON value laid out for reading. Nothing is folded, scrolled away or cut, and a string never
// looks like a number.

import { canonical, isObject, members } from "../text/json.js";
import { escaped, visible } from "../text/visible.js";
import { plural } from "../text/words.js";
import { h } from "../ui/dom.js";

/** @import { Json } from "../node/wire.js" */

/** Deeper than this, a phone has no width left to indent by. */
const DEPTH_LIMIT = 5;
/** Past about this many members and marks, a layout would stall the page. */
const PIECE_LIMIT = 5000;
/** The most characters of an array that stays on one line. */
const LINE_LIMIT = 60;

/** Arguments that hold a command, in the hosts and tools that are in common use. */
const COMMANDS = ["argv", "command", "cmd"];

/**
 * As canonical JSON, which shows any value at little cost.
 * @param {Json} value
 */
export const exact = (value) => h("pre.block", escaped(canonical(value)));

/** @param {string} text */
function lineCount(text) {
  const lines = text.replace(/\n$/, "").split("\n").length;
  return lines > 1 && h("small.lines", plural(lines, "line"));
}

/**
 * A word as a shell would need it, so that `a b` and `'a b'` differ.
 * @param {string} word
 */
const quoted = (word) => (/^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);

/**
 * A line that wrapped after the dashes of `--force` would read as `-- force`.
 * @param {Node | string} piece
 */
const keepFlagsWhole = (piece) =>
  typeof piece === "string" ? piece.split(/(--?\w)/).map((part, at) => (at % 2 ? h("span.flag", part) : part)) : piece;

/** @param {string} key @param {Json} value */
function command(key, value) {
  if (!COMMANDS.includes(key)) return null;
  const isWords = Array.isArray(value) && value.length > 0 && value.every((word) => typeof word === "string");
  const text = isWords ? value.map(quoted).join(" ") : value;
  if (typeof text !== "string") return null;
  const pieces = visible(text, { lines: true });
  return [lineCount(text), h("pre.command", text.length < PIECE_LIMIT ? pieces.map(keepFlagsWhole) : pieces)];
}

/** @param {Json} value @param {number} depth @returns {HTMLElement} */
function layOut(value, depth) {
  if (typeof value === "string") {
    if (!value.includes("\n")) return h("code.string", visible(value));
    return h("div.text", lineCount(value), h("pre.block", visible(value, { lines: true })));
  }
  if (typeof value !== "object" || value === null || Object.keys(value).length === 0) return h("code.literal", canonical(value));
  if (depth >= DEPTH_LIMIT) return exact(value);
  if (!isObject(value)) {
    const fits = value.length < LINE_LIMIT && value.every((item) => typeof item !== "object") && canonical(value).length < LINE_LIMIT;
    if (fits && !canonical(value).includes('\\')) return h("span.items", "[", value.map((item, at) => [at > 0 && ", ", layOut(item, depth)]), "]");
    return h("dl.tree", value.map((item, at) => h("div", h("dt.index", `[${at}]`), h("dd", layOut(item, depth + 1)))));
  }
  const rows = members(value).map(([key, member]) => {
    const terminal = depth === 0 && command(key, member);
    const name = /^[\w.$@-]+$/.test(key) ? h("code", key) : h("code.string", visible(key));
    return { terminal, row: h("div", h("dt", name), h("dd", terminal ? h("div.text", terminal) : layOut(member, depth + 1))) };
  });
  return h("dl.tree", rows.sort((a, b) => Number(!a.terminal) - Number(!b.terminal)).map(({ row }) => row));
}

/** @param {Json} value */
export function valueView(value) {
  if (escaped(canonical(value)).split(/[,[{\\]/, PIECE_LIMIT).length < PIECE_LIMIT) return layOut(value, 0);
  return h("div.text", h("small", "Too large to lay out. This is all of it, as JSON."), exact(value));
}
