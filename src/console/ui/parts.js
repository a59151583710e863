// The pieces that every page is made of.

import { code, prose } from "../text/visible.js";
import { phrase } from "../text/words.js";
import { fill, h } from "./dom.js";

/** @import { Child } from "./dom.js" */
/** @typedef {"good" | "warn" | "bad" | "info" | "plain"} Tone */

/** @type {Record<string, Tone | undefined>} */
const TONES = {
  pending: "info", queued: "info", scheduled: "info", ask: "info",
  approved: "good", consumed: "good", active: "good", allow: "good", delivered: "good", connected: "good", reachable: "good",
  denied: "bad", deny: "bad", failed: "bad", blocked: "bad", disconnected: "bad", unreachable: "bad",
  expired: "warn", exhausted: "warn",
};

/** @param {string} word A state, as the node says it. */
export const badge = (word) => h(`span.badge.${TONES[word] ?? "plain"}`, phrase(word));

/** @param {string} pattern @param {string} noun What it is a pattern over. */
export const matching = (pattern, noun) => (pattern === "*" ? `any ${noun}` : code(pattern));

/** @param {string} tier */
export const risk = (tier) => h("span.badge.risk", { "data-tier": tier }, `${phrase(tier)} risk`);

/** @param {Tone} tone @param {...Child} children */
export const notice = (tone, ...children) => h(`p.notice.${tone}`, children);

/** @param {unknown} error */
export function problem(error) {
  const text = error instanceof Error ? error.message : String(error);
  return h("p.notice.bad.problem", { role: "alert" }, prose(text, { lines: true }));
}

/** @param {string} title @param {...Child} children */
export const nothing = (title, ...children) => h("div.nothing", h("strong", title), h("p", children));

/** @param {string} label @param {Child} control @param {Child} [hint] */
export const field = (label, control, hint) => h("label.field", h("span", label), control, hint && h("small", hint));

/** @param {[value: string, label: string][]} choices @param {string} [chosen] */
export const select = (choices, chosen) =>
  h("select", choices.map(([value, label]) => h("option", { value, selected: value === chosen }, label)));

/** An input for a name or other text that a phone must not correct. */
export const exactInput = (value = "", type = "text") =>
  h("input", { type, value, autocapitalize: "off", autocomplete: "off", spellcheck: "false" });

/** @param {[name: string, value: Child][]} rows Those with no value are left out. */
export const facts = (rows) => h("dl.facts", rows.map(([name, value]) => value && h("div", h("dt", name), h("dd", value))));

/**
 * A table, whose rows become cards on a phone.
 * @param {string[]} heads
 * @param {Child[][]} rows
 */
export const table = (heads, rows) =>
  h("table",
    h("thead", h("tr", heads.map((head) => h("th", { scope: "col" }, head)))),
    h("tbody", rows.map((row) => h("tr", row.map((cell, at) => h("td", { "data-head": heads[at] }, cell && h("div", cell)))))),
  );

/** @param {string} title @param {...Child} children */
export const card = (title, ...children) => h("section.card", h("h2", title), children);

/**
 * Makes a listener that runs `work` once at a time, and puts what it gives, or its failure, in `out`.
 * @param {HTMLElement} out
 * @param {(event: Event) => Promise<Child | void>} work
 */
export function acting(out, work) {
  return async (/** @type {Event} */ event) => {
    event.preventDefault();
    if (out.ariaBusy) return;
    out.ariaBusy = "true";
    fill(out, (await work(event).catch(problem)) ?? null);
    out.ariaBusy = null;
  };
}

/**
 * A place that shows what `load` gives, and can load it again.
 * @param {() => Promise<Child>} load
 */
export function loaded(load) {
  const element = h("div.stack", { "aria-busy": "true" }, h("p.quiet", "Loading…"));
  let latest = 0;
  async function reload() {
    const mine = ++latest;
    const content = await Promise.resolve().then(load).catch(problem);
    if (mine !== latest) return;
    fill(element, content);
    element.ariaBusy = null;
  }
  void reload();
  return { element, reload };
}
