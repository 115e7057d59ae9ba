// The parts that pages are made of.
/** @import { Child } from "./dom.js" */
import { ApiError } from "./api.js";
import { html, patch } from "./dom.js";
import { NONE, visible } from "./format.js";

/** @type {Record<string, string>} */
const TONES = {
  running: "good", up: "good", stable: "good", healthy: "good",
  paused: "warn", rebalancing: "warn",
  failed: "bad", down: "bad", unhealthy: "bad",
};

/** @param {string} state */
export function tone(state) {
  return TONES[state] ?? "plain";
}

/** @param {string} state */
export function badge(state) {
  return html("span", { class: `badge ${tone(state)}` }, state);
}

/** @param {(string | number)[]} parts */
export function route(...parts) {
  return `#/${parts.map(encodeURIComponent).join("/")}`;
}

/** @param {string} page @param {string} name */
export function link(page, name) {
  return html("a", { href: route(page, name) }, name);
}

/** @param {string} page @param {string[]} names */
export function links(page, names) {
  return names.length ? html("span", { class: "list" }, ...names.map((name) => link(page, name))) : NONE;
}

/** @param {string} name @param {Child[]} beside */
export function title(name, ...beside) {
  return html("div", { class: "title" }, html("h1", {}, name), ...beside);
}

/** @param {string} name @param {Child[]} content */
export function section(name, ...content) {
  return html("section", { "aria-label": name }, html("h2", {}, name), ...content);
}

/** @param {Child[]} content */
export function note(...content) {
  return html("p", { class: "note" }, ...content);
}

/** The node puts names and commands in backticks. @param {string} text @param {string} [style] */
export function sentence(text, style) {
  const parts = visible(text).split(/`([^`]+)`/).map((part, index) => (index % 2 ? html("code", {}, part) : part));
  return html("p", { class: style }, ...parts);
}

/** @param {[string, Child][]} pairs */
export function facts(pairs) {
  const fact = (/** @type {[string, Child]} */ [name, value]) => [html("dt", {}, name), html("dd", {}, value ?? NONE)];
  return html("dl", { class: "facts" }, ...pairs.map((pair) => html("div", {}, ...fact(pair))));
}

/**
 * @template T
 * @param {T[]} items
 * @param {[heading: Child, cell: (item: T) => Child, style?: string][]} columns
 * @param {string} [ifEmpty]
 * @param {T} [marked] the item whose row stands out
 */
export function table(items, columns, ifEmpty, marked) {
  if (!items.length && ifEmpty) return html("p", { class: "card empty" }, ifEmpty);
  const headings = columns.map(([heading, , style]) => html("th", { scope: "col", class: style }, heading));
  const rows = items.map((item) => html("tr", { "aria-current": item === marked && "true" },
    ...columns.map(([, cell, style]) => html("td", { class: style }, cell(item) ?? NONE))));
  const head = html("thead", {}, html("tr", {}, ...headings));
  return html("div", { class: "card scroll" }, html("table", {}, head, html("tbody", {}, ...rows)));
}

/** @param {string} heading @param {[string, string | number][]} pairs */
export function namedValues(heading, pairs) {
  return pairs.length > 0 && section(heading, html("div", { class: "card" }, facts(pairs)));
}

/** @param {string} label @param {HTMLElement} control */
export function field(label, control) {
  return html("label", {}, html("span", {}, label), control);
}

/** @param {string} label @param {() => void} action */
export function button(label, action) {
  const element = html("button", { type: "button" }, label);
  element.addEventListener("click", action);
  return element;
}

/**
 * A button that changes something in the cluster. A double click or a held key counts as one press.
 * @param {string} label @param {() => void} action
 */
export function commandButton(label, action) {
  const element = html("button", { type: "button" }, label);
  element.addEventListener("click", (event) => event.detail > 1 || action());
  element.addEventListener("keydown", (event) => event.repeat && event.key === "Enter" && event.preventDefault());
  return element;
}

/**
 * Gives a list these options. It keeps its choice if that is still among them.
 * @param {HTMLSelectElement} select @param {[value: string | number, label: string][]} options
 */
export function setOptions(select, options) {
  const chosen = select.value;
  patch(select, options.map(([value, label]) => html("option", { value }, label)));
  select.selectedIndex = Math.max(0, options.findIndex(([value]) => String(value) === chosen));
}

/** A key, a value or a cell. @param {string | null} text */
export function content(text) {
  return text === null ? html("span", { class: "null" }, "null") : html("div", { class: "content" }, visible(text));
}

/** @param {unknown} error */
export function problem(error) {
  const { status, help } = error instanceof ApiError ? error : { status: 0, help: null };
  const heading = { 401: "Not logged in", 403: "Not allowed", 404: "Not found", 503: "Unavailable" }[status] ?? "Error";
  const message = error instanceof Error ? error.message : String(error);
  const content = [html("strong", {}, heading), sentence(message), help && sentence(help, "note")];
  return html("div", { class: "problem", role: "alert" }, ...content);
}
