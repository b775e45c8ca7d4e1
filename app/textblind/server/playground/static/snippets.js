// The current request as curl or Python. An API key is named by its variable, and never written out.

import { BASE } from "./api.js";
import { $, element, say } from "./dom.js";

const FILE = "picture.jpg";
const EXPORT_KEY = "# First, in your shell: export TEXTBLIND_API_KEY=your-key\n";

const shell = (text) => (/^[\w=:/.-]+$/.test(text) ? text : `'${text.replaceAll("'", "'\\''")}'`);
const literal = JSON.stringify; // a JSON string is also a Python string

const LANGUAGES = {
  curl: ({ labels, defense, keyed }) =>
    [
      `${keyed ? EXPORT_KEY : ""}curl ${shell(`${BASE}classify`)}`,
      keyed && '-H "Authorization: Bearer $TEXTBLIND_API_KEY"',
      `-F image=@${FILE} -F defense=${defense}`,
      // Not -F, which would read a file for a label that starts with @ or <, and cut one at ;type=.
      ...labels.map((label) => `--form-string ${shell(`labels=${label}`)}`),
    ].filter(Boolean).join(" \\\n  "),

  python: ({ labels, defense, keyed }) =>
    [
      `${keyed ? `${EXPORT_KEY}import os\n\n` : ""}import httpx  # pip install httpx\n`,
      `with open("${FILE}", "rb") as image:`,
      "    response = httpx.post(",
      `        ${literal(`${BASE}classify`)},`,
      keyed && '        headers={"Authorization": "Bearer " + os.environ["TEXTBLIND_API_KEY"]},',
      '        files={"image": image},',
      `        data={"labels": [${labels.map((label) => literal(label)).join(", ")}], "defense": "${defense}"},`,
      "        timeout=60,",
      "    )",
      "print(response.text)",
    ].filter(Boolean).join("\n"),
};

export class Snippets {
  #request;

  /** `request` gives the current labels and defense, and `jpeg` the current picture. */
  constructor(request, jpeg) {
    this.#request = request;
    $("#languages").addEventListener("change", () => this.show());
    $("#copy").addEventListener("click", () => this.#copy());
    $("#download").addEventListener("click", async () => {
      const href = URL.createObjectURL(await jpeg());
      element("a", { href, download: FILE }).click();
      setTimeout(() => URL.revokeObjectURL(href), 60_000);
    });
  }

  show() {
    const code = LANGUAGES[$("#languages :checked").value](this.#request());
    if (code !== $("#snippet").textContent) say($("#copied"), "");
    say($("#snippet"), code);
  }

  async #copy() {
    let copied = true;
    try {
      await navigator.clipboard.writeText($("#snippet").textContent);
    } catch {
      // Browsers keep the clipboard API from pages on plain HTTP, other than localhost.
      getSelection().selectAllChildren($("#snippet"));
      copied = document.execCommand("copy");
    }
    say($("#copied"), copied ? `Copied. Run it in the folder where you save ${FILE}.` : "Selected. Copy it yourself.");
  }
}
