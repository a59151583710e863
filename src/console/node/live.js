// Tells a tab when to ask the node again. What a tab shows always comes from a fresh reply, never
// from frames, so a frame that is lost or late cannot leave it wrong.
//
// A browser opens six connections to an origin at most. So the tabs of one credential share one
// stream, and past `STREAMS` credentials the rest poll.

import { refused } from "./http.js";

/** @import { Session } from "./session.js" */
/** @import { Frame } from "./wire.js" */
/** @typedef {{connected: boolean, ids?: string[]}} News Without `ids`, anything may have changed. */

const STREAMS = 3;
const POLL = 3000;
const LONGEST_RETRY = 5000;
/** The node says something every 15 s. */
const SILENCE = 40_000;
/** The least time between two refreshes of one view. */
const BREATH = 400;

/** @param {number} milliseconds */
const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

export class Live {
  /** @type {Set<(news: News) => void>} */
  #listeners = new Set();
  /** @type {AbortController | undefined} */
  #turn;
  #leading = false;
  #lastEventId = "";
  #session;
  #tabs;
  #onRequested;

  /**
   * @param {Session} session
   * @param {(frames: Frame[]) => void} onRequested Hears of new requests, in one tab only.
   */
  constructor(session, onRequested) {
    this.#session = session;
    this.#onRequested = onRequested;
    this.#tabs = new BroadcastChannel(session.device.credential);
    this.#tabs.onmessage = ({ data }) => this.#hear(data);
    // A browser may freeze a tab that is out of sight, so the one in use takes the stream over.
    const takeOver = () => void (document.hidden || this.#leading || this.#lead(true));
    addEventListener("focus", takeOver);
    document.addEventListener("visibilitychange", takeOver);
    void this.#lead(true);
  }

  /** @param {(news: News) => void} listener @param {AbortSignal} [signal] */
  listen(listener, signal) {
    this.#listeners.add(listener);
    signal?.addEventListener("abort", () => this.#listeners.delete(listener));
  }

  /** @param {News} news */
  #hear(news) {
    for (const listener of this.#listeners) listener(news);
  }

  /** @param {News} news */
  tell(news) {
    this.#tabs.postMessage(news);
    this.#hear(news);
  }

  /** @param {boolean} steal */
  async #lead(steal) {
    this.#turn?.abort();
    const turn = (this.#turn = new AbortController());
    const { signal } = turn;
    try {
      await navigator.locks.request(this.#session.device.credential, steal ? { steal } : { signal }, () => {
        this.#leading = true;
        this.#lastEventId = "";
        return this.#follow(signal);
      });
    } catch {
      if (signal.aborted) return;
      this.#leading = false;
      void this.#lead(false);
    }
  }

  /** @param {AbortSignal} signal */
  async #follow(signal) {
    for (let retry = 250; !signal.aborted; retry = Math.min(2 * retry, LONGEST_RETRY)) {
      try {
        if (!(await this.#streamInFreeSlot(signal))) {
          await this.#session.get("/me");
          this.tell({ connected: true });
          await pause(POLL);
          continue;
        }
        retry = 250;
      } catch (error) {
        if (refused(error, "signed_out")) return;
      }
      if (!signal.aborted) this.tell({ connected: false });
      await pause(retry);
    }
  }

  /** @param {AbortSignal} signal */
  async #streamInFreeSlot(signal) {
    for (let slot = 0; slot < STREAMS; slot++) {
      const streamed = navigator.locks.request(`stream ${slot}`, { ifAvailable: true }, (lock) => lock && this.#stream(signal));
      if (await streamed) return true;
    }
    return false;
  }

  /**
   * Follows the stream to its end. Says whether the node had room for it.
   * @param {AbortSignal} turn
   */
  async #stream(turn) {
    const silence = new AbortController();
    const signal = AbortSignal.any([turn, silence.signal]);
    const watch = () => setTimeout(() => silence.abort(), SILENCE);
    let watchdog = watch();
    try {
      const { body } = await this.#session.send("/approvals/stream", { signal, headers: { "last-event-id": this.#lastEventId } });
      this.tell({ connected: true });
      const reader = body?.pipeThrough(new TextDecoderStream()).getReader();
      for (let text = "", chunk; (chunk = (await reader?.read())?.value) !== undefined; ) {
        clearTimeout(watchdog);
        watchdog = watch();
        const events = (text + chunk).split("\n\n");
        text = events.pop() ?? "";
        this.#take(events);
      }
      return true;
    } catch (error) {
      if (refused(error, "quota_exceeded")) return false;
      throw error;
    } finally {
      clearTimeout(watchdog);
    }
  }

  /** @param {string[]} events */
  #take(events) {
    /** @type {Frame[]} */
    const frames = [];
    for (const line of events.flatMap((event) => event.split("\n"))) {
      if (line.startsWith("id:")) this.#lastEventId = line.slice(3).trim();
      if (line.startsWith("data:")) frames.push(JSON.parse(line.slice(5)));
    }
    if (frames.length === 0) return;
    // `lagged` is the one frame that names no request.
    const ids = frames.flatMap((frame) => frame.pending_id ?? []);
    this.tell({ connected: true, ids: ids.length === frames.length ? ids : undefined });
    this.#onRequested(frames.filter((frame) => frame.event === "approval_requested"));
  }
}

/**
 * Makes a function that has `work` run soon, never twice at once, and again if it fails in passing.
 * @param {() => Promise<void>} work
 * @param {(error: unknown) => void} onError
 * @param {AbortSignal} signal
 */
export function refresher(work, onError, signal) {
  let [wanted, running] = [false, false];
  return async () => {
    wanted = true;
    if (running) return;
    running = true;
    while (wanted && !signal.aborted) {
      wanted = false;
      try {
        await work();
      } catch (error) {
        onError(error);
        if (refused(error, "unavailable", "overloaded")) {
          wanted = true;
          await pause(POLL);
        }
      }
      await pause(BREATH);
    }
    running = false;
  };
}
