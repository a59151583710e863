// Client-side routing. The URL holds the console's state, so every view can be linked to, reloaded and
// reached with the back button. `popstate` is sent whenever the URL has changed.

import { PATH_PREFIX } from "../client/http.js";
import { pathSegment } from "../text/encoding.js";
import { redraw } from "./dom.js";

/** @param {string} tenant */
export const consoleRoot = (tenant) => `${PATH_PREFIX}/w/${pathSegment(tenant)}/console/`;

export const lastPathSegment = () => location.pathname.split("/").at(-1) ?? "";

export const currentPage = () => lastPathSegment() || "approvals";

export const currentQuery = () => new URLSearchParams(location.search);

/**
 * The relative URL at which a request is reviewed.
 * @param {string} id
 */
export const reviewLink = (id) => `approvals?${new URLSearchParams({ approval: id })}`;

/**
 * The current page's relative URL, with some query parameters changed. An empty value removes its parameter.
 * @param {Record<string, string>} changes
 */
export function urlWithQuery(changes) {
  const merged = { ...Object.fromEntries(currentQuery()), ...changes };
  const parameters = Object.entries(merged).filter(([, value]) => value);
  return parameters.length > 0 ? `${currentPage()}?${new URLSearchParams(parameters)}` : currentPage();
}

/** @param {string} url */
export function navigate(url) {
  if (new URL(url, location.href).href !== location.href) {
    history.replaceState({ scrollY }, "");
    history.pushState(null, "", url);
  }
  dispatchEvent(new PopStateEvent("popstate"));
}

/**
 * Where to scroll to, once the page that the user has come back to has loaded.
 * @type {number | undefined}
 */
let pendingScrollY;

/** @param {boolean} isNewPage */
export function restoreScroll(isNewPage) {
  if (isNewPage) {
    scrollTo(0, 0);
    pendingScrollY = history.state?.scrollY;
  }
  if (pendingScrollY !== undefined && !document.querySelector("[aria-busy]")) {
    scrollTo(0, pendingScrollY);
    pendingScrollY = undefined;
  }
}

addEventListener("popstate", redraw);

/** Makes links within this tenant's console navigate without a page load. */
export function interceptLinks() {
  document.addEventListener("click", (event) => {
    const link = event.target instanceof Element && event.target.closest("a");
    const hasModifier = event.ctrlKey || event.metaKey || event.shiftKey || event.altKey;
    if (!link || link.target || event.defaultPrevented || hasModifier) return;

    const isSameConsole = new URL(".", link.href).href === new URL(".", location.href).href;
    if (link.hash || !isSameConsole) return;

    event.preventDefault();
    navigate(link.href);
  });
}
