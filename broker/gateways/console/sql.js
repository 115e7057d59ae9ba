// The SQL editor.
/** @import { Child } from "./dom.js" */
/** @import { SqlReply } from "./messages.js" */
import { sql } from "./api.js";
import { html, patch } from "./dom.js";
import { count, counted } from "./format.js";
import { fieldTexts } from "./json-text.js";
import { rest } from "./live.js";
import { content } from "./records.js";
import { isQuery, statements } from "./statements.js";
import { button, field, note, problem, sentence, table, title } from "./widgets.js";

const MAX_ROWS = 1000;

/** @typedef {{columns: SqlReply["columns"], rows: string[][], notices: string[], cut: boolean}} Result */

/** Outlives a visit to another page. It is not stored, since it may hold a secret. */
let draft = "";

export function forgetDraft() {
  draft = "";
}

/** @param {string} statement @param {AbortSignal} signal @param {(result: Result) => void} [progress] */
async function execute(statement, signal, progress) {
  /** @type {Result} */
  const result = { columns: [], rows: [], notices: [], cut: false };
  for await (const { columns, rows, notices } of sql(statement, signal)) {
    const room = MAX_ROWS - result.rows.length;
    if (columns.length) result.columns = columns;
    result.rows.push(...rows.slice(0, room).map(fieldTexts));
    result.notices.push(...notices);
    result.cut = rows.length > room;
    if (result.cut) break;
    if (rows.length) progress?.(result);
  }
  return result;
}

/** @param {string} json */
function cell(json = "null") {
  return content(json === "null" || json.startsWith('"') ? JSON.parse(json) : json);
}

/** @param {Result} result @returns {Child[]} */
function describe({ columns, rows, notices, cut }) {
  const grid = columns.length > 0 && table(rows, columns.map(({ name, sql_type }, index) => [
    html("span", {}, name, html("small", {}, sql_type)),
    (row) => cell(row[index]),
    /^(\w*INT|FLOAT|DOUBLE|DECIMAL)\b/.test(sql_type) ? "number" : undefined,
  ]));
  const size = cut ? `The first ${count(MAX_ROWS)} rows. There are more.` : counted(rows.length, "row");
  const said = notices.map((notice) => sentence(notice, "note"));
  return [grid, grid ? note(size) : !notices.length && note("Done."), ...said];
}

/**
 * Stops at the first statement that fails. If the last is a query, it is run again for as long as `again` says.
 * @param {string[]} script @param {HTMLElement} results @param {() => boolean} again @param {AbortSignal} signal
 */
async function runScript(script, results, again, signal) {
  for (const [index, statement] of script.entries()) {
    const place = results.appendChild(html("div", { class: "result" }));
    const label = () => script.length > 1 && html("h2", {}, `Statement ${index + 1}`);
    const show = (/** @type {Result} */ result) => patch(place, [label(), ...describe(result)]);
    try {
      const result = await execute(statement, signal, show);
      show(result);
      const repeats = index === script.length - 1 && isQuery(statement) && result.columns.length > 0;
      while (repeats && again()) {
        await rest(1000);
        // The old rows stay until the new ones are complete, so that the table does not flicker.
        if (again()) show(await execute(statement, signal));
      }
    } catch (error) {
      if (!signal.aborted) patch(place, [label(), problem(error)]);
      return;
    }
  }
}

/** @param {AbortSignal} pageSignal */
export function sqlPage(pageSignal) {
  const attributes = { "aria-label": "Statements", placeholder: "SHOW TABLES", spellcheck: "false", autofocus: true };
  const editor = html("textarea", { ...attributes, rows: 8 }, draft);
  const repeat = html("input", { type: "checkbox", role: "switch" });
  const [start, stop] = [button("Run", () => run()), button("Stop", () => finish("Stopped."))];
  const status = html("span", { class: "note", role: "status" }, "Ctrl+Enter runs the selection, or everything.");
  const results = html("section", { "aria-label": "Results" });
  let running = new AbortController();
  /** @type {string[]} */
  let script = [];

  /** @param {string} text */
  function finish(text) {
    running.abort();
    if (document.activeElement === stop) start.focus();
    stop.disabled = true;
    status.textContent = text;
  }

  const selection = () => editor.value.slice(editor.selectionStart, editor.selectionEnd);

  async function run(next = statements(selection() || editor.value)) {
    finish("There is no statement to run.");
    script = next;
    if (!script.length) return;
    running = new AbortController();
    const [{ signal }, began] = [running, performance.now()];
    stop.disabled = false;
    status.textContent = "Running…";
    results.replaceChildren();
    await runScript(script, results, () => repeat.checked, signal);
    if (!signal.aborted) finish(`Ended after ${count(Math.round(performance.now() - began))} ms.`);
  }

  start.className = "primary";
  stop.disabled = true;
  pageSignal.addEventListener("abort", () => running.abort());
  editor.addEventListener("input", () => (draft = editor.value));
  editor.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || !(event.ctrlKey || event.metaKey)) return;
    event.preventDefault();
    run();
  });
  repeat.addEventListener("change", () => {
    if (repeat.checked && stop.disabled && script.length > 0 && script.every(isQuery)) run(script);
  });
  const controls = html("div", { class: "controls" }, start, stop, field("Live", repeat), status);
  return [title("SQL"), editor, controls, results];
}
