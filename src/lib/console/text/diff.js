// Compares two lists of lines or words, by their longest common subsequence (LCS). The result contains every item
// of both.

/** @typedef {{kind: "same" | "removed" | "added", text: string}} DiffItem */

/** The most cells in the LCS table. A larger changed region is shown as removed and added in full. */
const MAX_TABLE_CELLS = 4_000_000;

/**
 * @param {string[]} before
 * @param {string[]} after
 * @returns {DiffItem[]}
 */
export function diff(before, after) {
  // Setting aside the common prefix and suffix keeps the table small for a typical edit.
  const shorter = Math.min(before.length, after.length);
  let prefix = 0;
  while (prefix < shorter && before[prefix] === after[prefix]) prefix++;
  let suffix = 0;
  while (prefix + suffix < shorter && before.at(-1 - suffix) === after.at(-1 - suffix)) suffix++;

  return [
    ...itemsOfKind("same", before.slice(0, prefix)),
    ...diffByLcs(before.slice(prefix, before.length - suffix), after.slice(prefix, after.length - suffix)),
    ...itemsOfKind("same", before.slice(before.length - suffix)),
  ];
}

/**
 * @param {string[]} before
 * @param {string[]} after
 * @returns {DiffItem[]}
 */
function diffByLcs(before, after) {
  const width = after.length + 1;
  if (before.length * width > MAX_TABLE_CELLS) {
    return [...itemsOfKind("removed", before), ...itemsOfKind("added", after)];
  }

  // `lcs[i * width + j]` is the length of the LCS of `before.slice(i)` and `after.slice(j)`.
  const lcs = new Uint16Array((before.length + 1) * width);
  for (let i = before.length - 1; i >= 0; i--) {
    for (let j = after.length - 1; j >= 0; j--) {
      const cell = i * width + j;
      lcs[cell] = before[i] === after[j] ? lcs[cell + width + 1] + 1 : Math.max(lcs[cell + width], lcs[cell + 1]);
    }
  }

  /** @type {DiffItem[]} */
  const items = [];
  let i = 0;
  let j = 0;
  while (i < before.length && j < after.length) {
    const cell = i * width + j;
    if (before[i] === after[j]) {
      items.push({ kind: "same", text: before[i] });
      i++;
      j++;
    } else if (lcs[cell + width] >= lcs[cell + 1]) {
      items.push({ kind: "removed", text: before[i] });
      i++;
    } else {
      items.push({ kind: "added", text: after[j] });
      j++;
    }
  }
  return [...items, ...itemsOfKind("removed", before.slice(i)), ...itemsOfKind("added", after.slice(j))];
}

/**
 * @param {DiffItem["kind"]} kind
 * @param {string[]} texts
 * @returns {DiffItem[]}
 */
function itemsOfKind(kind, texts) {
  return texts.map((text) => ({ kind, text }));
}
