// Follows a table or a view with SUBSCRIBE, and keeps the rows that the changes add up to.
/** @import { SqlColumn } from "./messages.js" */
/** @import { Result, ResultView } from "./result.js" */
import { isOutage, sql } from "./api.js";
import { count } from "./format.js";
import { fieldTexts, plainText } from "./json-text.js";
import { sleep } from "./live.js";
import { MAX_ROWS } from "./result.js";

/** A subscription has a reply about once a second, so this much silence means that its connection is lost. */
const SILENCE_MILLIS = 15_000;
const RETRY_MILLIS = 1000;

/** @typedef {{op: string, cells: string[]}} Change */
/** @typedef {{name: string, position?: string}} Source The name is as it is written in SQL. */

/** Waits that long, and then until the view is seen. @param {ResultView} view @param {AbortSignal} signal */
export async function pause(view, signal, millis = RETRY_MILLIS) {
  await sleep(millis);
  while (!view.isWatched && !signal.aborted) await sleep(250);
  signal.throwIfAborted();
}

/**
 * Yields changes without end. After an outage it resumes from the last position, and so misses and repeats nothing.
 * It does the same after a time out of sight, during which it frees its connection.
 * @param {Source} source @param {ResultView} view @param {AbortSignal} signal
 * @returns {AsyncGenerator<{columns: SqlColumn[], changes: Change[]} | {outage: unknown}>}
 */
export async function* subscribe({ name, position }, view, signal) {
  for (; ; await pause(view, signal)) {
    const after = position === undefined ? "" : ` AFTER '${position.replaceAll("'", "''")}'`;
    try {
      /** @type {SqlColumn[]} */
      let columns = [];
      for await (const reply of sql(`SUBSCRIBE ${name}${after}`, signal, SILENCE_MILLIS)) {
        if (reply.columns.length) columns = reply.columns.slice(2);
        const changes = reply.rows.map(fieldTexts).map(([op, reached, ...cells]) => {
          // A snapshot's rows have no position, so a snapshot that is cut off starts again.
          position = plainText(reached) ?? undefined;
          return { op: plainText(op) ?? "", cells };
        });
        if (columns.length) yield { columns, changes };
        if (!view.isWatched) break;
      }
    } catch (error) {
      if (!isOutage(error)) throw error;
      yield { outage: error };
    }
  }
}

/** Orders two cells of one column. @param {string} a @param {string} b */
function compare(a, b) {
  const [left, right] = [a, b].map((json) => plainText(json) ?? "");
  return (!a.startsWith('"') && Number(a) - Number(b)) || (left < right ? -1 : Number(left > right));
}

/** The rows of a subscription. It keeps only those that changed last, so that its memory is bounded. */
export class LiveRows {
  /** By key, or by a serial number if there is no key. The last has changed last. @type {Map<string, string[]>} */
  #rows = new Map();
  /** @type {SqlColumn[]} */
  #columns = [];
  /** The indexes of the key's columns. @type {number[]} */
  #key = [];
  #hasDropped = false;
  /** How many rows have come since the last snapshot began. */
  received = 0;
  /** False while a snapshot is arriving. */
  isWhole = true;

  /** @param {SqlColumn[]} columns @param {Change[]} changes */
  apply(columns, changes) {
    this.#columns = columns;
    this.#key = columns.flatMap((column, index) => (column.is_key ? [index] : []));
    for (const { op, cells } of changes) {
      if (op === "reset") [this.#rows, this.#hasDropped, this.received, this.isWhole] = [new Map(), false, 0, false];
      else if (op === "ready") this.isWhole = true;
      else this.#change(op, cells);
    }
  }

  /** @param {string} op @param {string[]} cells */
  #change(op, cells) {
    this.received += 1;
    const key = this.#key.length ? this.#key.map((index) => cells[index]).join() : String(this.received);
    // A view without a key that yields upserts, such as a total over everything, has only one row.
    if (!this.#key.length && (op === "upsert" || op === "delete")) this.#rows.clear();
    this.#rows.delete(key);
    if (op !== "delete") this.#rows.set(key, cells);
    if (this.#rows.size <= MAX_ROWS) return;
    const [oldest] = this.#rows.keys();
    this.#rows.delete(oldest);
    this.#hasDropped = true;
  }

  /**
   * Returns the rows in the order of their key, or else newest first.
   * @param {(column: SqlColumn) => boolean} isShown @returns {Result}
   */
  result(isShown) {
    const rows = [...this.#rows.values()].reverse();
    rows.sort((a, b) => this.#key.reduce((order, index) => order || compare(a[index], b[index]), 0));
    const shown = this.#columns.map(isShown);
    return {
      columns: this.#columns.filter(isShown),
      rows: rows.map((cells) => cells.filter((_, index) => shown[index])),
      notices: [],
      cut: this.#hasDropped ? `The ${count(rows.length)} rows that came last. Earlier ones are left out.` : undefined,
    };
  }
}
