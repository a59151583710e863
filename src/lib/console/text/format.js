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
