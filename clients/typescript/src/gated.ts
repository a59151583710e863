import type { ApprovalOptions, Call, Client, Release } from "./client.js";

export interface GatedOptions<A> extends Omit<ApprovalOptions, "key">, Pick<Call, "namespace" | "session"> {
  /** Names the work. Calls with the same key share one request and run at most once, across all processes. */
  key?: (args: A) => string;
}

/** Returns a function that submits its one argument as a call of `action`, and calls `run` once that is approved. */
export function gated<A, R>(
  client: Client,
  action: string,
  run: (args: A, release: Release) => R | PromiseLike<R>,
  options: GatedOptions<A> = {},
): (args: A) => Promise<R> {
  const { key, namespace, session, ...waiting } = options;
  return async (args) => {
    const name = key?.(args);
    // A key that came out undefined would silently give each retry a request of its own.
    if (key && (typeof name !== "string" || !name)) throw new TypeError("key must return a string that is not empty");
    return client.approved({ action, arguments: args, namespace, session }, run, {
      ...waiting,
      key: name === undefined ? undefined : JSON.stringify([action, namespace ?? "default", name]),
    });
  };
}
