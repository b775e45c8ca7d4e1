// The policy panel: each rule's score for the current picture, against its threshold.

import { post } from "./api.js";
import { $, percent, say, showRows, warn } from "./dom.js";
import { latest } from "./latest.js";

const TYPING_PAUSE = 400; // ms; half-typed words would each cost a pass of the text tower

/** `current` gives the picture and the caller's choices. Returns the function to call when those change. */
export function startPolicy(current) {
  const results = $("#policy-results");
  let timer;

  const check = latest(async () => {
    const { stage, defense, key } = current();
    if (!$("#policy").open || !stage.photo) return;
    try {
      const fields = { image: await stage.jpeg(), policy: $("#policy-text").value.trim(), defense };
      const answer = await post("check", fields, key);
      showRules(answer);
      warn($("#policy-notice"), "");
      results.classList.remove("stale");
    } catch (error) {
      warn($("#policy-notice"), error.status === 401 ? "Enter the API key at the top of the page." : error.message);
      return error.passing && error.pause;
    }
  }, (busy) => (results.ariaBusy = String(busy)));

  function changed() {
    results.classList.add("stale");
    clearTimeout(timer);
    timer = setTimeout(check, TYPING_PAUSE);
  }

  $("#policy").addEventListener("toggle", changed);
  $("#policy-text").addEventListener("input", changed);
  return changed;
}

function showRules({ rules, flags, written, policy }) {
  showRows($("#rules"), $("#rule-row"), Object.entries(rules), ([name]) => name, (row, [name, rule]) => {
    row.className = flags.includes(name) ? "undefended" : "defended"; // for their colours
    say($("th", row), name);
    $("i", row).style.width = `${100 * rule.score}%`;
    $("u", row).style.width = `${100 * rule.threshold}%`;
    $(".bar", row).title = `Threshold ${percent(rule.threshold)}`;
    say($("span", row), percent(rule.score));
    say($(".result", row), flags.includes(name) ? "broken" : written.includes(name) ? "only in writing" : "");
  });
  const verdict = flags.length ? `The photo breaks: ${flags.join(", ")}.` : "The photo breaks no rule.";
  say($("#policy-summary"), policy ? `${verdict} (${policy})` : verdict);
}
