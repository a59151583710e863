// Renders a call's arguments for review. The whole value is always there, and nothing is truncated or put in its
// own scrolling box. What the call acts on comes first, and long values last. Strings are styled so that they
// cannot be taken for numbers.

import { plural, shellQuote } from "../text/format.js";
import { canonicalJson, isObject, sortedEntries } from "../text/json.js";
import { MAX_MARKS, escapeJson, literalText } from "../text/untrusted.js";
import { h } from "../ui/dom.js";
import { diffView, patchView } from "./diff-view.js";

/** @import { JsonObject, JsonValue } from "../text/json.js" */
/** @import { Child } from "../ui/dom.js" */

/** Deeper values are shown as raw JSON, because a phone has no width left for more indentation. */
const MAX_DEPTH = 5;
/** Rendering roughly this many members and marks as separate elements would freeze the page. */
const MAX_ELEMENTS = 10_000;
/** Arguments with no more members than this are always laid out, and only their large members become raw JSON. */
const MAX_SEPARATE_MEMBERS = 8;
/** An array stays on one line if its JSON is shorter than this. */
const INLINE_ARRAY_LENGTH = 60;
/** A member whose JSON is longer than this comes after the others. */
const SHORT_VALUE_LENGTH = 200;

/** The arguments in which common hosts and tools pass a shell command. */
const COMMAND_KEYS = ["argv", "command", "cmd"];
/** The arguments in which they name what they act on. */
const SUBJECT_KEYS = ["file_path", "notebook_path", "path", "url", ...COMMAND_KEYS];

/**
 * @param {JsonValue} value
 * @param {{isPatch?: boolean}} [options] With `isPatch`, the argument `command` is a patch.
 */
export function jsonView(value, { isPatch = false } = {}) {
  const isFewMembers = isObject(value) && Object.keys(value).length <= MAX_SEPARATE_MEMBERS;
  const isSmall = estimateElements(value) < MAX_ELEMENTS;
  if (isObject(value) && Object.keys(value).length > 0 && (isSmall || isFewMembers)) {
    return objectView(value, (key, member) => {
      if (isPatch && key === "command" && typeof member === "string") return patchView(member);
      const command = COMMAND_KEYS.includes(key) ? toCommandLine(member) : null;
      return command === null ? boundedView(member, 1) : commandView(command);
    });
  }
  return boundedView(value, 0);
}

/**
 * Shows canonical JSON in one text node, which is cheap for a value of any size.
 * @param {JsonValue} value
 */
export const rawJsonView = (value) => h("pre.block", escapeJson(canonicalJson(value)));

/**
 * @param {JsonValue} value
 * @returns {number}
 */
function estimateElements(value) {
  if (typeof value === "string") return value.split(/[^ -~]/, MAX_MARKS).length;
  if (typeof value !== "object" || value === null) return 1;
  return Object.entries(value).reduce(
    (sum, [key, member]) => sum + estimateElements(key) + estimateElements(member),
    1,
  );
}

/**
 * @param {JsonValue} value
 * @param {number} depth
 */
function boundedView(value, depth) {
  if (estimateElements(value) < MAX_ELEMENTS) return valueView(value, depth);
  return h("div.text", h("small", "Too large to lay out. This is all of it, as JSON."), rawJsonView(value));
}

/**
 * @param {JsonValue} value
 * @param {number} depth
 * @returns {Child}
 */
function valueView(value, depth) {
  if (typeof value === "string") return stringView(value);
  if (typeof value !== "object" || value === null || Object.keys(value).length === 0) {
    return h("code.literal", canonicalJson(value));
  }
  if (depth >= MAX_DEPTH) return rawJsonView(value);
  return isObject(value) ? objectView(value, (_, member) => valueView(member, depth + 1)) : arrayView(value, depth);
}

/** @param {string} text */
function stringView(text) {
  if (!text.includes("\n")) return h("code.string", literalText(text));
  return h("div.text", lineCountLabel(text), h("pre.block", literalText(text, { multiline: true })));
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
 * The members `old_string` and `new_string`, in which coding agents describe an edit, are shown as one difference.
 * @param {JsonObject} object
 * @param {(key: string, member: JsonValue) => Child} memberView
 */
function objectView(object, memberView) {
  const { old_string: before, new_string: after } = object;
  const isEdit = typeof before === "string" && typeof after === "string";
  const members = sortedEntries(object).filter(([key]) => !isEdit || (key !== "old_string" && key !== "new_string"));

  /** @param {[string, JsonValue]} entry */
  function rank([key, member]) {
    if (SUBJECT_KEYS.includes(key)) return 0;
    return canonicalJson(member).length <= SHORT_VALUE_LENGTH ? 1 : 2;
  }

  const ranked = members.map((entry) => ({ entry, rank: rank(entry) })).sort((a, b) => a.rank - b.rank);
  const rows = ranked.map(({ entry: [key, member] }) => {
    const isPlainKey = /^[\w.$@-]+$/.test(key);
    const keyView = h("dt", isPlainKey ? h("code", key) : h("code.string", literalText(key)));
    return h("div", keyView, h("dd", memberView(key, member)));
  });
  const edit = isEdit && h("div", h("dt", h("code", "old_string → new_string")), h("dd", diffView(before, after)));
  return h("dl.tree", rows, edit);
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

/** @param {string} command */
function commandView(command) {
  const content = literalText(command, { multiline: true, isCommand: true });
  return h("div.text", lineCountLabel(command), h("pre.command", content));
}

/** @param {string} text */
function lineCountLabel(text) {
  const count = text.replace(/\n$/, "").split("\n").length;
  return count > 1 && h("small.lines", plural(count, "line"));
}
