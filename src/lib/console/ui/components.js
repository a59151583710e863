// Small stateless components that the pages share.

import { errorMessage, humanize, shortId } from "../text/format.js";
import { code, prose } from "../text/untrusted.js";
import { h } from "./dom.js";
import { reviewLink } from "./router.js";

/** @import { Child } from "./dom.js" */
/**
 * The colour scheme of a badge or notice.
 * @typedef {"good" | "warn" | "bad" | "info" | "plain"} Tone
 */

/** @type {Record<string, Tone | undefined>} */
const STATUS_TONES = {
  pending: "info",
  queued: "info",
  scheduled: "info",
  ask: "info",
  approved: "good",
  consumed: "good",
  active: "good",
  allow: "good",
  delivered: "good",
  connected: "good",
  reachable: "good",
  denied: "bad",
  deny: "bad",
  failed: "bad",
  failing: "bad",
  suspended: "bad",
  refused: "bad",
  blocked: "bad",
  disconnected: "bad",
  unreachable: "bad",
  expired: "warn",
  exhausted: "warn",
  covers_nothing: "warn",
};

/** @param {string} status The state of a request, grant, credential, delivery or connection, or a rule's effect. */
export const statusBadge = (status) => h(`span.badge.${STATUS_TONES[status] ?? "plain"}`, humanize(status));

/** @param {string} tier */
export const riskBadge = (tier) => h("span.badge.risk", { "data-tier": tier }, `${humanize(tier)} risk`);

/**
 * @param {string} pattern
 * @param {string} noun What the pattern matches, such as "namespace".
 */
export const patternView = (pattern, noun) => (pattern === "*" ? `any ${noun}` : code(pattern));

/**
 * A link to a request, labelled with its short id.
 * @param {string} id
 */
export const requestLink = (id) => h("a", { href: reviewLink(id) }, code(shortId(id)));

/**
 * @param {string} id
 * @param {string} label
 */
export const grantLink = (id, label) => h("a", { href: `grants?${new URLSearchParams({ id })}` }, label);

/**
 * @param {Tone} tone
 * @param {...Child} children
 */
export const notice = (tone, ...children) => h(`p.notice.${tone}`, children);

/** @param {unknown} error */
export function errorNotice(error) {
  return h("p.notice.bad.error", { role: "alert" }, prose(errorMessage(error), { multiline: true }));
}

/**
 * @param {string} title
 * @param {...Child} children
 */
export const emptyState = (title, ...children) => h("div.empty-state", h("strong", title), h("p", children));

/**
 * @param {string} title
 * @param {Child} description
 * @param {...Child} controls
 */
export function pageHeader(title, description, ...controls) {
  return h("header", h("div.grow", h("h1", title), h("p.muted", description)), h("div.buttons", controls));
}

/**
 * @param {string} title
 * @param {...Child} children
 */
export const card = (title, ...children) => h("section.card", h("h2", title), children);

/**
 * A form control with its label.
 * @param {string} label
 * @param {Child} control
 * @param {Child} [hint]
 */
export const field = (label, control, hint) => h("label.field", h("span", label), control, hint && h("small", hint));

/** @param {Record<string, Child>} values Values by their labels. Empty values are left out. */
export function definitionList(values) {
  const rows = Object.entries(values).map(([label, value]) => value && h("div", h("dt", label), h("dd", value)));
  return h("dl.definitions", rows);
}

/**
 * On a phone, the style sheet shows each row as a card and labels its cells from `data-heading`.
 * @param {string[]} headings
 * @param {{key: string | number, cells: Child[]}[]} rows
 */
export function table(headings, rows) {
  /**
   * @param {Child} content
   * @param {number} column
   */
  const cell = (content, column) => h("td", { "data-heading": headings[column] }, content && h("div", content));

  const headingCells = headings.map((heading) => h("th", { scope: "col" }, heading));
  const bodyRows = rows.map(({ key, cells }) => h("tr", { key }, cells.map(cell)));
  return h("table", h("thead", h("tr", headingCells)), h("tbody", bodyRows));
}
