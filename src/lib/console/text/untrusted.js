// Displays text that an agent or another person wrote.
//
// Such text could mislead an approver with characters that are invisible, that reorder a line, or that
// look like other letters. This module calls them suspicious, and shows each by its code point.

import { h } from "../ui/dom.js";

/** Control, format and unassigned characters, every space except U+0020, and characters that fonts leave blank. */
const INVISIBLE = String.raw`[[\p{C}\p{Z}\p{Default_Ignorable_Code_Point}\u2800]--\x20]`;
const CYRILLIC_OR_GREEK = String.raw`[\p{Script=Cyrillic}\p{Script=Greek}]`;
/** A Cyrillic or Greek letter next to a Latin letter. */
const LOOKALIKE = `(?<=[a-zA-Z])${CYRILLIC_OR_GREEK}|${CYRILLIC_OR_GREEK}(?=[a-zA-Z])`;
/** The first group captures an invisible character. */
const SUSPICIOUS = new RegExp(`(${INVISIBLE})|${LOOKALIKE}`, "gv");
/** A JSON escape of a control character other than `\n`, `\r` and `\t`, whose backslash is not itself escaped. */
const ESCAPED_CONTROL = /(?<!\\)(?:\\\\)*\\[ubf]/;

/** After this many marks, the rest of a text is escaped as plain text, which is much cheaper to render. */
const MAX_MARKS = 2000;

/** @type {Record<string, string | undefined>} */
const SHORT_NAMES = { "\n": "\\n", "\r": "\\r", "\t": "\\t" };

/**
 * A name such as `\n` or `U+202E`.
 * @param {string} character
 */
function characterName(character) {
  const codePoint = character.codePointAt(0) ?? 0;
  return SHORT_NAMES[character] ?? `U+${codePoint.toString(16).toUpperCase().padStart(4, "0")}`;
}

/**
 * Replaces suspicious characters with their names, for places that accept only a string.
 * @param {string} text
 */
export const escapeText = (text) => text.replace(SUSPICIOUS, (character) => `⟨${characterName(character)}⟩`);

/**
 * Replaces suspicious characters with `\u` escapes, which leaves the JSON value the same.
 * @param {string} json JSON on one line.
 */
export function escapeJson(json) {
  return json.replace(SUSPICIOUS, (character) => {
    const codeUnits = character.split("");
    return codeUnits.map((unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`).join("");
  });
}

/**
 * Whether canonical JSON contains a suspicious character, other than a line ending or a tab.
 * @param {string} json
 */
export const hasSuspiciousCharacters = (json) => json.search(SUSPICIOUS) >= 0 || ESCAPED_CONTROL.test(json);

/**
 * Splits `text` into plain strings and elements that mark its suspicious characters.
 * @param {string} text
 * @param {{multiline?: boolean}} [options] With `multiline`, newlines break the line and tabs indent.
 * @returns {(Node | string)[]}
 */
export function markSuspicious(text, { multiline = false } = {}) {
  const pieces = [];
  let position = 0;
  for (const match of text.matchAll(SUSPICIOUS)) {
    // Each mark is preceded by one piece of plain text.
    if (pieces.length > 2 * MAX_MARKS) break;

    const character = match[0];
    const isInvisible = match[1] !== undefined;
    pieces.push(text.slice(position, match.index));
    position = match.index + character.length;

    if (multiline && character === "\n") {
      pieces.push(h("span.line-end"), "\n");
    } else if (multiline && character === "\t") {
      pieces.push(h("span.tab", "\t"));
    } else if (isInvisible) {
      pieces.push(h("mark.invisible", characterName(character)));
    } else {
      pieces.push(h("mark.lookalike", character, h("span", characterName(character))));
    }
  }

  const rest = text.slice(position);
  pieces.push(multiline ? rest.split("\n").map(escapeText).join("\n") : escapeText(rest));
  return pieces;
}

/**
 * Shows a name or another short value from left to right, in the order in which a program reads it.
 * @param {string} text
 */
export const code = (text) => h("code", markSuspicious(text));

/**
 * Shows natural language, which keeps its own writing direction without affecting the text around it.
 * @param {string} text
 * @param {{multiline?: boolean}} [options]
 */
export const prose = (text, options) => h("bdi", markSuspicious(text, options));
