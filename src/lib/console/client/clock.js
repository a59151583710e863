// An estimate of the node's clock, taken from the `Date` header of its responses. Signatures and
// countdowns use it, so the console works on a device whose own clock is wrong.

/** The `Date` header has only whole seconds and takes time to arrive, so smaller changes are ignored. */
const TOLERANCE_MS = 3000;

/** How far the node's clock is ahead of this device's clock. */
let offsetMs = 0;

/** The node's time, in milliseconds since the Unix epoch. */
export const nodeTime = () => Date.now() + offsetMs;

/** @param {Response} response */
export function syncClock(response) {
  const observedOffsetMs = Date.parse(response.headers.get("date") ?? "") - Date.now();
  if (Math.abs(observedOffsetMs - offsetMs) > TOLERANCE_MS) offsetMs = observedOffsetMs;
}
