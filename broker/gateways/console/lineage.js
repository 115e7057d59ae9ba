// Where the data of each table, view and column comes from, and where it goes.
import { sql } from "./api.js";
import { html } from "./dom.js";
import { drawGraph } from "./graph.js";
import { live } from "./live.js";
import { note, route, section, table, title } from "./widgets.js";

/** @typedef {"source" | "target"} End */
/** @typedef {Record<End | `${End}_kind` | `${End}_column` | "owner" | "labels", string>} Edge */

const TIMEOUT_MILLIS = 30_000;

const quoted = (/** @type {string} */ name) => `"${name.replaceAll('"', '""')}"`;

/** @param {string} what the words after SHOW LINEAGE @param {AbortSignal} signal @returns {Promise<Edge[]>} */
async function edgesOf(what, signal) {
  const edges = [];
  for await (const { rows } of sql(`SHOW LINEAGE ${what}`, signal, TIMEOUT_MILLIS)) {
    edges.push(...rows.map((row) => JSON.parse(row)));
  }
  return edges;
}

/** @param {Edge} edge @param {End} end */
function place(edge, end) {
  const [name, kind, column] = [edge[end], edge[`${end}_kind`], edge[`${end}_column`]];
  const href = kind === "topic" ? route("topics", name) : route("lineage", name, ...(column ? [column] : []));
  const labels = end === "target" ? edge.labels : "";
  const detail = [column ? name : kind, labels].filter(Boolean).join(" · ");
  const shape = kind === "sink" ? "sink" : ["topic", "table"].includes(kind) ? "topic" : "job";
  const label = column ? `${name}.${column}` : `${kind} ${name}`;
  return { name: column || name, detail, shape, href, label };
}

/** @param {Edge[]} edges */
function picture(edges) {
  const ends = /** @type {const} */ (["source", "target"]);
  // A place is taken from an edge that leads to it if there is one, since only that edge has its labels.
  const boxes = new Map(ends.flatMap((end) => edges.map((edge) => place(edge, end))).map((box) => [box.label, box]));
  return drawGraph(edges.map((edge) => [place(edge, "source").label, place(edge, "target").label]), boxes);
}

/** @param {AbortSignal} signal @param {string[]} names nothing, a table's name, or that and a column's */
export function lineagePage(signal, ...names) {
  const start = names.slice(0, 2).map(quoted).join(".");
  return [title(["Lineage", names.join(".")].filter(Boolean).join(" of ")), live(signal, async () => {
    const asked = start ? [start, `${start} DOWNSTREAM`] : [""];
    const found = (await Promise.all(asked.map((what) => edgesOf(what, signal)))).flat();
    const edges = [...new Map(found.map((edge) => [JSON.stringify(edge), edge])).values()];
    const [ofColumns, ofTables] = [edges.filter((it) => it.source_column), edges.filter((it) => !it.source_column)];
    const link = (/** @type {Edge} */ edge, /** @type {End} */ end) =>
      html("a", { href: place(edge, end).href }, place(edge, end).label);
    if (!edges.length) return [note("Nothing flows here. CREATE TABLE and CREATE VIEW, on the SQL page, add to it.")];
    return [
      ofTables.length > 0 && section("Tables", picture(ofTables)),
      names.length > 1 ? section("Columns", picture(ofColumns)) : start && section("Columns", table(ofColumns, [
        ["From", (edge) => link(edge, "source")],
        ["To", (edge) => link(edge, "target")],
        ["Owner", (edge) => edge.owner || null],
        ["Labels", (edge) => edge.labels || null],
      ], "No column is computed from another.")),
    ];
  }, null)];
}
