// The admin panel: it holds the token, follows the server, and sends the admin's requests.

import { get, post } from "./api.js";
import { showCircuit } from "./circuit.js";
import { $, lines, onSecret, percent, say, warn } from "./dom.js";
import { showCircuits, showJobs } from "./history.js";
import { latest } from "./latest.js";
import { scaledDown } from "./photos.js";

const POLL = { mining: 700, idle: 5000 }; // ms

export function startAdmin(onNewCircuit) {
  let token = "";
  let active, timer;

  const refresh = latest(async () => {
    clearTimeout(timer);
    if (!token || !$("#admin").open || document.hidden) return;
    const used = token;
    let pause = POLL.idle;
    try {
      const [jobs, circuits] = await Promise.all(["mine", "circuits"].map((path) => get(path, { token })));
      if (circuits.active !== active) {
        showCircuit(circuits.active, await get(`circuits/${circuits.active}`, { token: used }));
        active = circuits.active;
        onNewCircuit();
      }
      if (token !== used) return;
      showJobs(jobs, circuits, (id) => send($("#list-notice"), () => get(`mine/${id}`, { method: "DELETE", token })));
      showCircuits(circuits, (id) => send($("#list-notice"), () => post(`circuits/${id}/activate`, {}, token)));
      showPanel(true, "");
      if (jobs.jobs.some((job) => !job.ended_at)) pause = POLL.mining;
    } catch (error) {
      if (token !== used) return;
      if (error.status === 401) return lock("That is not this server's admin token.");
      warn($("#admin-notice"), error.message);
    }
    timer = setTimeout(refresh, pause);
  });

  function showPanel(unlocked, notice) {
    const hadFocus = $(unlocked ? "#token-form" : "#panel").contains(document.activeElement);
    [$("#panel").hidden, $("#token-form").hidden] = [!unlocked, unlocked];
    if (hadFocus) $(unlocked ? "#admin summary" : "#token").focus({ preventScroll: true });
    warn($("#admin-notice"), notice);
  }

  function lock(notice) {
    token = "";
    clearNotices();
    showPanel(false, notice);
  }

  function clearNotices() {
    for (const notice of [$("#action-notice"), $("#list-notice")]) warn(notice, "");
  }

  async function send(notice, request) {
    clearNotices();
    await request().catch((error) => warn(notice, error.message));
    refresh();
  }

  async function submitJob({ seed, samples, images, vocabulary, activate }) {
    const fields = { seed: seed.value, samples: samples.value, vocabulary: lines(vocabulary.value), images: [] };
    for (const file of images.files) {
      say($("#upload"), `Scaling down photo ${fields.images.length + 1} of ${images.files.length}`);
      fields.images.push(await scaledDown(file));
    }
    const showProgress = (share) => say($("#upload"), `Sending: ${percent(share)}`);
    await post("mine", { ...fields, activate: activate.checked }, token, showProgress);
    $("#jobs").scrollTop = 0;
  }

  onSecret($("#token-form"), (secret) => {
    token = secret;
    refresh();
  });
  $("#lock").addEventListener("click", () => lock(""));
  $("#admin").addEventListener("toggle", refresh);
  document.addEventListener("visibilitychange", refresh);
  $("#mine-form").addEventListener("input", clearNotices);
  $("#mine-form").addEventListener("submit", async (event) => {
    event.preventDefault();
    const button = $("button", event.target);
    button.disabled = true;
    await send($("#action-notice"), () => submitJob(event.target.elements));
    say($("#upload"), "");
    button.disabled = false;
  });
}
