// Canonical JSON, which the node and this package write byte for byte the same.
//
// The form is that of RFC 8785, except that integers within 64 bits keep every digit. A value that JSON would change
// is refused, so that the call which people review is the call which runs.

import { isInteger, parse } from "lossless-json";

import { NotJson } from "./errors.js";

/** The same as the node's limit. It also stops the recursion on a value that contains itself. */
const MAX_NESTING = 64;

const LONE_SURROGATE = /\p{Surrogate}/u;

/** Like `JSON.parse`, except that an integer which a `number` cannot hold becomes a `bigint`. */
export function parseJson(text: string): unknown {
  const value: unknown = JSON.parse(text);
  if (!/\d{16}/.test(text)) return value;

  // lossless-json would turn a member named __proto__ into a prototype, so it only supplies the large integers.
  const exact = parse(text, null, (digits) => (isInteger(digits) && isRounded(Number(digits)) ? BigInt(digits) : 0));
  return withLargeIntegers(value, exact);
}

const isRounded = (value: number): boolean => Number.isInteger(value) && !Number.isSafeInteger(value);

function withLargeIntegers(value: unknown, exact: unknown): unknown {
  if (typeof value === "number") {
    if (typeof exact === "bigint") return exact;
    if (exact === 0) return value;
    throw new NotJson("a number under the key __proto__ cannot be read exactly");
  }
  if (typeof value !== "object" || value === null) return value;

  const restore = (item: unknown, key: string | number) => withLargeIntegers(item, Reflect.get(Object(exact), key));
  if (Array.isArray(value)) return value.map(restore);
  return Object.fromEntries(Object.entries(value).map(([key, item]) => [key, restore(item, key)]));
}

/** Serializes `value`, or throws `NotJson`. As in JSON, a property whose value is `undefined` is left out. */
export function canonicalJson(value: unknown): string {
  return serialize(value, 0, false);
}

/** Like `canonicalJson`, but also refuses a `number` that may be an integer which has already lost digits. */
export function exactJson(value: unknown): string {
  return serialize(value, 0, true);
}

function serialize(value: unknown, depth: number, mustBeExact: boolean): string {
  if (value === null || typeof value === "boolean") return String(value);
  if (typeof value === "bigint") return serializeInteger(value);
  if (typeof value === "string") {
    if (LONE_SURROGATE.test(value)) throw new NotJson("a string has half of a surrogate pair");
    return JSON.stringify(value);
  }
  if (typeof value === "number") {
    if (!Number.isFinite(value)) throw new NotJson(`${value} is not JSON`);
    if (mustBeExact && isRounded(value) && Math.abs(value) <= 2 ** 64) {
      throw new NotJson("an integer above 2^53 has lost digits as a number: pass it as a bigint or a string");
    }
    return JSON.stringify(value);
  }

  if (depth === MAX_NESTING) throw new NotJson(`the value nests deeper than ${MAX_NESTING} levels`);
  const inner = (item: unknown) => serialize(item, depth + 1, mustBeExact);
  if (Array.isArray(value)) return `[${Array.from(value, inner).join(",")}]`;
  if (!isPlainObject(value)) {
    const type = typeof value === "object" ? value.constructor?.name : typeof value;
    throw new NotJson(`a value of type ${type} is not JSON: use a string, number, array or plain object`);
  }
  const members = Object.entries(value).filter(([, item]) => item !== undefined);
  members.sort(([first], [second]) => (first < second ? -1 : 1));
  return `{${members.map(([key, item]) => `${inner(key)}:${inner(item)}`).join(",")}}`;
}

/** An object from another realm, such as a test runner's sandbox, has another `Object.prototype`. */
function isPlainObject(value: unknown): value is object {
  if (typeof value !== "object" || value === null) return false;
  const prototype: unknown = Object.getPrototypeOf(value);
  return prototype === null || Object.getPrototypeOf(prototype) === null;
}

function serializeInteger(value: bigint): string {
  if (value >= -(2n ** 63n) && value < 2n ** 64n) return String(value);

  // The node reads a larger integer as a double, so the double must print as the same number.
  const nearest = Number(value);
  if (nearest.toLocaleString("en-US", { useGrouping: false }) !== String(value)) {
    throw new NotJson("an integer beyond 64 bits would lose digits: send it as a string");
  }
  return JSON.stringify(nearest);
}

export const utf8 = (text: string): Uint8Array<ArrayBuffer> => new TextEncoder().encode(text);

export function hex(bytes: ArrayBuffer): string {
  return Array.from(new Uint8Array(bytes), (byte) => byte.toString(16).padStart(2, "0")).join("");
}

/** The SHA-256 of the canonical JSON of `value`, in hex. */
export async function digest(value: unknown): Promise<string> {
  return hex(await crypto.subtle.digest("SHA-256", utf8(canonicalJson(value))));
}

export interface DigestFields {
  action: string;
  agent_id: string;
  arguments?: unknown;
  context?: unknown;
  namespace: string;
  salt?: string | null;
  tenant: string;
}

/** The digest that votes and receipts name. Any other fields of `call` are ignored. */
export function callDigest(call: DigestFields): Promise<string> {
  const { action, agent_id, arguments: args = {}, context, namespace, salt, tenant } = call;
  return digest({ action, agent_id, arguments: args, context: context ?? undefined, namespace, salt, tenant });
}
