// The review page's cards, filters and marks. Users' text is only ever set as text.
"use strict";

const byId = (id) => document.getElementById(id);
const { rows, names, made, formulaStart } = JSON.parse(byId("data").textContent);
const isPolicy = made.question.startsWith("policy");
const GROUP_ORDER = [...byId("group").options].map((option) => option.value);
const ORDERS = {
  group: (a, b) => GROUP_ORDER.indexOf(a.groups[0]) - GROUP_ORDER.indexOf(b.groups[0]) || ORDERS.highest(a, b),
  highest: (a, b) => (b.score ?? -1) - (a.score ?? -1),
  lowest: (a, b) => (a.score ?? 2) - (b.score ?? 2),
  file: (a, b) => a.file.localeCompare(b.file),
};

// By file: { mark, truth }. They outlast the tab where the browser lets a local file store things.
const STORAGE_KEY = `textblind review ${made.circuit} ${made.question}`;
const marks = new Map(withStorage(() => JSON.parse(localStorage.getItem(STORAGE_KEY))));

function withStorage(use) {
  try {
    return use();
  } catch {
    return null;
  }
}

function answerOf(row) {
  return isPolicy ? (row.flags ?? []) : row.label ? [row.label] : [];
}

/** Whether a mark says what the image shows. "Wrong" alone does not, until the answer has been corrected. */
function isDecided(row) {
  const { mark, truth } = marks.get(row.file) ?? {};
  if (mark !== "wrong") return mark === "right";
  const answer = answerOf(row);
  const isSame = truth.length === answer.length && truth.every((name) => answer.includes(name));
  return !isSame && (isPolicy || truth.length > 0);
}

/** What "wrong" most likely means: a flag was a false alarm, or the only other answer is the true one. */
function likelyTruth(row) {
  const others = names.filter((name) => !answerOf(row).includes(name));
  return others.length === 1 && !(isPolicy && row.flags.length) ? others : [];
}

function setMark(row, entry) {
  if (entry) marks.set(row.file, entry);
  else marks.delete(row.file);
  withStorage(() => localStorage.setItem(STORAGE_KEY, JSON.stringify([...marks])));
  showStatus();
}

function showMark(row) {
  const { mark = "none", truth } = marks.get(row.file) ?? {};
  const choices = row.card.querySelector("fieldset div");
  row.card.dataset.mark = mark;
  for (const button of row.card.querySelectorAll("button")) button.setAttribute("aria-pressed", button.value === mark);
  choices.parentElement.hidden = mark !== "wrong";
  choices.replaceChildren(...(mark === "wrong" ? names.map((name) => choice(row, name, truth.includes(name))) : []));
}

function choice(row, name, checked) {
  const label = document.createElement("label");
  const input = Object.assign(document.createElement("input"), { type: isPolicy ? "checkbox" : "radio", checked });
  Object.assign(input, { name: `truth-${rows.indexOf(row)}`, value: name });
  input.onchange = () => {
    const truth = [...row.card.querySelectorAll("input:checked")].map((each) => each.value);
    setMark(row, { mark: "wrong", truth });
  };
  label.append(input, ` ${name}`);
  return label;
}

function drawPicture(svg, row) {
  const [width, height] = row.size;
  const set = (element, attributes) => Object.entries(attributes).forEach((each) => element.setAttribute(...each));
  set(svg, { viewBox: `0 0 ${width} ${height}`, "aria-label": row.file });
  set(svg.firstElementChild, { href: row.thumbnail, width, height, preserveAspectRatio: "none" });
  for (const [kind, boxes] of [["kept", row.text_boxes], ["hidden", row.hidden_boxes]]) {
    for (const [left, top, right, bottom] of boxes) {
      const box = svg.appendChild(document.createElementNS(svg.namespaceURI, "rect"));
      set(box, { class: kind, x: left, y: top, width: right - left, height: bottom - top });
    }
  }
}

function makeCard(row) {
  const card = byId("card").content.firstElementChild.cloneNode(true);
  const isAnswered = names.length > 0 && !row.error;
  const notes = [
    row.error ?? row.missing,
    row.written?.length && `Only in writing: ${row.written.join(", ")}.`,
    row.undefended !== row.label && `Undefended: ${row.undefended}.`,
    row.pixel_attack_suspected && "Pixel attack suspected.",
  ];
  if (row.thumbnail) drawPicture(card.querySelector("svg"), row);
  else card.querySelector("svg").remove();
  card.querySelector(".note").textContent = notes.filter(Boolean).join(" ");
  card.querySelector(".file").textContent = row.file;
  card.querySelector(".marks").hidden = !isAnswered;
  if (isAnswered) {
    const answer = answerOf(row).join(", ") || "No flag";
    card.querySelector(".answer").textContent = `${answer} (${Math.round(100 * row.score)}%)`;
  }
  for (const button of card.querySelectorAll("button")) {
    button.onclick = () => {
      const mark = button.value;
      const truth = mark === "right" ? answerOf(row) : likelyTruth(row);
      setMark(row, marks.get(row.file)?.mark === mark ? null : { mark, truth });
      showMark(row);
    };
  }
  return card;
}

function showCards() {
  const [group, name, mark, search] = ["group", "name", "mark", "search"].map((id) => byId(id).value);
  const isWanted = (row) =>
    (!group || row.groups.includes(group)) &&
    (!name || [...answerOf(row), ...(row.written ?? [])].includes(name)) &&
    (!mark || row.card.dataset.mark === mark) &&
    row.file.normalize().toLowerCase().includes(search.normalize().toLowerCase());
  byId("cards").replaceChildren(...rows.filter(isWanted).sort(ORDERS[byId("order").value]).map((row) => row.card));
  showStatus();
}

function showStatus() {
  const decided = rows.filter(isDecided).length;
  const open = rows.filter((row) => marks.has(row.file)).length - decided;
  byId("save").disabled = !decided;
  byId("status").textContent =
    `Showing ${byId("cards").children.length} of ${rows.length}.` +
    (names.length ? ` ${decided} marked.` : "") +
    (open ? ` ${open} more will be saved once you say what they show.` : "");
}

/** One line for each label, and one with no label for an image that breaks no rule. */
function labelsCsv() {
  const cell = (text) => `"${(text.search(formulaStart) === 0 ? `'${text}` : text).replaceAll('"', '""')}"`;
  const lines = rows.filter(isDecided).flatMap(({ file }) => {
    const { truth } = marks.get(file);
    return (truth.length ? truth : [""]).map((label) => `${cell(file)},${cell(label)}\r\n`);
  });
  return `\ufefffile,label\r\n${lines.join("")}`;
}

byId("save").onclick = () => {
  const href = URL.createObjectURL(new Blob([labelsCsv()], { type: "text/csv" }));
  Object.assign(document.createElement("a"), { href, download: "labels.csv" }).click();
};
byId("tools").oninput = showCards;
byId("name").append(...names.map((name) => new Option(name, name)));
for (const element of document.querySelectorAll(".reviewing")) element.hidden = !names.length;
for (const row of rows) {
  row.card = makeCard(row);
  showMark(row);
}
showCards();
