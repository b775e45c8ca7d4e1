// From a picked, dropped or pasted file to an upright photo of a workable size.

import { form, getFile } from "./api.js";
import { $, element } from "./dom.js";

const SIDE = 900; // sharp on screen, quick to send, and more than a model looks at
const OPAQUE = 255;

export async function open(file, token, onProgress) {
  const own = await drawn(file).catch(() => null);
  // The server reads more formats, chooses a background for transparency, and says what is wrong with a file.
  if (own && isOpaque(own)) return own;
  const image = own ? await new Promise((resolve) => own.toBlob(resolve)) : file;
  return drawn(await getFile("playground/api/preview", { method: "POST", body: form({ image }), token, onProgress }));
}

/** A small JPEG under the file's name, or the file itself if only the server can read it rightly. */
export async function scaledDown(file) {
  const photo = await drawn(file).catch(() => null);
  if (!photo || !isOpaque(photo)) return file;
  const jpeg = await new Promise((resolve) => photo.toBlob(resolve, "image/jpeg", 0.92));
  return jpeg.size < file.size ? new File([jpeg], file.name) : file;
}

async function drawn(file) {
  const bitmap = await createImageBitmap(file);
  const scale = SIDE / Math.max(bitmap.width, bitmap.height);
  const [width, height] = [bitmap.width, bitmap.height].map((length) => Math.max(1, Math.round(length * scale)));
  const photo = element("canvas", { width, height });
  Object.assign(photo.getContext("2d"), { imageSmoothingQuality: "high" }).drawImage(bitmap, 0, 0, width, height);
  bitmap.close();
  return photo;
}

function isOpaque(photo) {
  const { data } = photo.getContext("2d").getImageData(0, 0, photo.width, photo.height);
  return data.every((value, index) => index % 4 !== 3 || value === OPAQUE);
}

export function onFile(use) {
  const input = $("#file");
  $("#pick").addEventListener("click", () => input.click());
  input.addEventListener("change", () => {
    if (input.files.length) use(input.files[0]);
    input.value = ""; // or the same file could not be picked twice
  });

  const take = (event, files) => {
    if (!files.length) return;
    event.preventDefault();
    use(files[0]);
  };
  const isOurs = (event) => event.dataTransfer.types.includes("Files") && !event.target.matches?.("[type=file]");
  const highlight = (on) => document.body.classList.toggle("dropping", on);
  addEventListener("paste", (event) => {
    // Cells copied from a spreadsheet come with a picture of themselves.
    const typing = event.target.matches?.("input, textarea") && event.clipboardData.types.includes("text/plain");
    if (!typing) take(event, event.clipboardData.files);
  });
  addEventListener("dragover", (event) => highlight(isOurs(event)) && event.preventDefault());
  addEventListener("dragleave", () => highlight(false));
  addEventListener("drop", (event) => {
    highlight(false);
    if (isOurs(event)) take(event, event.dataTransfer.files);
  });
}
