// Keeps a part of a page up to date.
/** @import { Child } from "./dom.js" */
import { ApiError } from "./api.js";
import { html, patch } from "./dom.js";
import { note, problem } from "./widgets.js";

/** Waits that long, and then until the tab can be seen. @param {number} millis */
export async function rest(millis) {
  await new Promise((resolve) => setTimeout(resolve, millis));
  if (!document.hidden) return;
  await new Promise((resolve) => document.addEventListener("visibilitychange", resolve, { once: true }));
}

/**
 * An element that shows what `load` gives, again and again until the signal.
 * @param {AbortSignal} signal @param {() => Promise<Child[]>} load @param {number | null} millis null for once
 */
export function live(signal, load, millis = 2000) {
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
        if (!loaded || status === 403 || status === 404) patch(content, []);
        // Asking again would only fill the audit topic.
        if (status === 403) return;
      }
      if (millis === null) return;
    }
  }
  refresh();
  return html("div", {}, trouble, content);
}
