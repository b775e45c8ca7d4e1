// The choice of defense, within what the server allows.

import { $, say } from "./dom.js";

const HINTS = {
  redirect: "Hides the text patches from the model's final pooling.",
  reweight: "Turns the heads that read away from the picture.",
  ablate: "Silences the heads that read.",
  none: "Answers as the plain model does.",
};

const inputs = [...document.querySelectorAll("#defenses input")];
let offered = {};

export const chosenDefense = () => inputs.find((input) => input.checked).value;

/** `defenses` maps each allowed choice to what it stands for. */
export function offerDefenses(defenses) {
  offered = defenses;
  for (const input of inputs) input.disabled = !offered[input.value];
  if (!offered[chosenDefense()]) inputs.find((input) => !input.disabled).checked = true;
  explain();
}

function explain() {
  const [choice, forbidden] = [chosenDefense(), inputs.filter((input) => input.disabled).map((input) => input.value)];
  const sentences = [
    choice === "auto" && offered.auto && `This circuit uses ${offered.auto}.`,
    HINTS[offered[choice] ?? choice],
    forbidden.length && `This server does not allow: ${forbidden.join(", ")}.`,
  ];
  say($("#defense-hint"), sentences.filter(Boolean).join(" "));
}

$("#defenses").addEventListener("change", explain);
