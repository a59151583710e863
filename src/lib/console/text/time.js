// Formats durations and times. Relative times update themselves every second, using the node's clock.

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
export const timeAgo = (timestamp) => relativeTime(timestamp, "ago");

/**
 * An element such as "5 min left".
 * @param {string} deadline
 */
export const timeLeft = (deadline) => relativeTime(deadline, "left");

/**
 * @param {string} timestamp
 * @param {"ago" | "left"} direction
 */
function relativeTime(timestamp, direction) {
  const title = DATE_AND_TIME.format(new Date(timestamp));
  const element = h("time", { datetime: timestamp, title, "data-relative": direction });
  updateRelativeTime(element);
  return element;
}

/** @param {HTMLTimeElement} element */
function updateRelativeTime(element) {
  const remainingMs = Date.parse(element.dateTime) - nodeTime();
  const isDeadline = element.dataset.relative === "left";

  let text;
  if (isDeadline) {
    text = remainingMs > 0 ? `${formatDuration(remainingMs)} left` : "time is up";
  } else {
    text = -remainingMs < JUST_NOW_MS ? "just now" : `${formatDuration(-remainingMs)} ago`;
  }

  if (element.textContent !== text) element.textContent = text;
  element.classList.toggle("urgent", isDeadline && remainingMs < URGENT_MS);
}

setInterval(() => {
  for (const element of document.querySelectorAll("time")) {
    if (element.dataset.relative) updateRelativeTime(element);
  }
}, 1000);
