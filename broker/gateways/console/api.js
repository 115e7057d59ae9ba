// Calls to the node that served the page.
/** @import { Replies, SqlReply } from "./messages.js" */

/** A call that has been silent for this long has the node probed, and the probe gets as long again. */
const QUIET_MILLIS = 3000;
/** A call is given up after this much silence, even if the node answers the probes. */
const CALL_TIMEOUT_MILLIS = 60_000;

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

/** Whether the node or its cluster is out of reach, so that a later try may succeed. @param {unknown} error */
export function isOutage(error) {
  return error instanceof ApiError && [0, 502, 503, 504].includes(error.status);
}

/** The probe that is under way, which all waiting calls share. @type {Promise<boolean> | undefined} */
let probe;

function isAlive() {
  return (probe ??= fetch("/healthz", { cache: "no-store", signal: AbortSignal.timeout(QUIET_MILLIS) })
    .then((response) => response.ok, () => false)
    .finally(() => (probe = undefined)));
}

/** One request and its reply. A node that hangs keeps its connections open, so each wait on it is watched. */
class Exchange {
  #ended = new AbortController();

  /** @param {AbortSignal | undefined} signal @param {number} timeout the longest silence, in milliseconds */
  constructor(signal, timeout) {
    this.signal = signal;
    this.timeout = timeout;
  }

  /** @template T @param {Promise<T>} waiting @returns {Promise<T>} */
  async wait(waiting) {
    const deadline = performance.now() + this.timeout;
    let isWaiting = true;
    const watch = setInterval(async () => {
      const isLost = performance.now() > deadline || !(await isAlive());
      if (isLost && isWaiting) this.end();
    }, QUIET_MILLIS);
    try {
      return await waiting;
    } catch {
      this.signal?.throwIfAborted();
      throw new ApiError(0, { message: "the node does not answer" });
    } finally {
      isWaiting = false;
      clearInterval(watch);
    }
  }

  /** @param {string} method @param {object} request */
  async post(method, request) {
    const headers = { "Content-Type": "application/json", ...(authorization && { Authorization: authorization }) };
    const signal = AbortSignal.any([this.#ended.signal, ...(this.signal ? [this.signal] : [])]);
    const options = { method: "POST", headers, body: JSON.stringify(request), signal };
    const response = await this.wait(fetch(`/console/api/${method}`, options));
    if (response.ok) return response;
    const body = await this.wait(response.json()).catch(() => null);
    throw refusal(method, response.status, body?.error ?? { message: `the node answered ${response.status}` });
  }

  end() {
    this.#ended.abort();
  }
}

/** @param {string} method @param {number} status @param {{message: string, help?: string | null}} reason */
function refusal(method, status, reason) {
  const error = new ApiError(status, reason);
  if (status === 401 && method !== "WhoAmI") session.dispatchEvent(new CustomEvent("lost", { detail: error }));
  return error;
}

/**
 * @template {keyof Replies} Method
 * @param {Method} method @param {object} request @param {AbortSignal} [signal]
 * @returns {Promise<Replies[Method]>}
 */
export async function call(method, request, signal) {
  const exchange = new Exchange(signal, CALL_TIMEOUT_MILLIS);
  return exchange.wait((await exchange.post(method, request)).json());
}

/**
 * Runs one statement. Leaving the loop early cancels it.
 * @param {string} statement @param {AbortSignal} signal
 * @param {number} timeout the longest silence of a node that answers its probes, in milliseconds
 * @returns {AsyncGenerator<SqlReply>}
 */
export async function* sql(statement, signal, timeout = Infinity) {
  const exchange = new Exchange(signal, timeout);
  const { body } = await exchange.post("Sql", { statement, author: "console" });
  if (!body) return;
  const reader = body.pipeThrough(new TextDecoderStream()).getReader();
  try {
    let rest = "";
    for (let done = false; !done; ) {
      const chunk = await exchange.wait(reader.read());
      done = chunk.done;
      const lines = (rest + (chunk.value ?? "\n")).split("\n");
      rest = lines.pop() ?? "";
      for (const line of lines.filter(Boolean)) {
        const reply = JSON.parse(line);
        if (reply.error) throw refusal("Sql", reply.error.status ?? 0, reply.error);
        yield { columns: [], rows: [], notices: [], ...reply };
      }
    }
  } finally {
    // It fails if the stream has, which has been reported.
    reader.cancel().catch(() => {});
  }
}
