// Rate-limits the reloads of a view, and retries those that fail for a transient reason.

import { hasErrorCode } from "./http.js";

const MIN_INTERVAL_MS = 400;
const RETRY_DELAY_MS = 3000;

/** @param {number} milliseconds */
export const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

/**
 * Whether a load that failed with `error` is tried again.
 * @param {unknown} error
 */
export const isRetried = (error) => hasErrorCode(error, "unavailable", "overloaded");

/**
 * Returns a function that schedules `load`. Loads never overlap, and any number of calls during a load
 * cause one more load after it.
 * @param {() => Promise<void>} load
 * @param {(error: unknown) => void} onError
 * @param {AbortSignal} signal Stops further loads.
 */
export function createRefresher(load, onError, signal) {
  let isStale = false;
  let isRunning = false;

  return async function refresh() {
    isStale = true;
    if (isRunning) return;

    isRunning = true;
    while (isStale && !signal.aborted) {
      isStale = false;
      try {
        await load();
      } catch (error) {
        onError(error);
        if (isRetried(error)) {
          isStale = true;
          await sleep(RETRY_DELAY_MS);
        }
      }
      await sleep(MIN_INTERVAL_MS);
    }
    isRunning = false;
  };
}
