// Formats durations and times. Times are in the browser's time zone, and relative times use the node's clock.

import { nodeTime } from "../client/clock.js";
import { h } from "../ui/dom.js";

/** A deadline that is nearer than this is styled as urgent. */
const URGENT_MS = 60_000;
/** A past time that is more recent than this is shown as "just now". */
const JUST_NOW_MS = 5000;

const DATE_AND_TIME = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium" });

/** @param {number} milliseconds */
export function formatDuration(milliseconds) {
  const seconds = Math.max(0, Math.floor(milliseconds / 1000));
  if (seconds < 1) return "< 1 s";
  if (seconds < 100) return `${seconds} s`;
  if (seconds < 100 * 60) return `${Math.round(seconds / 60)} min`;
  if (seconds < 48 * 3600) return `${Math.round(seconds / 3600)} h`;
  return `${Math.round(seconds / 86400)} days`;
}

/** @param {string} timestamp */
export const absoluteTime = (timestamp) =>
  h("time", { datetime: timestamp }, DATE_AND_TIME.format(new Date(timestamp)));

/**
 * An element such as "5 min ago".
 * @param {string} timestamp
 */
export function timeAgo(timestamp) {
  const elapsedMs = nodeTime() - Date.parse(timestamp);
  return relativeTime(timestamp, elapsedMs < JUST_NOW_MS ? "just now" : `${formatDuration(elapsedMs)} ago`);
}

/**
 * An element such as "5 min left".
 * @param {string} deadline
 */
export function timeLeft(deadline) {
  const remainingMs = Date.parse(deadline) - nodeTime();
  const text = remainingMs > 0 ? `${formatDuration(remainingMs)} left` : "time is up";
  return relativeTime(deadline, text, remainingMs < URGENT_MS);
}

/**
 * @param {string} timestamp
 * @param {string} text
 */
function relativeTime(timestamp, text, isUrgent = false) {
  const title = DATE_AND_TIME.format(new Date(timestamp));
  return h(isUrgent ? "time.urgent" : "time", { datetime: timestamp, title }, text);
}
