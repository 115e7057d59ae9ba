// Draws the way from topics through jobs to sinks.
/** @import { Place } from "./layout.js" */
/** @import { Job } from "./messages.js" */
import { html, svg } from "./dom.js";
import { count } from "./format.js";
import { layOut } from "./layout.js";
import { route, tone } from "./widgets.js";

const [WIDTH, HEIGHT, COLUMN, ROW, LETTERS] = [176, 48, 226, 66, 20];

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

/** @param {string} name @param {Job | undefined} job @param {Place} place */
function box(name, job, { column, row }) {
  const kind = !job ? "topic" : job.output_topic ? "job" : "sink";
  const detail = job ? `${kind} · ${job.status === "running" ? `lag ${count(job.lag)}` : job.status}` : kind;
  const href = route(job ? "jobs" : "topics", name);
  return svg("a", { href, class: `box ${kind}`, "aria-label": `${kind} ${name}` },
    svg("title", {}, name),
    svg("g", { transform: `translate(${column * COLUMN},${row * ROW})` },
      svg("rect", { width: WIDTH, height: HEIGHT, rx: kind === "topic" ? 3 : 12 }),
      svg("text", { x: 14, y: 21 }, name.length > LETTERS ? `${name.slice(0, LETTERS - 1)}…` : name),
      svg("text", { x: 14, y: 38, class: "detail" }, detail),
      job && svg("circle", { cx: WIDTH - 14, cy: 34, r: 4, class: tone(job.status) })));
}

/** @param {Job[]} jobs */
export function graph(jobs) {
  // A view's job and its topic have the same name, so an id begins with its kind.
  const byId = new Map(jobs.map((job) => [`job ${job.name}`, job]));
  /** @type {[string, string][]} */
  const edges = [];
  for (const [id, job] of byId) {
    for (const topic of new Set(job.input_topics)) edges.push([`topic ${topic}`, id]);
    if (job.output_topic) edges.push([id, `topic ${job.output_topic}`]);
  }
  const { places, paths } = layOut(edges);
  const width = Math.max(0, ...paths.flat().map((place) => place.column)) * COLUMN + WIDTH + 4;
  const height = Math.max(0, ...paths.flat().map((place) => place.row)) * ROW + HEIGHT + 4;
  const lines = paths.map((path, index) =>
    svg("path", { class: "edge", d: line(path) }, svg("title", {}, edges[index].join(" → "))));
  const boxes = [...places].map(([id, place]) => box(id.slice(id.indexOf(" ") + 1), byId.get(id), place));
  const drawing = svg("svg", { width, height, viewBox: `-2 -2 ${width} ${height}` }, ...lines, ...boxes);
  return html("div", { class: "card scroll graph" }, drawing);
}
