// Draws a result that has a time column and a number column as a line chart.
/** @import { SqlColumn } from "./messages.js" */
/** @import { Result } from "./result.js" */
import { html, patch, svg } from "./dom.js";
import { count, time, visible } from "./format.js";
import { plainText } from "./json-text.js";
import { field, note, setOptions } from "./widgets.js";

/** The style sheet has this many colours. */
const MAX_LINES = 8;

/** @typedef {Map<string, {at: number, value: number}[]>} Lines The points of each line, by the line's name. */

/** @param {SqlColumn} column */
export function isNumber({ sql_type }) {
  return /^(\w*INT|FLOAT|DOUBLE|DECIMAL)\b/.test(sql_type);
}

/** @param {SqlColumn} column */
function isTime({ sql_type }) {
  return /^(TIMESTAMP|DATE)\b/.test(sql_type);
}

/** @param {Lines} lines @param {string} name */
function figure(lines, name) {
  const shown = [...lines].sort(([a], [b]) => (a < b ? -1 : 1)).slice(0, MAX_LINES);
  const all = shown.flatMap(([, points]) => points.sort((a, b) => a.at - b.at));
  if (!all.length) return html("p", { class: "card empty" }, "No row has both a time and a number.");
  const [times, values] = [all.map(({ at }) => at), all.map(({ value }) => value)];
  const [first, last] = [Math.min(...times), Math.max(...times)];
  const [bottom, top] = [Math.min(0, ...values), Math.max(0, ...values)];
  const percent = (/** @type {number} */ part, /** @type {number} */ whole) => (whole ? (part / whole) * 100 : 50);
  const drawn = shown.flatMap(([, points], index) => {
    const places = points.map(({ at, value }) =>
      `${percent(at - first, last - first)},${percent(top - value, top - bottom)}`);
    return [
      svg("polyline", { class: `series-${index}`, points: places.join(" ") }),
      svg("path", { class: `series-${index} dots`, d: places.map((place) => `M${place}h0`).join("") }),
    ];
  });
  const legend = shown.map(([label], index) => html("span", { class: `series-${index}` }, visible(label)));
  const axis = (/** @type {number} */ value) =>
    html("div", { class: "axis" }, value.toLocaleString("en-US", { maximumSignificantDigits: 15 }));
  return html("figure", { class: "card chart", "aria-label": name },
    html("figcaption", {}, name),
    html("div", { class: "list" }, ...legend),
    axis(top),
    svg("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none", "aria-hidden": "true" },
      svg("path", { class: "grid", d: "M0,0H100M0,50H100M0,100H100" }), ...drawn),
    axis(bottom),
    html("div", { class: "axis" }, html("span", {}, time(first)), html("span", {}, time(last))),
    lines.size > MAX_LINES && note(`The first ${MAX_LINES} of ${count(lines.size)} lines, by name.`));
}

export class ResultChart {
  #isOn = html("input", { type: "checkbox", role: "switch" });
  #time = html("select");
  #value = html("select");
  #split = html("select");
  #choices = [field("Time", this.#time), field("Value", this.#value), field("A line for each", this.#split)];
  #figure = html("div");
  element = html("div", { hidden: true },
    html("div", { class: "controls" }, field("Chart", this.#isOn), ...this.#choices), this.#figure);
  /** @type {Result} */
  #result = { columns: [], rows: [], notices: [] };

  constructor() {
    this.element.addEventListener("change", () => this.#draw());
  }

  /** @param {Result} result */
  show(result) {
    this.#result = result;
    const { columns } = result;
    this.element.hidden = !columns.some(isTime) || !columns.some(isNumber);
    if (this.element.hidden) return;
    /** @param {(column: SqlColumn) => boolean} fits @returns {[number, string][]} */
    const options = (fits) => columns.flatMap((column, index) => (fits(column) ? [[index, column.name]] : []));
    const isText = (/** @type {SqlColumn} */ column) => column.sql_type === "STRING";
    setOptions(this.#time, options(isTime));
    setOptions(this.#value, options(isNumber));
    // The first option is the default, so rows are split by their first string, such as a city, if they have one.
    setOptions(this.#split, [...options(isText), [-1, "(one line)"], ...options((it) => !isText(it) && !isTime(it))]);
    this.#draw();
  }

  #draw() {
    for (const choice of this.#choices) choice.hidden = !this.#isOn.checked;
    if (!this.#isOn.checked) return patch(this.#figure, []);
    const { columns, rows } = this.#result;
    const [timeAt, valueAt, splitAt] = [this.#time, this.#value, this.#split].map((select) => Number(select.value));
    /** @type {Lines} */
    const lines = new Map();
    for (const row of rows) {
      const [at, value] = [Date.parse(plainText(row[timeAt]) ?? ""), Number(plainText(row[valueAt]) ?? NaN)];
      if (!Number.isFinite(at) || !Number.isFinite(value)) continue;
      const label = splitAt < 0 ? columns[valueAt].name : (plainText(row[splitAt]) ?? "null");
      if (!lines.has(label)) lines.set(label, []);
      lines.get(label)?.push({ at, value });
    }
    patch(this.#figure, [figure(lines, `${columns[valueAt].name} by ${columns[timeAt].name}`)]);
  }
}
