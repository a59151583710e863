// Formats enum values, numbers, lists, ids and errors for display.

/**
 * Turns an enum value into a label: `APPROVAL_QUORUM_MET` becomes "Quorum met", and `write_low` "Write low".
 * @param {string} value
 */
export function humanize(value) {
  const text = value
    .replace(/^APPROVAL_/, "")
    .replaceAll("_", " ")
    .toLowerCase();
  return text.charAt(0).toUpperCase() + text.slice(1);
}

/** @param {number | bigint} number */
export const formatNumber = (number) => number.toLocaleString("en");

/**
 * A count with its noun, such as "1 request" or "2 requests".
 * @param {number | bigint} count
 * @param {string} noun
 */
export const plural = (count, noun) => `${formatNumber(count)} ${noun}${Number(count) === 1 ? "" : "s"}`;

/**
 * Puts commas between `items`. Unlike `Array.join`, it returns an array, so the items may be elements.
 * @template T
 * @param {T[]} items
 * @param {string} [lastSeparator] Goes before the last item, such as " and ".
 */
export function joinList(items, lastSeparator = ", ") {
  return items.flatMap((item, index) => {
    if (index === 0) return [item];
    return [index === items.length - 1 ? lastSeparator : ", ", item];
  });
}

/**
 * The end of an id, which is its random part.
 * @param {string} id
 */
export const shortId = (id) => id.slice(-8);

/** @param {unknown} error */
export const errorMessage = (error) => (error instanceof Error ? error.message : String(error));

/**
 * Cuts a long text, and marks the cut.
 * @param {string} text
 * @param {number} maxLength
 */
export const shorten = (text, maxLength) => (text.length > maxLength ? `${text.slice(0, maxLength)}…` : text);

/**
 * Policy counts amounts in whole units, so the figure can be above the one in the arguments.
 * @param {number | bigint} amount
 */
export const formatAmount = (amount) => `${formatNumber(amount)}, with any fraction rounded up`;

/**
 * Quotes a word as a shell would need it, so that one argument `'a b'` looks different from two.
 * @param {string} word
 */
export const shellQuote = (word) => (/^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);
