// Calls to the server, and failures in plain words.

const root = new URL("..", import.meta.url);
export const BASE = root.origin + root.pathname; // without any user name and password in the page's address

const PATIENCE = 120_000; // ms
const PASSING = [0, 429, 502, 503, 504];

class Refusal extends Error {
  /** `status` is 0 if no answer came. */
  constructor(status, message, retryAfter) {
    super(message);
    this.status = status;
    this.passing = PASSING.includes(status);
    this.pause = 1000 * Math.min(Number(retryAfter) || 2, 30);
  }
}

/** Gives up only when nothing has moved for a while. `onProgress` gets the share of the body that has been sent. */
function call(path, { method = "GET", body, token, onProgress } = {}) {
  const request = Object.assign(new XMLHttpRequest(), { responseType: "arraybuffer" }); // fetch tells no progress
  let timer;
  return new Promise((resolve, reject) => {
    const wait = () => {
      clearTimeout(timer);
      timer = setTimeout(() => request.abort(), PATIENCE);
    };
    request.upload.onprogress = ({ loaded, total }) => {
      wait();
      onProgress?.(loaded / total);
    };
    request.onabort = () => reject(new Refusal(0, "The server has not answered for two minutes."));
    request.onerror = () => reject(new Refusal(0, "The server cannot be reached."));
    request.onload = () => {
      const { status, response } = request;
      if (status >= 200 && status < 300) return resolve(response);
      reject(new Refusal(status, explain(status, response), request.getResponseHeader("Retry-After")));
    };
    request.open(method, BASE + path);
    // A header carries bytes, and the server compares UTF-8.
    const bytes = String.fromCharCode(...new TextEncoder().encode(token));
    if (token) request.setRequestHeader("Authorization", `Bearer ${bytes}`);
    request.send(body);
    wait();
  }).finally(() => clearTimeout(timer));
}

const parse = (content) => JSON.parse(new TextDecoder().decode(content));

export const getFile = async (path, options) => new Blob([await call(path, options)]);

export const get = async (path, options) => parse(await call(path, options));

export const post = (path, fields, token, onProgress) =>
  get(path, { method: "POST", body: form(fields), token, onProgress });

export function form(fields) {
  const body = new FormData();
  for (const [name, values] of Object.entries(fields)) for (const value of [values].flat()) body.append(name, value);
  return body;
}

function explain(status, content) {
  if (status === 429) return "The server is busy.";
  try {
    return parse(content).error.message.replace(/ Try again when \/readyz.*/, "");
  } catch {
    return `The server, or a proxy before it, answered with status ${status}.`;
  }
}
