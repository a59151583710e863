// One exchange with the node. Whatever goes wrong comes back as a `Refusal` that people can read.

import { parse } from "../text/json.js";
import { learnFrom } from "./clock.js";

const [, prefix = "", tenant] = /^(.*?)(?:\/w\/([^/]+))?\/console\/[^/]*$/.exec(location.pathname) ?? [];

/** What a proxy puts before the node's own paths. */
export const PREFIX = prefix;
/** The tenant in this page's address, if it names one. */
export const NAMED_TENANT = tenant && decodeURIComponent(tenant).toLowerCase();

/** How long the node is given to answer. */
const PATIENCE = 30_000;

export class Refusal extends Error {
  /**
   * @param {string} code
   * @param {string} message
   * @param {string} [status] That of the request which a conflict is about.
   */
  constructor(code, message, status) {
    super(message);
    this.code = code;
    this.status = status;
  }
}

/** @param {unknown} error @param {...string} codes @returns {error is Refusal} */
export const refused = (error, ...codes) => error instanceof Refusal && codes.includes(error.code);

/** @param {string} path @param {RequestInit} init */
export async function exchange(path, init) {
  const doubt = init.method === "GET" ? "" : ", so this may or may not have been done";
  const lost = new Refusal("unavailable", `The node cannot be reached${doubt}. Check the connection.`);
  const options = { signal: AbortSignal.timeout(PATIENCE), ...init, cache: /** @type {const} */ ("no-store") };
  const response = await fetch(PREFIX + path, options).catch(() => Promise.reject(lost));
  learnFrom(response);
  if (response.ok) return response;
  const said = await response.json().catch(() => null);
  throw typeof said?.error === "string" ? new Refusal(said.code, said.error, said.status) : lost;
}

/**
 * @param {Response} response
 * @returns {Promise<unknown>} `null` if it has no body.
 */
export const read = async (response) => parse((await response.text()) || "null");
