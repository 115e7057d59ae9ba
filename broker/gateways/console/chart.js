// A line chart of the last few minutes.
import { html, svg } from "./dom.js";
import { NONE } from "./format.js";

/** @typedef {{name: string, values: number[]}} Series */

const SHORTEST_SECONDS = 30;

/** The least of 1, 2, 5, 10 and so on that is above the value. @param {number} value @param {number} unit */
function ceiling(value, unit) {
  const scale = unit ** Math.floor(Math.log(Math.max(value, 1)) / Math.log(unit));
  return scale * ([1, 2, 5, 10, 20, 50, 100, 200, 500].find((step) => step * scale > value) ?? unit);
}

/**
 * @param {string} name
 * @param {number[]} times in seconds, one for each value of a series
 * @param {Series[]} series
 * @param {(value: number) => string} format
 * @param {number} unit 1024 for bytes
 */
export function chart(name, times, series, format, unit = 1000) {
  const top = ceiling(Math.max(0, ...series.flatMap(({ values }) => values)), unit);
  const now = times.at(-1) ?? 0;
  const span = Math.max(SHORTEST_SECONDS, now - (times[0] ?? 0));
  const lines = series.map(({ values }, index) => {
    const points = values.map((value, at) => `${100 - ((now - times[at]) / span) * 100},${100 - (value / top) * 100}`);
    return svg("polyline", { class: `series-${index}`, points: points.join(" ") });
  });
  const legend = series.map(({ name, values }, index) => html("span", { class: `series-${index}` },
    html("strong", {}, values.length ? format(values[values.length - 1]) : NONE), ` ${name}`));
  const ago = span < 120 ? `${Math.round(span)} s` : `${Math.round(span / 60)} min`;
  return html("figure", { class: "card chart", "aria-label": name },
    html("figcaption", {}, name),
    html("div", { class: "list" }, ...legend),
    html("div", { class: "axis" }, format(top)),
    svg("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none", "aria-hidden": "true" },
      svg("path", { class: "grid", d: "M0,0H100M0,50H100M0,100H100" }), ...lines),
    html("div", { class: "axis" }, html("span", {}, `${ago} ago`), html("span", {}, "now")));
}
