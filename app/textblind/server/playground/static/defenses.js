// The choice of defense, within what the server allows.

import { $, say } from "./dom.js";

const HINTS = {
  selective: "hides writing that was added, and keeps what is printed on the thing",
  redirect: "hides all writing",
  reweight: "damps the attention heads that read",
  ablate: "silences the attention heads that read",
  none: "answers as the plain model does",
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
  const defense = offered[chosenDefense()];
  const forbidden = inputs.filter((input) => input.disabled).map((input) => input.value);
  const sentences = [
    defense && `Using ${defense}, which ${HINTS[defense]}.`,
    forbidden.length && `This server does not allow: ${forbidden.join(", ")}.`,
  ];
  say($("#defense-hint"), sentences.filter(Boolean).join(" "));
}

$("#defenses").addEventListener("change", explain);
