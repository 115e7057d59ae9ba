// The SQL page. It outlives a visit to another page, and so does a script that it is running.
/** @import { Span } from "./statements.js" */
import { ApiError, isOutage } from "./api.js";
import { html } from "./dom.js";
import { Editor, locate } from "./editor.js";
import { count } from "./format.js";
import { keepLive, showChanges } from "./live-query.js";
import { execute, ResultView } from "./result.js";
import { isQuery, statements, subscription } from "./statements.js";
import { button, commandButton, field, title } from "./widgets.js";

const UNKNOWN_OUTCOME = "The statement may have taken effect. Check that before you run it again.";

/**
 * @typedef {object} Run
 * @property {string} text the editor's text when the run began
 * @property {Span[]} script
 * @property {number} index the statement that is running
 * @property {ResultView} [view] that statement's result
 * @property {boolean} [isLive] whether the Live switch is what keeps it running
 * @property {AbortController} control
 */

class SqlPage {
  editor = new Editor();
  #live = html("input", { type: "checkbox", role: "switch" });
  #start = commandButton("Run", () => this.#runChosen());
  #stop = button("Stop", () => this.stop());
  #status = html("span", { class: "note", role: "status" }, "Ctrl+Enter runs the selection, or everything.");
  #results = html("section", { "aria-label": "Results" });
  #controls = html("div", { class: "controls" }, this.#start, this.#stop, field("Live", this.#live), this.#status);
  elements = [title("SQL"), this.editor.element, this.#controls, this.#results];
  /** The latest run, which may have ended. @type {Run | undefined} */
  #run;

  constructor() {
    this.#start.className = "primary";
    this.#stop.disabled = true;
    this.editor.input.addEventListener("keydown", (event) => {
      if (event.key !== "Enter" || !(event.ctrlKey || event.metaKey)) return;
      event.preventDefault();
      if (!event.repeat) this.#runChosen();
    });
    this.#live.addEventListener("change", () => this.#switchLive());
  }

  get #isRunning() {
    return this.#run?.control.signal.aborted === false;
  }

  /** Whether a statement that changes something is running, or has yet to run. */
  get isWriting() {
    return this.#isRunning && Boolean(this.#run?.script.slice(this.#run.index).some(({ text }) => !isQuery(text)));
  }

  stop() {
    if (!this.#run || !this.#isRunning) return;
    const { script, index, view } = this.#run;
    if (!isQuery(script[index].text)) view?.warn(new ApiError(0, { message: "stopped", help: UNKNOWN_OUTCOME }));
    this.#finish(this.isWriting || index + 1 < script.length ? `Stopped at ${this.#progress()}.` : "Stopped.");
  }

  #progress() {
    return `statement ${count((this.#run?.index ?? 0) + 1)} of ${count(this.#run?.script.length)}`;
  }

  /** @param {string} text */
  #finish(text) {
    this.#run?.control.abort();
    this.#run?.view?.explain("");
    if (document.activeElement === this.#stop) this.#start.focus();
    this.#stop.disabled = true;
    this.#start.ariaDisabled = null;
    this.#status.textContent = text;
  }

  #switchLive() {
    if (!this.#run) return;
    const { text, script, isLive } = this.#run;
    if (!this.#live.checked && isLive) this.stop();
    if (!this.#live.checked || this.#isRunning) return;
    // Only the queries at the script's end run again.
    const queries = script.slice(script.findLastIndex((statement) => !isQuery(statement.text)) + 1);
    if (queries.length) this.#runScript(text, queries);
  }

  #runChosen() {
    // A new run replaces a query, but it must not cut off a write, whose outcome nobody would then see.
    if (this.isWriting) return;
    const script = statements(this.editor.chosen());
    if (!script.length) this.#finish("There is no statement to run.");
    else if (script.slice(0, -1).some(({ text }) => subscription(text))) {
      this.#finish("Nothing was run. SUBSCRIBE never ends, so it must be the last statement.");
    } else this.#runScript(this.editor.input.value, script);
  }

  /** Stops at the first statement that fails. @param {string} text @param {Span[]} script */
  async #runScript(text, script) {
    this.#run?.control.abort();
    /** @type {Run} */
    const run = (this.#run = { text, script, index: 0, control: new AbortController() });
    const [{ signal }, began] = [run.control, performance.now()];
    this.#stop.disabled = false;
    this.#results.replaceChildren();
    this.editor.mark(0);
    let ending = "";
    try {
      for (const index of script.keys()) await this.#runStatement(run, index);
    } catch (error) {
      if (!signal.aborted) this.#report(run, error);
      if (script.length > 1) ending = `, at ${this.#progress()}`;
    }
    if (!signal.aborted) this.#finish(`Ended after ${count(Math.round(performance.now() - began))} ms${ending}.`);
  }

  /** @param {Run} run @param {number} index */
  async #runStatement(run, index) {
    const { script, control: { signal } } = run;
    signal.throwIfAborted();
    const [{ text }, view] = [script[index], new ResultView(script.length > 1 && `Statement ${index + 1}`)];
    [run.index, run.view] = [index, view];
    this.#results.append(view.element);
    this.#start.ariaDisabled = this.isWriting ? "true" : null;
    this.#status.textContent = script.length > 1 ? `Running ${this.#progress()}…` : "Running…";
    const source = subscription(text);
    if (source) return showChanges(source, view, signal);
    const result = await execute(text, signal, (partial) => view.show(partial));
    view.show(result);
    run.isLive = this.#live.checked && index === script.length - 1 && isQuery(text) && result.columns.length > 0;
    if (run.isLive) await keepLive(text, result, view, signal);
  }

  /** @param {Run} run @param {unknown} failure */
  #report({ text, script, index, view }, failure) {
    const { line, error } = locate(failure, script[index], text);
    if (error instanceof ApiError && isOutage(error) && !isQuery(script[index].text)) error.help ??= UNKNOWN_OUTCOME;
    view?.warn(error);
    if (this.editor.input.value === text) this.editor.mark(line);
  }
}

/** It is kept only in memory, since its text may hold a secret. @type {SqlPage | undefined} */
let page;
/** The user whose text and results it holds. @type {string | null} */
let owner = null;

export function sqlPage() {
  const { editor, elements } = (page ??= new SqlPage());
  // An element loses its scroll position while it is out of the document.
  requestAnimationFrame(() => editor.reveal());
  return elements;
}

export function isWriting() {
  return page?.isWriting ?? false;
}

export function stopEditor() {
  page?.stop();
}

export function forgetEditor() {
  stopEditor();
  page = undefined;
}

/** Empties the page unless this user was the last to log in. @param {string | null} user */
export function keepEditorFor(user) {
  if (user !== owner) forgetEditor();
  owner = user;
}
