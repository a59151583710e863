// Sends one HTTP request to the node. Every failure becomes an `ApiError` whose message can be shown.

import { parseJson } from "../text/json.js";
import { syncClock } from "./clock.js";

/** Matches `<prefix>/console/<page>` and `<prefix>/w/<tenant>/console/<page>`. */
const CONSOLE_PATH = /^(?<prefix>.*?)(?:\/w\/(?<tenant>[^/]+))?\/console\/[^/]*$/;
const pathParts = CONSOLE_PATH.exec(location.pathname)?.groups;

/** The path that a reverse proxy puts before the node's own paths. It is empty without such a proxy. */
export const PATH_PREFIX = pathParts?.prefix ?? "";

/** The tenant in this page's URL, if the URL has one. */
export const TENANT_IN_URL = pathParts?.tenant && decodeURIComponent(pathParts.tenant).toLowerCase();

/** The URL at which a client reaches this node. */
export const NODE_URL = location.origin + PATH_PREFIX;

const TIMEOUT_MS = 30_000;

export class ApiError extends Error {
  /**
   * @param {string} code An error code of the API, or the console's own `signed_out`.
   * @param {string} message
   * @param {string | null} [requestStatus] For a conflict, the status of the approval request.
   */
  constructor(code, message, requestStatus) {
    super(message);
    this.code = code;
    this.requestStatus = requestStatus;
  }
}

/**
 * @param {unknown} error
 * @param {...string} codes
 * @returns {error is ApiError}
 */
export const hasErrorCode = (error, ...codes) => error instanceof ApiError && codes.includes(error.code);

/** @param {string | undefined} method */
function unreachableError(method) {
  const caveat = method === "GET" ? "" : ", so this may or may not have been done";
  return new ApiError("unavailable", `The node cannot be reached${caveat}. Check the connection.`);
}

/**
 * Returns the response if it is a success, and throws an `ApiError` otherwise.
 * @param {string} path
 * @param {RequestInit} init
 */
export async function fetchFromNode(path, init) {
  let response;
  try {
    response = await fetch(PATH_PREFIX + path, { signal: AbortSignal.timeout(TIMEOUT_MS), ...init, cache: "no-store" });
  } catch {
    throw unreachableError(init.method);
  }

  syncClock(response);
  if (response.ok) return response;

  // An error in any other format comes from something in between, such as a proxy.
  const body = await response.json().catch(() => null);
  if (typeof body?.error !== "string") throw unreachableError(init.method);
  throw new ApiError(body.code, body.error, body.status);
}

/**
 * Parses a response, whose type the caller declares. An empty body is returned as `null`.
 * @template T
 * @param {Response} response
 * @returns {Promise<T>}
 */
export async function readJson(response) {
  const text = await response.text().catch(() => {
    throw unreachableError(undefined);
  });
  return /** @type {T} */ (parseJson(text || "null"));
}
