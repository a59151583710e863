// Shows other people's text so that nothing in it goes unseen, reorders a line or passes for ours.

import { h } from "../ui/dom.js";

/** Controls, format and unassigned characters, every space but the plain one, and what fonts leave undrawn. */
const UNSEEN = String.raw`[[\p{C}\p{Z}\p{Default_Ignorable_Code_Point}\u2800]--\x20]`;
const FOREIGN = String.raw`[\p{Script=Cyrillic}\p{Script=Greek}]`;
/** A letter of another alphabet inside a Latin word. */
const LOOKALIKE = `(?<=[a-zA-Z])${FOREIGN}|${FOREIGN}(?=[a-zA-Z])`;
const MARKED = new RegExp(`(${UNSEEN})|${LOOKALIKE}`, "gv");

/** Past this many marks, each is spelled out in plain text, which costs a browser far less. */
const MARK_LIMIT = 2000;

/** @type {Record<string, string | undefined>} */
const ESCAPES = { "\n": "\\n", "\r": "\\r", "\t": "\\t" };

/** @param {string} character */
const spell = (character) =>
  ESCAPES[character] ?? `U+${(character.codePointAt(0) ?? 0).toString(16).toUpperCase().padStart(4, "0")}`;

/**
 * For places that take only a string.
 * @param {string} text
 */
export const plain = (text) => text.replace(MARKED, (character) => `⟨${spell(character)}⟩`);

/**
 * The same JSON value, with those characters in JSON's own escapes.
 * @param {string} json On one line.
 */
export const escaped = (json) =>
  json.replace(MARKED, (character) =>
    character.split("").map((unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`).join(""),
  );

/**
 * Whether canonical JSON holds anything that would be marked, apart from line ends and tabs.
 * @param {string} json
 */
export const hasTricks = (json) => json.search(MARKED) >= 0 || /(?<!\\)(?:\\\\)*\\[ubf]/.test(json);

/**
 * @param {string} text
 * @param {{lines?: boolean}} [options] With `lines`, line ends and tabs also do what they say.
 * @returns {(Node | string)[]}
 */
export function visible(text, { lines = false } = {}) {
  const pieces = [];
  let from = 0;
  for (const { 0: character, 1: unseen, index } of text.matchAll(MARKED)) {
    if (pieces.length > 2 * MARK_LIMIT) break;
    pieces.push(text.slice(from, index));
    from = index + character.length;
    if (lines && character === "\n") pieces.push(h("span.line-end"), "\n");
    else if (lines && character === "\t") pieces.push(h("span.tab", "\t"));
    else if (unseen) pieces.push(h("mark.unseen", spell(character)));
    else pieces.push(h("mark.lookalike", character, h("span", spell(character))));
  }
  const rest = text.slice(from);
  return [...pieces, lines ? rest.split("\n").map(plain).join("\n") : plain(rest)];
}

/**
 * A name or other short value, with its characters in the order in which a program reads them.
 * @param {string} text
 */
export const code = (text) => h("code", visible(text));

/**
 * Words for people, which keep their own direction without changing that of their neighbours.
 * @param {string} text
 * @param {{lines?: boolean}} [options]
 */
export const prose = (text, options) => h("bdi", visible(text, options));
