// Computes a line diff from the longest common subsequence (LCS). The result contains every line of both
// texts.

/** @typedef {{kind: "same" | "removed" | "added", text: string}} DiffLine */

/** The most cells in the LCS table. A larger changed region is shown as removed and added in full. */
const MAX_TABLE_CELLS = 4_000_000;

/**
 * @param {string[]} before
 * @param {string[]} after
 * @returns {DiffLine[]}
 */
export function diffLines(before, after) {
  // Setting aside the common prefix and suffix keeps the table small for a typical edit.
  const shorter = Math.min(before.length, after.length);
  let prefix = 0;
  while (prefix < shorter && before[prefix] === after[prefix]) prefix++;
  let suffix = 0;
  while (prefix + suffix < shorter && before.at(-1 - suffix) === after.at(-1 - suffix)) suffix++;

  return [
    ...linesOfKind("same", before.slice(0, prefix)),
    ...diffByLcs(before.slice(prefix, before.length - suffix), after.slice(prefix, after.length - suffix)),
    ...linesOfKind("same", before.slice(before.length - suffix)),
  ];
}

/**
 * @param {string[]} before
 * @param {string[]} after
 * @returns {DiffLine[]}
 */
function diffByLcs(before, after) {
  const width = after.length + 1;
  if (before.length * width > MAX_TABLE_CELLS) {
    return [...linesOfKind("removed", before), ...linesOfKind("added", after)];
  }

  // `lcs[i * width + j]` is the length of the LCS of `before.slice(i)` and `after.slice(j)`.
  const lcs = new Uint16Array((before.length + 1) * width);
  for (let i = before.length - 1; i >= 0; i--) {
    for (let j = after.length - 1; j >= 0; j--) {
      const cell = i * width + j;
      lcs[cell] = before[i] === after[j] ? lcs[cell + width + 1] + 1 : Math.max(lcs[cell + width], lcs[cell + 1]);
    }
  }

  /** @type {DiffLine[]} */
  const lines = [];
  let i = 0;
  let j = 0;
  while (i < before.length && j < after.length) {
    const cell = i * width + j;
    if (before[i] === after[j]) {
      lines.push({ kind: "same", text: before[i] });
      i++;
      j++;
    } else if (lcs[cell + width] >= lcs[cell + 1]) {
      lines.push({ kind: "removed", text: before[i] });
      i++;
    } else {
      lines.push({ kind: "added", text: after[j] });
      j++;
    }
  }
  return [...lines, ...linesOfKind("removed", before.slice(i)), ...linesOfKind("added", after.slice(j))];
}

/**
 * @param {DiffLine["kind"]} kind
 * @param {string[]} texts
 * @returns {DiffLine[]}
 */
function linesOfKind(kind, texts) {
  return texts.map((text) => ({ kind, text }));
}
