// Joins the page's parts: whenever the picture or the question changes, the server is asked again.

import { startAdmin } from "./admin.js";
import { get, getFile, post } from "./api.js";
import { chosenDefense, offerDefenses } from "./defenses.js";
import { $, lines, onSecret, percent, plain, say, warn } from "./dom.js";
import { latest } from "./latest.js";
import { clearOverlay, showOverlay } from "./overlay.js";
import { onFile, open } from "./photos.js";
import { startPolicy } from "./policy.js";
import { showScores } from "./scores.js";
import { Snippets } from "./snippets.js";
import { Stage } from "./stage.js";

const CREDIT = "Chelsea the cat, by Stefan van der Walt (CC0).";
const NOTICEABLE_WAIT = 400; // ms

let key = "";
let keyed = false; // the server has asked for a key
let offer = null;
let newestPhoto = null;

const ask = latest(classify, (busy) => ($("#answer").ariaBusy = String(busy)));
const stage = new Stage(changed);
const snippets = new Snippets(request, () => stage.jpeg());
const checkPolicy = startPolicy(() => ({ stage, defense: chosenDefense(), key }));

function request() {
  const [labels, word] = [lines($("#labels").value), stage.word];
  if (plain(word) && !labels.some((label) => plain(label) === plain(word))) labels.push(word);
  return { labels, word, defense: chosenDefense(), keyed };
}

function changed() {
  snippets.show();
  if (stage.photo) ask();
  checkPolicy();
}

/** Returns how long to wait before another try, if one may help. */
async function classify() {
  const slow = setTimeout(showWait, NOTICEABLE_WAIT, true);
  try {
    offer ??= await get("playground/api/offer", { token: key });
    offerDefenses(offer.defenses);
    snippets.show();
    const [asked, photo] = [request(), stage.photo];
    if (asked.labels.length < 2) return showTrouble("Give at least two labels, one a line.");
    const [image, started] = [await stage.jpeg(), performance.now()];
    const answer = await post("classify", { image, labels: asked.labels, defense: asked.defense, explain: true }, key);
    $("#key-form").hidden = true;
    if (photo !== stage.photo) return;
    showScores(answer, asked, performance.now() - started);
    showOverlay(answer.text);
    showTrouble("");
  } catch (error) {
    offer = null; // the server may come back with other settings
    if (error.status === 401) return askForKey();
    showTrouble(error.passing ? `${error.message} This page will keep trying.` : error.message);
    return error.passing && error.pause;
  } finally {
    clearTimeout(slow);
    showWait(false);
  }
}

function showWait(waiting) {
  document.body.classList.toggle("waiting", waiting);
  say($("#wait"), waiting ? "Waiting for the server…" : "");
}

function showTrouble(message) {
  warn($("#notice"), message);
  $("#results").classList.toggle("stale", Boolean(message));
  if (message) clearOverlay(stage.photo);
}

function askForKey() {
  const appears = $("#key-form").hidden;
  [keyed, $("#key-form").hidden] = [true, false];
  if (appears) $("#key").focus();
  showTrouble(key ? "That is not this server's API key." : "Enter the API key above to see the scores.");
  snippets.show();
}

async function showPhoto(file, caption) {
  const mine = (newestPhoto = Symbol());
  try {
    const photo = await open(await file, key, showUpload);
    if (mine !== newestPhoto) return;
    warn($("#photo-notice"), "");
    say($("#photo-name"), caption);
    $("#results").classList.add("stale");
    clearOverlay(photo);
    stage.show(photo);
  } catch (error) {
    const cause = error.status === 401 ? "Enter the API key, then choose it again." : error.message;
    if (mine === newestPhoto) warn($("#photo-notice"), `${file.name ?? "The sample"} cannot be opened. ${cause}`);
  } finally {
    say($("#wait"), "");
  }
}

const showUpload = (share) => say($("#wait"), `Sending the photo: ${percent(share)}`);

const showSample = () => showPhoto(getFile("playground/sample.jpg"), CREDIT);

onSecret($("#key-form"), (secret) => {
  [key, $("#key-form").hidden] = [secret, true];
  changed();
});
$("#labels").addEventListener("input", changed);
$("#defenses").addEventListener("change", changed);
$("#sample").addEventListener("click", () => {
  // The sample shows nothing with labels that were meant for another photo.
  for (const field of [$("#labels"), $("#word"), $("#size")]) field.value = field.defaultValue;
  showSample();
});
for (const kind of ["input", "submit"]) addEventListener(kind, () => warn($("#photo-notice"), ""), true);
onFile((file) => showPhoto(file, file.name));
startAdmin(() => {
  offer = null; // `auto` may now stand for another defense
  changed();
});

await Stage.loadTypeface();
if (!newestPhoto) showSample();
