// Runs a statement, and shows its result as a table and a chart.
/** @import { SqlColumn } from "./messages.js" */
import { sql } from "./api.js";
import { html, patch } from "./dom.js";
import { count, counted } from "./format.js";
import { fieldTexts, plainText } from "./json-text.js";
import { isNumber, ResultChart } from "./result-chart.js";
import { content, note, problem, sentence, table } from "./widgets.js";

export const MAX_ROWS = 1000;

/**
 * @typedef {object} Result
 * @property {SqlColumn[]} columns
 * @property {string[][]} rows the JSON text of each cell
 * @property {string[]} notices
 * @property {string} [cut] which rows these are, if they are not all
 */

/** @param {string} statement @param {AbortSignal} signal @param {(result: Result) => void} [progress] */
export async function execute(statement, signal, progress) {
  /** @type {Result} */
  const result = { columns: [], rows: [], notices: [] };
  for await (const { columns, rows, notices } of sql(statement, signal)) {
    const room = MAX_ROWS - result.rows.length;
    if (columns.length) result.columns = columns;
    result.rows.push(...rows.slice(0, room).map(fieldTexts));
    result.notices.push(...notices);
    if (rows.length > room) return { ...result, cut: `The first ${count(MAX_ROWS)} rows. There are more.` };
    if (rows.length) progress?.(result);
  }
  return result;
}

export class ResultView {
  #trouble = html("div");
  #chart = new ResultChart();
  #rows = html("div");
  #body = html("div", {}, this.#chart.element, this.#rows);
  #activity = html("div");

  /** @param {string | false} heading */
  constructor(heading) {
    const parts = [heading && html("h2", {}, heading), this.#trouble, this.#body, this.#activity];
    this.element = html("div", { class: "result" }, ...parts);
  }

  /** Whether a person can see it now. */
  get isWatched() {
    return this.element.isConnected && !document.hidden;
  }

  /** @param {Result} result */
  show(result) {
    const { columns, rows, notices, cut } = result;
    const grid = columns.length > 0 && table(rows, columns.map((column, index) => [
      html("span", {}, column.name, html("small", {}, column.sql_type)),
      (row) => content(plainText(row[index])),
      isNumber(column) ? "number" : undefined,
    ]));
    const size = grid ? note(cut ?? counted(rows.length, "row")) : !notices.length && note("Done.");
    patch(this.#rows, [grid, size, ...notices.map((notice) => sentence(notice, "note"))]);
    this.#chart.show(result);
    this.warn(null);
  }

  /** Shows an error above the rows, which are then out of date. @param {unknown} error null once it has passed */
  warn(error) {
    patch(this.#trouble, [error !== null && problem(error)]);
    this.#body.className = error === null ? "" : "stale";
  }

  /** Says how the result is kept up to date. @param {string} text */
  explain(text) {
    patch(this.#activity, [text && sentence(text, "note")]);
  }
}
