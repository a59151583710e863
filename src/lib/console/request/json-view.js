// Renders a call's arguments for review. The whole value is always visible: nothing is collapsed,
// truncated or put in its own scrolling box. Strings are styled so that they cannot be taken for numbers.

import { plural } from "../text/format.js";
import { canonicalJson, isObject, sortedEntries } from "../text/json.js";
import { escapeJson, markSuspicious } from "../text/untrusted.js";
import { h } from "../ui/dom.js";

/** @import { JsonObject, JsonValue } from "../text/json.js" */

/** Deeper values are shown as raw JSON, because a phone has no width left for more indentation. */
const MAX_DEPTH = 5;
/** Rendering roughly this many members and marks as separate elements would freeze the page. */
const MAX_ELEMENTS = 5000;
/** An array stays on one line if its JSON is shorter than this. */
const INLINE_ARRAY_LENGTH = 60;

/** The arguments in which common hosts and tools pass a shell command. */
const COMMAND_KEYS = ["argv", "command", "cmd"];

/** @param {JsonValue} value */
export function jsonView(value) {
  // Each member follows a comma or an opening bracket, and each escaped character has a backslash.
  const estimatedElements = escapeJson(canonicalJson(value)).split(/[,[{\\]/, MAX_ELEMENTS).length;
  if (estimatedElements < MAX_ELEMENTS) return valueView(value, 0);

  return h("div.text", h("small", "Too large to lay out. This is all of it, as JSON."), rawJsonView(value));
}

/**
 * Shows canonical JSON in one text node, which is cheap for a value of any size.
 * @param {JsonValue} value
 */
export const rawJsonView = (value) => h("pre.block", escapeJson(canonicalJson(value)));

/**
 * @param {JsonValue} value
 * @param {number} depth
 * @returns {HTMLElement}
 */
function valueView(value, depth) {
  if (typeof value === "string") return stringView(value);
  if (typeof value !== "object" || value === null || Object.keys(value).length === 0) {
    return h("code.literal", canonicalJson(value));
  }
  if (depth >= MAX_DEPTH) return rawJsonView(value);
  return isObject(value) ? objectView(value, depth) : arrayView(value, depth);
}

/** @param {string} text */
function stringView(text) {
  if (!text.includes("\n")) return h("code.string", markSuspicious(text));
  return h("div.text", lineCountLabel(text), h("pre.block", markSuspicious(text, { multiline: true })));
}

/**
 * @param {JsonValue[]} items
 * @param {number} depth
 */
function arrayView(items, depth) {
  if (fitsOnOneLine(items)) {
    const content = items.map((item, index) => [index > 0 && ", ", valueView(item, depth)]);
    return h("span.items", "[", content, "]");
  }

  const rows = items.map((item, index) => h("div", h("dt.index", `[${index}]`), h("dd", valueView(item, depth + 1))));
  return h("dl.tree", rows);
}

/**
 * An array with an escape is never shown inline, because a quote in a string could pass for the end of an item.
 * @param {JsonValue[]} items
 */
function fitsOnOneLine(items) {
  if (items.length >= INLINE_ARRAY_LENGTH || items.some((item) => typeof item === "object")) return false;

  const json = canonicalJson(items);
  return json.length < INLINE_ARRAY_LENGTH && !json.includes("\\");
}

/**
 * Top-level arguments that hold a command come first.
 * @param {JsonObject} object
 * @param {number} depth
 */
function objectView(object, depth) {
  const commandRows = [];
  const otherRows = [];
  for (const [key, member] of sortedEntries(object)) {
    const isPlainKey = /^[\w.$@-]+$/.test(key);
    const keyView = h("dt", isPlainKey ? h("code", key) : h("code.string", markSuspicious(key)));
    const command = depth === 0 && COMMAND_KEYS.includes(key) ? toCommandLine(member) : null;
    if (command === null) {
      otherRows.push(h("div", keyView, h("dd", valueView(member, depth + 1))));
    } else {
      commandRows.push(h("div", keyView, h("dd", commandView(command))));
    }
  }
  return h("dl.tree", commandRows, otherRows);
}

/**
 * Returns `null` unless `value` is a string or a non-empty array of strings.
 * @param {JsonValue} value
 */
function toCommandLine(value) {
  if (typeof value === "string") return value;

  const isArgv = Array.isArray(value) && value.length > 0 && value.every((word) => typeof word === "string");
  return isArgv ? value.map(shellQuote).join(" ") : null;
}

/**
 * Quotes a word as a shell would need it, so that one argument `'a b'` looks different from two.
 * @param {string} word
 */
function shellQuote(word) {
  return /^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`;
}

/** @param {string} command */
function commandView(command) {
  const pieces = markSuspicious(command, { multiline: true });
  const content = command.length < MAX_ELEMENTS ? pieces.map(preventWrapAfterDashes) : pieces;
  return h("div.text", lineCountLabel(command), h("pre.command", content));
}

/**
 * A line that wrapped after the dashes of `--force` would read as `-- force`.
 * @param {Node | string} piece
 */
function preventWrapAfterDashes(piece) {
  if (typeof piece !== "string") return piece;

  // `split` puts the captured dashes and first letter at the odd indexes.
  return piece.split(/(--?\w)/).map((part, index) => (index % 2 === 1 ? h("span.flag", part) : part));
}

/** @param {string} text */
function lineCountLabel(text) {
  const count = text.replace(/\n$/, "").split("\n").length;
  return count > 1 && h("small.lines", plural(count, "line"));
}
