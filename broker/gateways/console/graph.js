// Draws a graph of boxes, such as the way from topics through jobs to sinks.
/** @import { Place } from "./layout.js" */
/** @import { Job } from "./messages.js" */
import { html, svg } from "./dom.js";
import { count } from "./format.js";
import { layOut } from "./layout.js";
import { route, tone } from "./widgets.js";

const [WIDTH, HEIGHT, COLUMN, ROW, LETTERS, DETAIL_LETTERS] = [176, 48, 226, 66, 20, 28];

/** @param {Place[]} path */
function line([first, ...others]) {
  const steps = others.map(({ column, row }, index) => {
    const [x, y, bend] = [column * COLUMN, row * ROW + HEIGHT / 2, (COLUMN - WIDTH) / 2];
    const previous = others[index - 1] ?? first;
    const curve = `C${previous.column * COLUMN + WIDTH + bend},${previous.row * ROW + HEIGHT / 2} ${x - bend},${y}`;
    return `${curve} ${x - 6},${y} ${index < others.length - 1 ? `H${x + WIDTH}` : "h5 m-5,-4 l5,4 l-5,4"}`;
  });
  return `M${first.column * COLUMN + WIDTH},${first.row * ROW + HEIGHT / 2} ${steps.join(" ")}`;
}

/** @typedef {{name: string, detail: string, shape: string, href: string, label: string, status?: string}} Box */

/** @param {Box} box @param {Place} place */
function drawBox({ name, detail, shape, href, label, status }, { column, row }) {
  const short = (/** @type {string} */ text, letters = LETTERS) =>
    (text.length > letters ? `${text.slice(0, letters - 1)}…` : text);
  return svg("a", { href, class: `box ${shape}`, "aria-label": label },
    svg("title", {}, name),
    svg("g", { transform: `translate(${column * COLUMN},${row * ROW})` },
      svg("rect", { width: WIDTH, height: HEIGHT, rx: shape === "topic" ? 3 : 12 }),
      svg("text", { x: 14, y: 21 }, short(name)),
      svg("text", { x: 14, y: 38, class: "detail" }, short(detail, DETAIL_LETTERS)),
      status && svg("circle", { cx: WIDTH - 14, cy: 34, r: 4, class: tone(status) })));
}

/** @param {[string, string][]} edges @param {Map<string, Box>} boxes the box of each end of an edge */
export function drawGraph(edges, boxes) {
  const { places, paths } = layOut(edges);
  const width = Math.max(0, ...paths.flat().map((place) => place.column)) * COLUMN + WIDTH + 4;
  const height = Math.max(0, ...paths.flat().map((place) => place.row)) * ROW + HEIGHT + 4;
  const lines = paths.map((path, index) =>
    svg("path", { class: "edge", d: line(path) }, svg("title", {}, edges[index].join(" → "))));
  const drawn = [...places].map(([id, place]) => drawBox(/** @type {Box} */ (boxes.get(id)), place));
  const drawing = svg("svg", { width, height, viewBox: `-2 -2 ${width} ${height}` }, ...lines, ...drawn);
  return html("div", { class: "card scroll graph" }, drawing);
}

/** @param {Job[]} jobs */
export function graph(jobs) {
  /** @type {[string, string][]} */
  const edges = [];
  /** A view's job and its topic have the same name, so an id begins with its kind. @type {Map<string, Box>} */
  const boxes = new Map();
  function topic(/** @type {string} */ name) {
    const label = `topic ${name}`;
    boxes.set(label, { name, detail: "topic", shape: "topic", href: route("topics", name), label });
    return label;
  }
  for (const { name, status, lag, input_topics, output_topic } of jobs) {
    const [id, shape] = [`job ${name}`, output_topic ? "job" : "sink"];
    const detail = `${shape} · ${status === "running" ? `lag ${count(lag)}` : status}`;
    boxes.set(id, { name, detail, shape, href: route("jobs", name), label: `${shape} ${name}`, status });
    for (const input of new Set(input_topics)) edges.push([topic(input), id]);
    if (output_topic) edges.push([id, topic(output_topic)]);
  }
  return drawGraph(edges, boxes);
}
