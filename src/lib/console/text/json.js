// Parses JSON without rounding large integers, and writes the canonical JSON that digests are computed
// from.
//
// Every response goes through `parseJson`, so a field that `api.d.ts` declares as a number is a bigint at
// run time if it is 2^53 or more. Amounts and limits can be that large: format them, and do no arithmetic
// on them.

/** @typedef {null | boolean | number | bigint | string | JsonArray | JsonObject} JsonValue */
/** @typedef {JsonValue[]} JsonArray */
/** @typedef {{[key: string]: JsonValue}} JsonObject */

/** Strings are matched too, so that digits inside a string are skipped. */
const STRING_OR_NUMBER = /"[^"\\]*(?:\\.[^"\\]*)*"|-?\d[\d.eE+-]*/g;

/**
 * Like `JSON.parse`, except that an integer which a double would round becomes a bigint.
 * @param {string} text
 * @returns {JsonValue}
 */
export function parseJson(text) {
  // Large integers pass through `JSON.parse` as strings with a prefix. The prefix is random, so that a
  // sender cannot make a real string look like one of them.
  const prefix = crypto.randomUUID();
  const rewritten = text.replace(STRING_OR_NUMBER, (token) => {
    const isLargeInteger = /^-?\d+$/.test(token) && !Number.isSafeInteger(Number(token));
    return isLargeInteger ? `"${prefix}${token}"` : token;
  });
  if (rewritten.length === text.length) return JSON.parse(text);

  return JSON.parse(rewritten, (_key, value) => {
    const isLargeInteger = typeof value === "string" && value.startsWith(prefix);
    return isLargeInteger ? BigInt(value.slice(prefix.length)) : value;
  });
}

/**
 * @param {JsonValue | undefined} value
 * @returns {value is JsonObject}
 */
export const isObject = (value) => typeof value === "object" && value !== null && !Array.isArray(value);

/**
 * An object's entries, sorted by the UTF-16 code units of their keys as RFC 8785 requires.
 * @param {JsonObject} object
 */
export const sortedEntries = (object) => Object.entries(object).sort(([a], [b]) => (a < b ? -1 : 1));

/**
 * Serializes `value` as in RFC 8785, except that integers keep every digit.
 * @param {JsonValue} value
 * @returns {string}
 */
export function canonicalJson(value) {
  if (Array.isArray(value)) return `[${value.map(canonicalJson).join(",")}]`;
  if (isObject(value)) {
    const members = sortedEntries(value).map(([key, member]) => `${JSON.stringify(key)}:${canonicalJson(member)}`);
    return `{${members.join(",")}}`;
  }
  return typeof value === "bigint" ? String(value) : JSON.stringify(value);
}
