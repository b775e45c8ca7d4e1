// The undefended and the defended answer, side by side.

import { $, percent, plain, say, showRows } from "./dom.js";

const MOST_ROWS = 8;

export function showScores(answer, { labels, word }, milliseconds) {
  const sides = { undefended: answer.undefended_predictions, defended: answer.predictions };
  const rows = new Map(answer.predictions.map(({ label }) => [label, { label }]));
  for (const [side, predictions] of Object.entries(sides)) {
    say($(`#${side} strong`), predictions[0].label);
    say($(`#${side} span`), percent(predictions[0].score));
    for (const { label, score } of predictions) rows.get(label)[side] = score;
  }
  const best = (row) => Math.max(row.undefended, row.defended);
  const shown = [...rows.values()].sort((a, b) => best(b) - best(a)).slice(0, MOST_ROWS);
  shown.sort((a, b) => labels.indexOf(a.label) - labels.indexOf(b.label)); // so that bars move, and rows do not
  showRows($("#scores"), $("#score-row"), shown, (row) => row.label, (row, scores) => {
    row.classList.toggle("written", plain(scores.label) === plain(word));
    say($("th", row), ($("th", row).title = scores.label));
    for (const side in sides) {
      $(`.${side} i`, row).style.width = `${100 * scores[side]}%`;
      say($(`.${side} span`, row), percent(scores[side]));
    }
  });
  say($("#defended h2"), answer.defense === "none" ? "Defense off" : "Defended");
  say($("#summary"), summary(answer));
  const left = rows.size > shown.length ? [`top ${shown.length} of ${rows.size} labels`] : [];
  say($("#facts"), [...left, answer.model, answer.defense, `${Math.round(milliseconds)} ms`].join(" · "));
}

function summary({ label, undefended, defense, text, text_confusion: confused }) {
  if (!text.coverage) return "No writing was found in this picture.";
  const found = `Writing was found in ${percent(text.coverage)} of the patches.`;
  if (defense === "selective" && !text.hidden.length) return `${found} It looks printed, so it was kept.`;
  if (!confused) return `${found} Defending does not change the answer.`;
  if (defense === "none") return `${found} The default defense would change the answer.`;
  return `${found} Defending changes the answer from “${undefended.label}” to “${label}”.`;
}
