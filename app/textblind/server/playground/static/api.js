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

async function call(path, { method = "GET", body, token } = {}) {
  // A header carries bytes, and the server compares UTF-8.
  const headers = token ? { Authorization: `Bearer ${String.fromCharCode(...new TextEncoder().encode(token))}` } : {};
  let response, content;
  try {
    response = await fetch(BASE + path, { method, body, headers, signal: AbortSignal.timeout(PATIENCE) });
    content = await response.arrayBuffer();
  } catch {
    throw new Refusal(0, "The server cannot be reached.");
  }
  if (response.ok) return content;
  throw new Refusal(response.status, explain(response.status, content), response.headers.get("Retry-After"));
}

const parse = (content) => JSON.parse(new TextDecoder().decode(content));

export const getFile = async (path, options) => new Blob([await call(path, options)]);

export const get = async (path, options) => parse(await call(path, options));

export const post = (path, fields, token) => get(path, { method: "POST", body: form(fields), token });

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
