// The address is the console's state: every view can be linked to, reloaded and gone back to.

import { PREFIX } from "../node/http.js";

/** @param {string} tenant */
export const homeOf = (tenant) => `${PREFIX}/w/${encodeURIComponent(tenant)}/console/`;

export const currentPage = () => location.pathname.split("/").at(-1) || "approvals";

export const currentQuery = () => new URLSearchParams(location.search);

/** @param {string} id */
export const reviewLink = (id) => `approvals?${new URLSearchParams({ approval: id })}`;

/**
 * This page's address, with some parameters changed. An empty one is left out.
 * @param {Record<string, string>} changes
 */
export function here(changes) {
  const query = Object.entries({ ...Object.fromEntries(currentQuery()), ...changes }).filter(([, value]) => value);
  return `${currentPage()}${query.length ? `?${new URLSearchParams(query)}` : ""}`;
}

/** @param {string} address */
export function go(address) {
  if (new URL(address, location.href).href !== location.href) history.pushState(null, "", address);
  dispatchEvent(new PopStateEvent("popstate"));
}

/** Has links within this tenant's console change the page without loading it again. */
export function followLinks() {
  document.addEventListener("click", (event) => {
    const link = event.target instanceof Element && event.target.closest("a");
    if (!link || event.defaultPrevented || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
    if (link.hash || new URL(".", link.href).href !== new URL(".", location.href).href) return;
    event.preventDefault();
    go(link.href);
  });
}
