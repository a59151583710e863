// Times as people say them. Each element here keeps itself up to date, by the node's clock.

import { now } from "../node/clock.js";
import { h } from "../ui/dom.js";

/** A deadline that is nearer than this is shown as urgent. */
const SOON = 60_000;

/** @param {number} milliseconds */
export function duration(milliseconds) {
  const seconds = Math.max(0, Math.floor(milliseconds / 1000));
  if (seconds < 1) return "< 1 s";
  if (seconds < 100) return `${seconds} s`;
  if (seconds < 100 * 60) return `${Math.round(seconds / 60)} min`;
  if (seconds < 48 * 3600) return `${Math.round(seconds / 3600)} h`;
  return `${Math.round(seconds / 86400)} days`;
}

const FULL = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium" });

/** @param {string} at */
export const moment = (at) => h("time", { datetime: at }, FULL.format(new Date(at)));

/** @param {HTMLElement} element */
function tick(element) {
  const ahead = Date.parse(element.getAttribute("datetime") ?? "") - now();
  const past = ahead > -5000 ? "just now" : `${duration(-ahead)} ago`;
  const left = ahead > 0 ? `${duration(ahead)} left` : "time is up";
  const text = element.dataset.tells === "left" ? left : past;
  if (element.textContent !== text) element.textContent = text;
  element.classList.toggle("urgent", element.dataset.tells === "left" && ahead < SOON);
  return element;
}

/** @param {string} at @param {"ago" | "left"} tells */
const ticking = (at, tells) => tick(h("time", { datetime: at, title: FULL.format(new Date(at)), "data-tells": tells }));

/** @param {string} at */
export const ago = (at) => ticking(at, "ago");

/** @param {string} deadline */
export const timeLeft = (deadline) => ticking(deadline, "left");

setInterval(() => {
  for (const element of document.querySelectorAll("time")) if (element.dataset.tells) tick(element);
}, 1000);
