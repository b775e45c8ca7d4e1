// Small helpers for the page. Text only ever goes in as text, never as markup.

export const $ = (selector, root = document) => root.querySelector(selector);

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

/** Leaves equal text alone, so that a screen reader does not repeat it and a selection survives. */
export function say(target, text) {
  if (target.textContent !== text) target.textContent = text;
}

/** Shows a problem, or with "" removes it. If its place is out of view, it is pinned to the window until clicked. */
export function warn(notice, text) {
  if (notice.textContent === text) return;
  notice.classList.remove("pinned");
  notice.textContent = text;
  const { top, bottom } = notice.getBoundingClientRect();
  if (!text || (top >= 0 && bottom <= innerHeight)) return;
  $(".pinned")?.classList.remove("pinned");
  notice.classList.add("pinned");
  notice.onclick = () => notice.classList.remove("pinned");
}

/** What is left of a label for a model that ignores case and punctuation. */
export const plain = (label) => label.toLowerCase().replace(/[\p{P}\s$+<=>^`|~]/gu, "");

/** One copy of `template` an item. Rows are reused by key, so they keep their focus and their transitions. */
export function showRows(parent, template, items, keyOf, fill) {
  const keys = items.map(keyOf);
  for (const row of [...parent.children]) if (!keys.includes(row.dataset.key)) row.remove();
  items.forEach((item, index) => {
    const known = [...parent.children].find((row) => row.dataset.key === keys[index]);
    const row = known ?? template.content.firstElementChild.cloneNode(true);
    row.dataset.key = keys[index];
    if (parent.children[index] !== row) parent.insertBefore(row, parent.children[index] ?? null);
    fill(row, item);
  });
}

/** Calls `use` with the secret that `form` submits, and leaves none of it in the page. */
export function onSecret(form, use) {
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    const secret = $("input", form).value.trim();
    form.reset();
    use(secret);
  });
}

export const percent = (share) => `${Math.round(100 * share)}%`;

/** The lines that hold something. Control characters become spaces: no shell could pass them all on. */
export const lines = (text) =>
  text.split("\n").map((line) => line.replace(/\p{Cc}/gu, " ").trim().toWellFormed()).filter(Boolean);
