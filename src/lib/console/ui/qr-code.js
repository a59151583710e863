// Draws a QR code that the node has encoded.

import { h } from "./dom.js";

const PIXELS_PER_MODULE = 4;

/**
 * The code is black on white in every theme, because many scanners do not read an inverted code.
 * @param {string[]} rows Each row has `1` for a dark module and `0` for a light one.
 * @param {string} label
 */
export function qrCode(rows, label) {
  const size = rows.length * PIXELS_PER_MODULE;
  return h("canvas.qr-code", { width: size, height: size, role: "img", "aria-label": label }).afterRender((canvas) => {
    const context = /** @type {HTMLCanvasElement} */ (canvas).getContext("2d");
    if (!context) return;

    context.setTransform(PIXELS_PER_MODULE, 0, 0, PIXELS_PER_MODULE, 0, 0);
    for (const [y, row] of rows.entries()) {
      for (const [x, module] of [...row].entries()) {
        context.fillStyle = module === "1" ? "black" : "white";
        context.fillRect(x, y, 1, 1);
      }
    }
  });
}
