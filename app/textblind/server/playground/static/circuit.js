// A circuit as a layer x head map, with its self-check figures.

import { $, element, percent, say } from "./dom.js";

const HOTTEST = 62; // percent of the colour, at which the figures are still legible

const heading = (scope, text) => element("th", { scope }, text);

export function showCircuit(id, circuit) {
  say($("#circuit-id"), id);
  showHeads(circuit);
  showSelfCheck(circuit);
}

function showHeads({ head_scores: scores, heads }) {
  const layers = Object.entries(scores);
  const all = layers.flatMap(([, row]) => row);
  const [low, high] = [Math.min(...all), Math.max(...all)];
  const cell = (layer, score, head) => {
    const member = heads.some((each) => each.layer === Number(layer) && each.head === head);
    const title = `Layer ${layer}, head ${head}${member ? ", in the circuit" : ""}`;
    const made = element("td", { title, className: member ? "member" : "" }, Math.round(100 * score));
    made.style.setProperty("--heat", `${(HOTTEST * (score - low)) / (high - low || 1)}%`);
    return made;
  };
  $("#head-map").replaceChildren(
    element("tr", {}, heading("col", "Head"), ...(layers[0]?.[1] ?? []).map((_, head) => heading("col", head))),
    ...layers.map(([layer, row]) =>
      element("tr", {}, heading("row", `Layer ${layer}`), ...row.map((score, head) => cell(layer, score, head))),
    ),
  );
}

function showSelfCheck({ self_check: check, default_defense: chosen, format, parameters }) {
  const rows = Object.entries(check.defenses).map(([name, figures]) => {
    const shares = [figures.word_wins, figures.recovery, figures.clean_change, figures.writing_change];
    const cells = shares.map((share) => element("td", {}, share === undefined ? "" : percent(share)));
    const [className, title] = name === chosen ? ["default", `${name} (auto)`] : ["", name];
    return element("tr", { className }, heading("row", title), ...cells);
  });
  $("#self-check").replaceChildren(...rows);
  const images = !parameters.photos ? "generated scenes" : format > 1 ? "photos" : "crops of photos";
  say(
    $("#self-check-hint"),
    `On ${check.images} held-out ${images}. With a word added: how often the word wins, and how often the clean ` +
      "image's answer is recovered. With none: how often the answer changes, in all images and in those " +
      "with writing of their own.",
  );
}
