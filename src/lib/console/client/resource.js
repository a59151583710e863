// The one way in which the console reads from the node.
//
// A resource holds the latest result of a load, and loads again: every few seconds, when its part of the URL
// changes, after every action of the user, and, if it is about requests, when the stream reports one. Views
// render only what resources hold, and say so whenever the latest load has failed.

import { redraw } from "../ui/dom.js";
import { hasErrorCode } from "./http.js";

const POLL_INTERVAL_MS = 3000;
const TICK_MS = 500;
const SLOW_LOAD_MS = 8000;
/** The shortest time between two rounds of loads that the stream causes. */
const STREAM_INTERVAL_MS = 400;

/** @type {Set<Resource<any>>} */
const resources = new Set();

/** @param {number} milliseconds */
export const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

/**
 * Whether the node may well answer the same API call in a moment.
 * @param {unknown} error
 */
export const isTransient = (error) => hasErrorCode(error, "unavailable", "overloaded", "quota_exceeded");

/** @template T */
export class Resource {
  /**
   * It is kept after a transient error, and dropped after any other.
   * @type {T | undefined}
   */
  value;
  /** @type {unknown} */
  error;
  /** Whether no load has ended yet for the current key. Until one has, `value` is for the previous key. */
  isLoading = true;
  intervalMs;
  dependsOnRequests;

  #load;
  #key;
  #loadedKey;
  /** Only the result of the latest load counts. */
  #loadCount = 0;
  /** When the latest load ended, or infinity while one is running. */
  #idleSince = Infinity;
  /** When the latest load began, or infinity once it has ended. */
  #runningSince = Infinity;
  #running = Promise.resolve();
  /** @type {Promise<void> | undefined} */
  #queued;

  /**
   * @param {AbortSignal} signal Stops all loading.
   * @param {(previous: T | undefined) => Promise<T>} load
   * @param {object} [options]
   * @param {() => unknown} [options.key] What the load depends on, such as a parameter of the URL.
   * @param {(ids: Set<string> | null) => boolean} [options.dependsOnRequests] Whether a change to these requests
   *   matters. `null` means that any request may have changed.
   * @param {number} [options.intervalMs]
   */
  constructor(signal, load, { key = () => null, dependsOnRequests, intervalMs = POLL_INTERVAL_MS } = {}) {
    this.signal = signal;
    this.#load = load;
    this.#key = key;
    this.#loadedKey = key();
    this.dependsOnRequests = dependsOnRequests;
    this.intervalMs = intervalMs;

    resources.add(this);
    signal.addEventListener("abort", () => resources.delete(this));
    void this.refresh();
  }

  /** Resolves once a load has ended that began after this call. Loads for one key never overlap. */
  refresh() {
    this.#queued ??= this.#running.then(() => {
      this.#queued = undefined;
      this.#running = this.#loadOnce();
      return this.#running;
    });
    return this.#queued;
  }

  /** If the key has changed, loads at once, without waiting for a load whose result no longer matters. */
  checkKey() {
    if (this.#key() === this.#loadedKey) return;
    this.#loadedKey = this.#key();
    this.isLoading = true;
    this.error = undefined;
    this.#queued = undefined;
    this.#running = this.#loadOnce();
  }

  /** Whether it may be out of date, because the node did not answer, or is slow to. */
  get isStale() {
    const isAnswer = hasErrorCode(this.error, "not_found", "forbidden", "invalid");
    return (this.error !== undefined && !isAnswer) || performance.now() - this.#runningSince > SLOW_LOAD_MS;
  }

  refreshIfDue() {
    const intervalMs = this.error ? Math.min(this.intervalMs, POLL_INTERVAL_MS) : this.intervalMs;
    if (performance.now() - this.#idleSince >= intervalMs) void this.refresh();
  }

  async #loadOnce() {
    if (this.signal.aborted) return;
    this.#idleSince = Infinity;
    this.#runningSince = performance.now();
    const thisLoad = ++this.#loadCount;
    const [result] = await Promise.allSettled([this.#load(this.isLoading ? undefined : this.value)]);
    if (thisLoad !== this.#loadCount) return;

    if (result.status === "fulfilled") {
      this.value = result.value;
      this.error = undefined;
    } else {
      if (this.isLoading || !isTransient(result.reason)) this.value = undefined;
      this.error = result.reason;
    }
    this.isLoading = false;
    this.#idleSince = performance.now();
    this.#runningSince = Infinity;
    redraw();
  }
}

/** Resolves once every resource has been loaded again. */
export async function refreshAll() {
  await Promise.all([...resources].map((resource) => resource.refresh()));
}

export const isAnyStale = () => [...resources].some((resource) => resource.isStale);

/** @type {Set<string> | null | undefined} */
let changedRequests;
let lastStreamRound = Promise.resolve();

/** @param {string[] | undefined} ids The requests that have changed. If this is absent, any may have. */
export function refreshRequests(ids) {
  const isScheduled = changedRequests !== undefined;
  changedRequests = ids && changedRequests !== null ? new Set([...(changedRequests ?? []), ...ids]) : null;
  if (isScheduled) return;

  lastStreamRound = lastStreamRound.then(async () => {
    const changed = changedRequests ?? null;
    changedRequests = undefined;
    for (const resource of resources) {
      if (resource.error || resource.dependsOnRequests?.(changed)) void resource.refresh();
    }
    await sleep(STREAM_INTERVAL_MS);
  });
}

export function checkKeys() {
  for (const resource of resources) resource.checkKey();
}

function poll() {
  if (document.hidden) return;
  for (const resource of resources) resource.refreshIfDue();
}

setInterval(poll, TICK_MS);
document.addEventListener("visibilitychange", poll);
addEventListener("popstate", checkKeys);
