// JSON that keeps every digit of its integers, and the canonical form that digests are made from.

/** @import { Json, JsonObject } from "../node/wire.js" */

const STRING_OR_NUMBER = /"[^"\\]*(?:\\.[^"\\]*)*"|-?\d[\d.eE+-]*/g;

/**
 * Like `JSON.parse`, but an integer that a double would round becomes a bigint.
 * @param {string} text
 * @returns {Json}
 */
export function parse(text) {
  // Long integers pass through the parser as strings, under a mark that no sender can guess.
  const mark = crypto.randomUUID();
  const marked = text.replace(STRING_OR_NUMBER, (token) =>
    /^-?\d+$/.test(token) && !Number.isSafeInteger(Number(token)) ? `"${mark}${token}"` : token,
  );
  if (marked.length === text.length) return JSON.parse(text);
  return JSON.parse(marked, (_, value) =>
    typeof value === "string" && value.startsWith(mark) ? BigInt(value.slice(mark.length)) : value,
  );
}

/**
 * @param {Json | undefined} value
 * @returns {value is JsonObject}
 */
export const isObject = (value) => typeof value === "object" && value !== null && !Array.isArray(value);

/**
 * An object's members, in the order of their keys' UTF-16 units.
 * @param {JsonObject} object
 */
export const members = (object) => Object.entries(object).sort(([a], [b]) => (a < b ? -1 : 1));

/**
 * RFC 8785, except that integers keep every digit.
 * @param {Json} value
 * @returns {string}
 */
export function canonical(value) {
  if (Array.isArray(value)) return `[${value.map(canonical).join(",")}]`;
  if (!isObject(value)) return typeof value === "bigint" ? String(value) : JSON.stringify(value);
  return `{${members(value).map(([key, member]) => `${JSON.stringify(key)}:${canonical(member)}`).join(",")}}`;
}
