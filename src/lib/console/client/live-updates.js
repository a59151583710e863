// Follows the node's event stream, and reports which requests have changed.
//
// An event only triggers a reload. Views always render a fresh response and never the event's contents,
// so a lost or late event cannot leave wrong data on the screen.
//
// Over HTTP/1.1 a browser opens at most six connections to an origin, so streams are rationed with Web
// Locks:
//
// - Among the tabs of one credential, the tab that holds the credential's lock is the leader. Only the
//   leader talks to the stream, and it forwards updates to the other tabs over a `BroadcastChannel`.
// - A leader also needs one of `MAX_STREAMS` slot locks, which all credentials share. It polls if no slot
//   is free.

import { hasErrorCode } from "./http.js";
import { sleep } from "./resource.js";

/** @import { FrameData } from "../api.js" */
/** @import { Session } from "./session.js" */

/**
 * @typedef {object} Update
 * @property {boolean} connected Whether the node is reachable.
 * @property {string[]} [ids] The requests that changed. If this is absent, any request may have changed.
 */

const MAX_STREAMS = 3;
const POLL_INTERVAL_MS = 3000;
const MIN_BACKOFF_MS = 250;
const MAX_BACKOFF_MS = 5000;
/** The node sends a keep-alive every 15 seconds, so a stream that is silent for this long is dead. */
const IDLE_TIMEOUT_MS = 40_000;

export class LiveUpdates {
  /**
   * Cancels this tab's current attempt to lead.
   * @type {AbortController | undefined}
   */
  #leadership;
  #isLeader = false;
  #lastEventId = "";
  #session;
  #otherTabs;
  #listeners;

  /**
   * @param {Session} session
   * @param {object} listeners
   * @param {(update: Update) => void} listeners.onUpdate
   * @param {(frames: FrameData[]) => void} listeners.onNewRequests Only the leader calls this, once for each request.
   */
  constructor(session, listeners) {
    this.#session = session;
    this.#listeners = listeners;
    this.#otherTabs = new BroadcastChannel(session.device.credential);
    this.#otherTabs.onmessage = (message) => listeners.onUpdate(message.data);

    // A browser may freeze a hidden tab, so the tab in use takes over as the leader.
    const takeOver = () => {
      if (!document.hidden && !this.#isLeader) void this.#lead({ steal: true });
    };
    addEventListener("focus", takeOver);
    document.addEventListener("visibilitychange", takeOver);
    void this.#lead({ steal: true });
  }

  /**
   * Delivers `update` in every tab of this credential.
   * @param {Update} update
   */
  #publish(update) {
    this.#otherTabs.postMessage(update);
    this.#listeners.onUpdate(update);
  }

  /**
   * Acquires the credential's lock, and follows the node for as long as this tab holds it.
   * @param {{steal: boolean}} options With `steal`, takes the lock from its holder instead of waiting for it.
   */
  async #lead({ steal }) {
    this.#leadership?.abort();
    this.#leadership = new AbortController();
    const { signal } = this.#leadership;

    try {
      await navigator.locks.request(this.#session.device.credential, steal ? { steal } : { signal }, () => {
        this.#isLeader = true;
        this.#lastEventId = "";
        return this.#followNode(signal);
      });
    } catch {
      if (signal.aborted) return;
      // Another tab stole the lock. Queue for it, so that this tab leads again if that tab closes.
      this.#isLeader = false;
      void this.#lead({ steal: false });
    }
  }

  /**
   * Streams or polls until `signal` is aborted, and reconnects with exponential backoff.
   * @param {AbortSignal} signal
   */
  async #followNode(signal) {
    for (let backoffMs = MIN_BACKOFF_MS; !signal.aborted; backoffMs = Math.min(2 * backoffMs, MAX_BACKOFF_MS)) {
      try {
        const streamed = await this.#streamInFreeSlot(signal);
        if (!streamed) {
          await this.#pollOnce();
          continue;
        }
        backoffMs = MIN_BACKOFF_MS;
      } catch (error) {
        if (hasErrorCode(error, "signed_out")) return;
      }

      if (!signal.aborted) this.#publish({ connected: false });
      await sleep(backoffMs);
    }
  }

  /** Checks that the node is reachable, and then has every view reload. */
  async #pollOnce() {
    await this.#session.get("/me");
    this.#publish({ connected: true });
    await sleep(POLL_INTERVAL_MS);
  }

  /**
   * Returns true once a stream has ended, or false if no stream could be opened.
   * @param {AbortSignal} signal
   */
  async #streamInFreeSlot(signal) {
    for (let slot = 0; slot < MAX_STREAMS; slot++) {
      const streamed = await navigator.locks.request(
        `stream ${slot}`,
        { ifAvailable: true },
        (lock) => lock && this.#readStream(signal),
      );
      if (streamed) return true;
    }
    return false;
  }

  /**
   * Reads the stream to its end. Returns false if the tenant already has its quota of subscribers.
   * @param {AbortSignal} leadership
   */
  async #readStream(leadership) {
    const idle = new AbortController();
    const startIdleTimer = () => setTimeout(() => idle.abort(), IDLE_TIMEOUT_MS);
    let idleTimer = startIdleTimer();

    try {
      const response = await this.#session.send("/approvals/stream", {
        signal: AbortSignal.any([leadership, idle.signal]),
        headers: { "last-event-id": this.#lastEventId },
      });
      this.#publish({ connected: true });

      const reader = response.body?.pipeThrough(new TextDecoderStream()).getReader();
      let incompleteEvent = "";
      for (;;) {
        const chunk = await reader?.read();
        if (!chunk || chunk.done) return true;
        clearTimeout(idleTimer);
        idleTimer = startIdleTimer();

        const events = (incompleteEvent + chunk.value).split("\n\n");
        incompleteEvent = events.pop() ?? "";
        this.#handleEvents(events);
      }
    } catch (error) {
      if (hasErrorCode(error, "quota_exceeded")) return false;
      throw error;
    } finally {
      clearTimeout(idleTimer);
    }
  }

  /** @param {string[]} events The text of complete server-sent events. */
  #handleEvents(events) {
    /** @type {FrameData[]} */
    const frames = [];
    for (const line of events.flatMap((event) => event.split("\n"))) {
      if (line.startsWith("id:")) this.#lastEventId = line.slice("id:".length).trim();
      if (line.startsWith("data:")) frames.push(JSON.parse(line.slice("data:".length)));
    }
    if (frames.length === 0) return;

    // Only a `lagged` frame has no request id. It means that events were missed.
    const lagged = frames.some((frame) => !frame.pending_id);
    this.#publish({ connected: true, ids: lagged ? undefined : frames.map((frame) => frame.pending_id) });
    this.#listeners.onNewRequests(frames.filter((frame) => frame.event === "approval_requested"));
  }
}
