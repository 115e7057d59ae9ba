// Keeps a part of a page up to date.
/** @import { Child } from "./dom.js" */
import { ApiError } from "./api.js";
import { html, patch } from "./dom.js";
import { badge, note, problem } from "./widgets.js";

/** @param {number} millis */
export function sleep(millis) {
  return new Promise((resolve) => setTimeout(resolve, millis));
}

/** Waits that long, and then until the tab can be seen. @param {number} millis */
async function rest(millis) {
  await sleep(millis);
  if (!document.hidden) return;
  await new Promise((resolve) => document.addEventListener("visibilitychange", resolve, { once: true }));
}

/**
 * An element that shows what `load` gives, again and again until the signal.
 * @param {AbortSignal} signal @param {() => Promise<Child[]>} load @param {number | null} millis null for once
 * @param {(isGone: boolean) => void} [failed] is told of each failure, and whether the subject is deleted or forbidden
 */
export function live(signal, load, millis = 2000, failed) {
  const [trouble, content] = [html("div"), html("div", {}, note("Loading…"))];
  async function refresh() {
    for (let loaded = false; !signal.aborted; await rest(millis ?? 0)) {
      try {
        patch(content, await load());
        patch(trouble, []);
        content.className = "";
        loaded = true;
      } catch (error) {
        if (signal.aborted) return;
        const status = error instanceof ApiError ? error.status : 0;
        patch(trouble, [problem(error)]);
        content.className = "stale";
        const isGone = status === 403 || status === 404;
        if (!loaded || isGone) patch(content, []);
        // Old figures are still of use, but an old "healthy" or "running" would mislead.
        for (const state of content.querySelectorAll(".badge")) state.replaceWith(badge("unknown"));
        failed?.(isGone);
        // Asking again would only fill the audit topic.
        if (status === 403) return;
      }
      if (millis === null) return;
    }
  }
  refresh();
  return html("div", {}, trouble, content);
}

/** The parts of a page that are shown, and kept up to date, only while the page's subject exists. */
export class Dependents {
  element = html("div");
  #shown = new AbortController();

  /** @param {AbortSignal} pageSignal */
  constructor(pageSignal) {
    pageSignal.addEventListener("abort", () => this.#shown.abort());
  }

  /** Builds the parts, unless they are already there. @param {(signal: AbortSignal) => Node[]} build */
  show(build) {
    if (!this.element.firstChild) this.element.append(...build(this.#shown.signal));
  }

  clear() {
    this.#shown.abort();
    this.#shown = new AbortController();
    this.element.replaceChildren();
  }
}
