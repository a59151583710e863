// The node's clock. Signatures and deadlines go by it, so a device whose own is wrong still works.

/** The `Date` header has whole seconds, and takes time to arrive. A smaller difference is noise. */
const NOISE = 3000;

let ahead = 0;

export const now = () => Date.now() + ahead;

/** @param {Response} response */
export function learnFrom(response) {
  const seen = Date.parse(response.headers.get("date") ?? "") - Date.now();
  if (Math.abs(seen - ahead) > NOISE) ahead = seen;
}
