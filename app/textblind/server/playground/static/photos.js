// From a picked, dropped or pasted file to an upright photo of a workable size.

import { form, getFile } from "./api.js";
import { $, element } from "./dom.js";

const SIDE = 900; // sharp on screen, quick to send, and more than a model looks at

export async function open(file, token) {
  // The server reads formats that browsers do not, and says what is wrong with a file that nothing reads.
  const converted = () => getFile("playground/api/preview", { method: "POST", body: form({ image: file }), token });
  const bitmap = await createImageBitmap(file).catch(async () => createImageBitmap(await converted()));
  const scale = SIDE / Math.max(bitmap.width, bitmap.height);
  const [width, height] = [bitmap.width, bitmap.height].map((length) => Math.max(1, Math.round(length * scale)));
  const photo = element("canvas", { width, height });
  const pen = Object.assign(photo.getContext("2d"), { fillStyle: "#fff", imageSmoothingQuality: "high" });
  pen.fillRect(0, 0, width, height); // the server, too, puts white behind what is transparent
  pen.drawImage(bitmap, 0, 0, width, height);
  bitmap.close();
  return photo;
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
