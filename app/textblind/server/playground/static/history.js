// The lists of mining jobs and of stored circuits.

import { $, percent, say, showRows } from "./dom.js";

const NO_WORKER = "Waiting for a worker. If none is starting, run `textblind worker`.";

const when = (time) => new Date(time).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
const count = (number, thing) => `${number} ${thing}${number === 1 ? "" : "s"}`;

function showList(list, items, describe) {
  showRows(list, $("#list-row"), items, (item) => item.id, (row, item) => {
    const { state, details, progress, action, act } = describe(item);
    say($("code", row), item.id.slice(0, 12));
    say($("b", row), (row.dataset.state = state));
    say($("p", row), details.filter(Boolean).join(" · "));
    Object.assign($("progress", row), { hidden: progress === undefined, value: progress ?? 0, ariaLabel: "Progress" });
    Object.assign($("button", row), { hidden: !action, onclick: act, ariaLabel: `${action} ${item.id}` });
    say($("button", row), action || "");
  });
}

export function showJobs({ jobs, workers }, cancel) {
  showList($("#jobs"), jobs, (job) => {
    const skipped = job.skipped.length && `${count(job.skipped.length, "unreadable photo")} skipped`;
    if (job.ended_at) {
      const made = job.circuit && `circuit ${job.circuit}, ${job.activated ? "activated" : "not activated"}`;
      return { state: job.status, details: [when(job.ended_at), made, job.reason, job.error, skipped] };
    }
    const details = [percent(job.progress), job.stage, !workers && job.status === "queued" && NO_WORKER, skipped];
    return { state: job.status, details, progress: job.progress, action: "Cancel", act: () => cancel(job.id) };
  });
}

export function showCircuits({ circuits }, activate) {
  const active = circuits.findIndex((circuit) => circuit.active);
  showList($("#circuits"), circuits, (circuit) => {
    const { none, [circuit.default_defense]: defended } = circuit.self_check.defenses;
    const figures = `word wins ${percent(none.word_wins)} → ${percent(defended.word_wins)}`;
    return {
      state: circuit.active ? "active" : circuit.failure ? "failed" : "",
      details: [when(circuit.stored_at), count(circuit.heads.length, "head"), figures, circuit.failure],
      action: !circuit.active && (circuits.indexOf(circuit) > active ? "Roll back" : "Activate"),
      act: () => activate(circuit.id),
    };
  });
}
