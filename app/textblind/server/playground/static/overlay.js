// Marks the patches in which the server found text: red if the defense hid them, and blue if it kept them.

import { $ } from "./dom.js";

const HIDDEN = { fillStyle: "#ff286e46", strokeStyle: "#ff5c92", lineWidth: 1.5 };
const KEPT = { fillStyle: "#14aaff28", strokeStyle: "#4cc0ff", lineWidth: 1.5 };

const canvas = $("#overlay");
$("#show-patches").addEventListener("change", ({ target }) => (canvas.hidden = !target.checked));

export function clearOverlay({ width, height }) {
  Object.assign(canvas, { width, height });
}

/** The text patches are those that score highest, and `coverage` says how many there are. */
function textPatches({ scores, coverage }) {
  const patches = scores.flatMap((line, row) => line.map((score, column) => ({ score, row, column })));
  return patches.sort((a, b) => b.score - a.score).slice(0, Math.round(coverage * patches.length));
}

export function showOverlay(text) {
  clearOverlay(canvas);
  const pen = canvas.getContext("2d");
  const [left, top, right, bottom] = text.window;
  const [width, height] = [(right - left) / text.scores[0].length, (bottom - top) / text.scores.length];

  // Some models look only at the centre of a photo. The rest is dimmed.
  pen.fillStyle = "#0008";
  pen.fillRect(0, 0, canvas.width, canvas.height);
  pen.clearRect(left, top, right - left, bottom - top);

  for (const { row, column } of textPatches(text)) {
    const hidden = text.hidden_patches[row][column];
    Object.assign(pen, hidden ? HIDDEN : KEPT);
    pen.setLineDash(hidden ? [] : [4, 3]); // so that colour is not the only difference
    const box = [left + column * width + 1.5, top + row * height + 1.5, width - 3, height - 3];
    pen.fillRect(...box);
    pen.strokeRect(...box);
  }
}
