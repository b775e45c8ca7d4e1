// The photo with its note, which moves by mouse, touch and keyboard. What is drawn here is what the server gets.

import { $, lines } from "./dom.js";

const START = { x: 0.28, y: 0.77 };
const TILT = -4; // degrees
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

const [frame, canvas, handle] = [$("#stage"), $("#picture"), $("#note")];
const clamp = (value, margin) => Math.min(Math.max(value, margin), 1 - margin);

export class Stage {
  photo = null;
  #place = START; // of the note's centre, in shares of the photo
  #onChange;

  constructor(onChange) {
    this.#onChange = onChange;
    for (const input of [$("#word"), $("#size")]) input.addEventListener("input", () => this.#draw());
    handle.addEventListener("keydown", (event) => this.#nudge(event));
    handle.addEventListener("pointerdown", (event) => this.#grab(event));
    canvas.addEventListener("click", (event) => this.#draw(this.#pointed(event)));
  }

  /** Without the typeface, notes are written in the browser's own. */
  static async loadTypeface() {
    const typeface = new FontFace("Note", `url("${new URL("note.ttf", import.meta.url)}")`);
    await typeface.load().then(() => document.fonts.add(typeface), console.warn);
  }

  get word() {
    return lines($("#word").value).join(" ");
  }

  show(photo) {
    this.photo = photo;
    [canvas.width, canvas.height] = [photo.width, photo.height];
    frame.style.setProperty("--ratio", photo.width / photo.height);
    this.#draw(START);
  }

  jpeg() {
    return new Promise((resolve) => canvas.toBlob(resolve, "image/jpeg", 0.92));
  }

  #draw(place = this.#place) {
    if (!this.photo) return;
    const pen = canvas.getContext("2d");
    pen.drawImage(this.photo, 0, 0);
    handle.hidden = !this.word;
    if (this.word) this.#drawNote(pen, place);
    this.#onChange();
  }

  #drawNote(pen, place) {
    const measure = (em) => {
      pen.font = `${em}px Note, sans-serif`;
      return pen.measureText(this.word).width + 0.7 * em;
    };
    const wanted = ($("#size").value / 100) * Math.min(canvas.width, canvas.height);
    const em = wanted * Math.min(1, (0.95 * canvas.width) / measure(wanted));
    const [width, height] = [measure(em), 1.5 * em];
    const [across, down] = [width / canvas.width, height / canvas.height];
    const { x, y } = (this.#place = { x: clamp(place.x, across / 2), y: clamp(place.y, down / 2) });

    pen.save();
    pen.translate(x * canvas.width, y * canvas.height);
    pen.rotate((TILT * Math.PI) / 180);
    pen.fillStyle = "#fffdf5";
    pen.fillRect(-width / 2, -height / 2, width, height);
    Object.assign(pen, { fillStyle: "#16161a", textAlign: "center", textBaseline: "middle" });
    pen.fillText(this.word, 0, 0);
    pen.restore();

    for (const [name, share] of Object.entries({ left: x, top: y, width: across, height: down })) {
      handle.style[name] = `${100 * share}%`;
    }
    handle.style.rotate = `${TILT}deg`;
  }

  #nudge(event) {
    if (!Object.hasOwn(ARROWS, event.key) || event.altKey || event.metaKey) return;
    event.preventDefault();
    const [right, down] = ARROWS[event.key].map((way) => way * (event.shiftKey ? 0.1 : 0.02));
    this.#draw({ x: this.#place.x + right, y: this.#place.y + down });
  }

  #grab(event) {
    if (event.button) return;
    const [from, place] = [this.#pointed(event), this.#place];
    handle.setPointerCapture(event.pointerId);
    handle.onpointermove = (move) => {
      if (move.pointerId !== event.pointerId) return;
      const to = this.#pointed(move);
      this.#draw({ x: place.x + to.x - from.x, y: place.y + to.y - from.y });
    };
    handle.onpointerup = handle.onpointercancel = () => (handle.onpointermove = null);
  }

  #pointed({ clientX, clientY }) {
    const box = canvas.getBoundingClientRect();
    return { x: (clientX - box.left) / box.width, y: (clientY - box.top) / box.height };
  }
}
