// Encodes bytes as text.

/**
 * Encodes without padding.
 * @param {ArrayBuffer} bytes
 */
export function base64url(bytes) {
  const base64 = btoa(String.fromCharCode(...new Uint8Array(bytes)));
  return base64.replaceAll("+", "-").replaceAll("/", "_").replaceAll("=", "");
}

/** @param {ArrayBuffer} bytes */
export function hex(bytes) {
  return Array.from(new Uint8Array(bytes), (byte) => byte.toString(16).padStart(2, "0")).join("");
}

/**
 * A proxy may decode `%40` on the way, and a signature covers the path as the node receives it. So the characters
 * that a name can have are left as they are.
 * @param {string} text
 */
export const pathSegment = (text) => encodeURIComponent(text).replace(/%(40|2B|3A)/g, decodeURIComponent);
