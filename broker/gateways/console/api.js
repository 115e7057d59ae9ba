// Calls to the node that served the page.
/** @import { Replies, SqlReply } from "./messages.js" */

/** In memory only, so that no password is left in the browser's storage. */
let authorization = "";

/** Has the event `lost` when the node stops accepting the login. */
export const session = new EventTarget();

export class ApiError extends Error {
  /**
   * @param {number} status HTTP's, or 0 if there was none
   * @param {{message: string, help?: string | null}} error
   */
  constructor(status, { message, help }) {
    super(message);
    this.status = status;
    this.help = help;
  }
}

/** @param {string} user @param {string} password */
export function setLogin(user, password) {
  const bytes = new TextEncoder().encode(`${user}:${password}`);
  authorization = `Basic ${btoa(String.fromCharCode(...bytes))}`;
}

export function forgetLogin() {
  authorization = "";
}

export function hasLogin() {
  return authorization !== "";
}

/** @param {string} method @param {object} request @param {AbortSignal} [signal] */
async function post(method, request, signal) {
  const headers = { "Content-Type": "application/json", ...(authorization && { Authorization: authorization }) };
  const options = { method: "POST", headers, body: JSON.stringify(request), signal };
  const response = await fetch(`/console/api/${method}`, options).catch(() => {
    signal?.throwIfAborted();
    throw new ApiError(0, { message: "the node does not answer" });
  });
  if (response.ok) return response;
  const body = await response.json().catch(() => null);
  const error = new ApiError(response.status, body?.error ?? { message: `the node answered ${response.status}` });
  if (error.status === 401 && method !== "WhoAmI") session.dispatchEvent(new CustomEvent("lost", { detail: error }));
  throw error;
}

/**
 * @template {keyof Replies} Method
 * @param {Method} method @param {object} request @param {AbortSignal} [signal]
 * @returns {Promise<Replies[Method]>}
 */
export async function call(method, request, signal) {
  return (await post(method, request, signal)).json();
}

/**
 * Runs one statement. Leaving the loop early cancels it.
 * @param {string} statement @param {AbortSignal} signal
 * @returns {AsyncGenerator<SqlReply>}
 */
export async function* sql(statement, signal) {
  const { body } = await post("Sql", { statement, author: "console" }, signal);
  if (!body) return;
  const reader = body.pipeThrough(new TextDecoderStream()).getReader();
  try {
    let rest = "";
    for (let done = false; !done; ) {
      const chunk = await reader.read();
      done = chunk.done;
      const lines = (rest + (chunk.value ?? "\n")).split("\n");
      rest = lines.pop() ?? "";
      for (const line of lines.filter(Boolean)) {
        const reply = JSON.parse(line);
        if (reply.error) throw new ApiError(reply.error.status ?? 0, reply.error);
        yield { columns: [], rows: [], notices: [], ...reply };
      }
    }
  } finally {
    // It fails if the stream has, which has been reported.
    reader.cancel().catch(() => {});
  }
}
