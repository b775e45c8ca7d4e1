// The admin panel: it holds the token, follows the server, and sends the admin's orders.

import { get, post } from "./api.js";
import { showCircuit } from "./circuit.js";
import { $, lines, onSecret, say } from "./dom.js";
import { showCircuits, showJobs } from "./history.js";
import { latest } from "./latest.js";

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
      showJobs(jobs, (id) => order(() => get(`mine/${id}`, { method: "DELETE", token })));
      showCircuits(circuits, (id) => order(() => post(`circuits/${id}/activate`, {}, token)));
      showPanel(true, "");
      if (jobs.jobs.some((job) => !job.ended_at)) pause = POLL.mining;
    } catch (error) {
      if (token !== used) return;
      if (error.status === 401) return lock("That is not this server's admin token.");
      say($("#admin-notice"), error.message);
    }
    timer = setTimeout(refresh, pause);
  });

  function showPanel(unlocked, notice) {
    const hadFocus = $(unlocked ? "#token-form" : "#desk").contains(document.activeElement);
    [$("#desk").hidden, $("#token-form").hidden] = [!unlocked, unlocked];
    if (hadFocus) $(unlocked ? "#admin summary" : "#token").focus({ preventScroll: true });
    say($("#admin-notice"), notice);
  }

  function lock(notice) {
    token = "";
    showPanel(false, notice);
  }

  async function order(send) {
    say($("#action-notice"), "");
    await send().catch((error) => say($("#action-notice"), error.message));
    refresh();
  }

  onSecret($("#token-form"), (secret) => {
    token = secret;
    refresh();
  });
  $("#lock").addEventListener("click", () => lock(""));
  $("#admin").addEventListener("toggle", refresh);
  document.addEventListener("visibilitychange", refresh);
  $("#mine-form").addEventListener("submit", async (event) => {
    event.preventDefault();
    const { seed, samples, images, vocabulary, activate } = event.target.elements;
    const fields = {
      seed: seed.value,
      samples: samples.value,
      images: [...images.files],
      vocabulary: lines(vocabulary.value),
      activate: activate.checked,
    };
    const button = $("button", event.target);
    button.disabled = true;
    await order(() => post("mine", fields, token));
    button.disabled = false;
  });
}
