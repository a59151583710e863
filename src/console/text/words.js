// The node's words, as phrases for people.

/** @import { Count } from "../node/wire.js" */

/** @param {string} word Such as `APPROVAL_QUORUM_MET` or `write_low`. */
export function phrase(word) {
  const text = word.replace(/^APPROVAL_/, "").replaceAll("_", " ").toLowerCase();
  return text.charAt(0).toUpperCase() + text.slice(1);
}

/** @param {Count} number */
export const figure = (number) => number.toLocaleString("en");

/** @param {Count} number @param {string} noun */
export const plural = (number, noun) => `${figure(number)} ${noun}${Number(number) === 1 ? "" : "s"}`;

/**
 * @template T
 * @param {T[]} items
 * @param {string} [last] What stands before the last of them.
 */
export const listed = (items, last = ", ") =>
  items.flatMap((item, at) => (at === 0 ? [item] : [at === items.length - 1 ? last : ", ", item]));

/**
 * The end of an id, which is its random part.
 * @param {string} id
 */
export const short = (id) => id.slice(-8);
