// The difference between two texts, by lines. Every line of both is in it.

/** @typedef {{kind: "same" | "removed" | "added", text: string}} Line */

/** The largest table that is worth filling. Past it, the changed stretch is shown as replaced whole. */
const TABLE_LIMIT = 4_000_000;

/** @param {Line["kind"]} kind @param {string[]} texts @returns {Line[]} */
const all = (kind, texts) => texts.map((text) => ({ kind, text }));

/** @param {string[]} before @param {string[]} after @returns {Line[]} */
function align(before, after) {
  const width = after.length + 1;
  if (before.length * width > TABLE_LIMIT) return [...all("removed", before), ...all("added", after)];
  // The length of the longest run of lines that the two tails have in common.
  const shared = new Uint16Array((before.length + 1) * width);
  for (let i = before.length - 1; i >= 0; i--) {
    for (let j = after.length - 1; j >= 0; j--) {
      const at = i * width + j;
      shared[at] = before[i] === after[j] ? shared[at + width + 1] + 1 : Math.max(shared[at + width], shared[at + 1]);
    }
  }
  /** @type {Line[]} */
  const lines = [];
  let [i, j] = [0, 0];
  while (i < before.length && j < after.length) {
    const at = i * width + j;
    if (before[i] === after[j]) {
      lines.push({ kind: "same", text: before[i++] });
      j++;
    } else if (shared[at + width] >= shared[at + 1]) lines.push({ kind: "removed", text: before[i++] });
    else lines.push({ kind: "added", text: after[j++] });
  }
  return [...lines, ...all("removed", before.slice(i)), ...all("added", after.slice(j))];
}

/** @param {string[]} before @param {string[]} after @returns {Line[]} */
export function diff(before, after) {
  const most = Math.min(before.length, after.length);
  let [head, tail] = [0, 0];
  while (head < most && before[head] === after[head]) head++;
  while (head + tail < most && before.at(-1 - tail) === after.at(-1 - tail)) tail++;
  return [
    ...all("same", before.slice(0, head)),
    ...align(before.slice(head, before.length - tail), after.slice(head, after.length - tail)),
    ...all("same", before.slice(before.length - tail)),
  ];
}
