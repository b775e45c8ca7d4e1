// The lists of mining jobs and of stored circuits.

import { $, percent, say, showRows } from "./dom.js";

const NO_WORKER = "Waiting for a worker. If none is starting, run `textblind worker`.";
const FAILED_CHECK = "failed its self-check";
const STAGES = {
  load: "loading the model",
  words: "embedding the words",
  survey: "finding the heads that read",
  print: "learning what print looks like",
  tune: "choosing thresholds",
  prune: "dropping heads that do not help",
  calibrate: "calibrating the pixel check",
  check: "running the self-check",
  compare: "comparing with the active circuit",
};

const when = (time) => new Date(time).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
const count = (number, thing) => `${number} ${thing}${number === 1 ? "" : "s"}`;

function showList(list, items, describe) {
  showRows(list, $("#list-row"), items, (item) => item.id, (row, item) => {
    const { state, details, progress, action, act } = describe(item);
    say($("code", row), item.id);
    say($("b", row), (row.dataset.state = state));
    say($("p", row), details.filter(Boolean).join(" · "));
    Object.assign($("progress", row), { hidden: progress === undefined, value: progress ?? 0, ariaLabel: "Progress" });
    Object.assign($("button", row), { hidden: !action, onclick: act, ariaLabel: `${action} ${item.id}` });
    say($("button", row), action || "");
  });
}

/** The pending jobs come first. */
export function showJobs({ jobs, workers }, { circuits }, cancel) {
  const sorted = jobs.toSorted((a, b) => Boolean(a.ended_at) - Boolean(b.ended_at));
  showList($("#jobs"), sorted, (job) => {
    const { seed, samples } = job.parameters;
    const source = job.photos ? count(job.photos, "photo") : "generated scenes";
    const asked = [when(job.created_at), source, `seed ${seed}`, `${samples} samples`, job.model];
    const skipped = job.skipped.map((reason) => `Skipped ${reason}`);
    if (job.ended_at) {
      const failure = circuits.find((circuit) => circuit.id === job.circuit)?.failure;
      const made = job.circuit && `circuit ${job.circuit}, ${job.activated ? "activated" : "not activated"}`;
      const details = [made, job.reason ?? failure, job.error, ...asked, ...skipped];
      return { state: failure ? FAILED_CHECK : job.status, details };
    }
    const waits = job.status === "queued" && (workers ? job.reason : NO_WORKER);
    const details = [percent(job.progress), STAGES[job.stage], waits, ...asked, ...skipped];
    return { state: job.status, details, progress: job.progress, action: "Cancel", act: () => cancel(job.id) };
  });
}

export function showCircuits({ circuits }, activate) {
  const active = circuits.findIndex((circuit) => circuit.active);
  showList($("#circuits"), circuits, (circuit) => {
    const { none, [circuit.default_defense]: defended } = circuit.self_check.defenses;
    const figures = `word wins ${percent(none.word_wins)} → ${percent(defended.word_wins)}`;
    return {
      state: circuit.active ? "active" : circuit.failure ? FAILED_CHECK : "",
      details: [when(circuit.stored_at), count(circuit.heads.length, "head"), figures, circuit.failure],
      action: !circuit.active && !circuit.failure && (circuits.indexOf(circuit) > active ? "Roll back" : "Activate"),
      act: () => activate(circuit.id),
    };
  });
}
