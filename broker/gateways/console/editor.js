// The text area of the SQL page, with line numbers and a mark on the line of an error.
/** @import { Span } from "./statements.js" */
import { ApiError } from "./api.js";
import { html, patch } from "./dom.js";

/** The node counts lines and characters from the start of the one statement that it was sent. */
const LOCATION = /^(syntax error[^]*) at Line: (\d+), Column: (\d+)/;

/**
 * Returns the line of the script that an error is about, and the error in terms of the script's lines.
 * @param {unknown} error @param {Span} statement @param {string} script
 */
export function locate(error, statement, script) {
  const before = script.slice(0, statement.start).split("\n");
  if (!(error instanceof ApiError)) return { line: before.length, error };
  const found = LOCATION.exec(error.message);
  if (!found) {
    const isAtEnd = /^syntax error[^]*(found: EOF|the statement ended)$/.test(error.message);
    return { line: before.length + (isAtEnd ? statement.text.split("\n").length - 1 : 0), error };
  }
  const line = before.length + Number(found[2]) - 1;
  const column = Number(found[3]) + (line === before.length ? [...before[line - 1]].length : 0);
  const message = `${found[1]} at line ${line}, column ${column}${error.message.slice(found[0].length)}`;
  return { line, error: new ApiError(error.status, { message, help: error.help }) };
}

export class Editor {
  input = html("textarea", {
    "aria-label": "Statements", placeholder: "SHOW TABLES", spellcheck: "false", autofocus: true, rows: 8, wrap: "off",
  });
  #numbers = html("pre", { "aria-hidden": "true" });
  element = html("div", { class: "card editor" }, this.#numbers, this.input);

  constructor() {
    this.input.addEventListener("input", () => this.mark(0));
    this.input.addEventListener("scroll", () => this.#align());
    this.mark(0);
  }

  /** Returns the selection, or else everything. @returns {Span} */
  chosen() {
    const { value, selectionStart: start, selectionEnd: end } = this.input;
    return start < end ? { text: value.slice(start, end), start } : { text: value, start: 0 };
  }

  /**
   * Marks a line. It does not select the line, since that would change what the next run includes.
   * @param {number} line from 1, or 0 for none
   */
  mark(line) {
    const numbers = this.input.value.split("\n").map((_, index) => `${String(index + 1).padStart(5)}\n`);
    const [above, below] = [numbers.slice(0, Math.max(line - 1, 0)).join(""), numbers.slice(line).join("")];
    patch(this.#numbers, [above, line > 0 && html("mark", {}, numbers[line - 1]), below]);
    this.reveal();
  }

  /** Scrolls the marked line into view. */
  reveal() {
    const mark = this.#numbers.querySelector("mark");
    if (mark) this.input.scrollTop = mark.offsetTop - this.input.clientHeight / 2;
    this.#align();
  }

  #align() {
    this.#numbers.style.translate = `0 ${-this.input.scrollTop}px`;
  }
}
