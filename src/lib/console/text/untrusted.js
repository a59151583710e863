// Displays text that an agent or another person wrote.
//
// Such text could mislead an approver with characters that are invisible, that reorder a line, or that
// look like other letters. This module calls them suspicious, and shows each by its code point. Ordinary text
// must never be called suspicious, or people would learn to ignore the warning.

import { h } from "../ui/dom.js";

/** @import { Child } from "../ui/dom.js" */
/** @import { JsonValue } from "./json.js" */

/** Emoji contain invisible characters, and so do words in Persian and Hindi. Those are harmless in their place. */
const JOINED_LETTER = String.raw`[[\p{L}\p{M}]&&[\p{Script=Arabic}\p{Script=Devanagari}]]`;
const HARMLESS = String.raw`\p{RGI_Emoji}|(?<=${JOINED_LETTER})[\u200c\u200d](?=${JOINED_LETTER})`;
const LINE_BREAK_OR_TAB = String.raw`\r?\n|\t`;
/** Control, format and unassigned characters, every space except U+0020, and characters that fonts leave blank. */
const INVISIBLE = String.raw`[[\p{C}\p{Z}\p{Default_Ignorable_Code_Point}\u2800]--\x20]`;
/** Cyrillic letters, and those Greek letters that have the shape of a Latin one. */
const LATIN_SHAPED = String.raw`[\p{Script=Cyrillic}ΑΒΕΖΗΙΚΜΝΟΡΤΥΧϜϹϺͿαγικνορυχϱϲϳ]`;
const LOOKALIKE = `(?<=[a-zA-Z])${LATIN_SHAPED}|${LATIN_SHAPED}(?=[a-zA-Z])`;
/** Looking for an emoji is slow, so it is tried only where one can begin. */
const SPECIAL = new RegExp(
  String.raw`(?=[^ -~]|.\ufe0f)(?:(?<harmless>${HARMLESS})|(?<layout>${LINE_BREAK_OR_TAB})|(?<invisible>${INVISIBLE})|${LOOKALIKE})`,
  "gv",
);

const RTL_LETTER = String.raw`[\p{L}&&[\p{scx=Arabic}\p{scx=Hebrew}\p{scx=Syriac}\p{scx=Thaana}]]`;
const RTL_WORD = String.raw`(?:${RTL_LETTER}[\p{M}\u200c\u200d]*)+`;
const RTL_WORDS = new RegExp(`(${RTL_WORD})`, "v");
const RTL_PHRASES = new RegExp(`(${RTL_WORD}(?: ${RTL_WORD})*)`, "v");

/** After this many marks, the rest of a text is escaped as plain text, which is much cheaper to render. */
export const MAX_MARKS = 2000;

/** @type {Record<string, string | undefined>} */
const SHORT_NAMES = { "\n": "\\n", "\r\n": "\\r\\n", "\r": "\\r", "\t": "\\t" };

/**
 * A name such as `\n` or `U+202E`.
 * @param {string} character
 */
function characterName(character) {
  const codePoint = character.codePointAt(0) ?? 0;
  return SHORT_NAMES[character] ?? `U+${codePoint.toString(16).toUpperCase().padStart(4, "0")}`;
}

/**
 * Replaces each suspicious character, and each line break and tab unless the text is `multiline`.
 * @param {string} text
 * @param {(character: string) => string} escape
 */
function replaceSuspicious(text, escape, multiline = false) {
  return text.replace(SPECIAL, (match, harmless, layout) =>
    harmless || (layout && multiline) ? match : escape(match),
  );
}

/**
 * Replaces suspicious characters with their names, for places that accept only a string.
 * @param {string} text
 */
export function escapeText(text, multiline = false) {
  return replaceSuspicious(text, (character) => `⟨${characterName(character)}⟩`, multiline);
}

/**
 * Replaces suspicious characters with `\u` escapes, which leaves the JSON value the same.
 * @param {string} json JSON on one line.
 */
export function escapeJson(json) {
  return replaceSuspicious(json, (character) => {
    const codeUnits = character.split("");
    return codeUnits.map((unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`).join("");
  });
}

/**
 * Whether any string or key in `value` has a suspicious character.
 * @param {JsonValue} value
 * @returns {boolean}
 */
export function hasSuspiciousCharacters(value) {
  if (typeof value === "object" && value !== null) return Object.entries(value).flat().some(hasSuspiciousCharacters);
  if (typeof value !== "string") return false;

  for (const { groups } of value.matchAll(SPECIAL)) {
    if (!groups?.harmless && !groups?.layout) return true;
  }
  return false;
}

/**
 * Splits `text` into plain strings and elements that mark its suspicious characters.
 * @param {string} text
 * @param {boolean} multiline Makes newlines break the line and tabs indent.
 * @param {(plain: string) => Child} renderPlain
 */
function markSuspicious(text, multiline, renderPlain) {
  /** @type {Child[]} */
  const pieces = [];
  let position = 0;
  for (const match of text.matchAll(SPECIAL)) {
    // Each mark is preceded by one piece of plain text.
    if (pieces.length > 2 * MAX_MARKS) break;
    if (match.groups?.harmless) continue;

    const character = match[0];
    pieces.push(renderPlain(text.slice(position, match.index)));
    position = match.index + character.length;

    if (multiline && character === "\t") {
      pieces.push(h("span.tab", "\t"));
    } else if (multiline && match.groups?.layout) {
      pieces.push([h(character === "\n" ? "span.line-end" : "span.line-end.crlf"), "\n"]);
    } else if (match.groups?.layout || match.groups?.invisible) {
      pieces.push(h("mark.invisible", characterName(character)));
    } else {
      pieces.push(h("mark.lookalike", character, h("span", characterName(character))));
    }
  }

  pieces.push(renderPlain(escapeText(text.slice(position), multiline)));
  return pieces;
}

/**
 * Shows text from left to right, in the order in which a program reads it. A phrase in Arabic or Hebrew is drawn
 * in its own direction, and cannot move anything around it.
 * @param {string} text
 * @param {{multiline?: boolean, isCommand?: boolean}} [options] In a command, even such words keep their order.
 */
export function literalText(text, { multiline = false, isCommand = false } = {}) {
  let budget = MAX_MARKS;

  /**
   * Wraps each match of `pattern`, which must capture all that it matches.
   * @param {string} plain
   * @param {RegExp} pattern
   * @param {string} selector
   * @param {(rest: string) => Child} renderRest
   */
  function wrapMatches(plain, pattern, selector, renderRest) {
    const parts = plain.split(pattern);
    budget -= parts.length - 1;
    if (budget < 0) return plain;
    return parts.map((part, index) => (index % 2 === 1 ? h(selector, part) : renderRest(part)));
  }

  // A line that wrapped after the dashes of `--force` would read as `-- force`.
  /** @param {string} plain */
  const keepFlagsWhole = (plain) => (isCommand ? wrapMatches(plain, /(--?\w)/, "span.flag", String) : plain);
  const rightToLeft = isCommand ? RTL_WORDS : RTL_PHRASES;
  return markSuspicious(text, multiline, (plain) => wrapMatches(plain, rightToLeft, "span.rtl", keepFlagsWhole));
}

/**
 * Shows a name or another short value.
 * @param {string} text
 */
export const code = (text) => h("code", literalText(text));

/**
 * Shows natural language, which keeps its own writing direction without affecting the text around it.
 * @param {string} text
 * @param {{multiline?: boolean}} [options]
 */
export const prose = (text, { multiline = false } = {}) => h("bdi", markSuspicious(text, multiline, String));
