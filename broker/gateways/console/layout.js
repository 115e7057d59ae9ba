// Lays a directed graph out in columns, from left to right.

/** @typedef {{column: number, row: number, before: Place[]}} Place */

/**
 * An edge that skips columns gets a place of its own in each, so that it passes behind no box.
 * @param {[from: string, to: string][]} edges
 * @returns {{places: Map<string, Place>, paths: Place[][]}} a path for each edge
 */
export function layOut(edges) {
  /** @type {Map<string, Place>} */
  const places = new Map();
  /** @param {string} id @returns {Place} */
  function place(id) {
    let found = places.get(id);
    if (found) return found;
    // It is entered before its sources are visited, so that a cycle ends.
    places.set(id, (found = { column: 0, row: 0, before: [] }));
    const sources = edges.filter(([, to]) => to === id).map(([from]) => place(from).column + 1);
    found.column = Math.max(0, ...sources);
    return found;
  }
  const paths = edges.map(([from, to]) => {
    const [path, end] = [[place(from)], place(to)];
    for (let column = path[0].column + 1; column < end.column; column += 1) {
      path.push({ column, row: 0, before: path.slice(-1) });
    }
    if (path[0].column < end.column) end.before.push(...path.slice(-1));
    return [...path, end];
  });

  // Each place goes level with its highest source, or as near below as there is room.
  const all = [...new Set(paths.flat())];
  const wanted = (/** @type {Place} */ { before }) => (before.length ? Math.min(...before.map((it) => it.row)) : 0);
  for (const column of [...new Set(all.map((it) => it.column))].sort((a, b) => a - b)) {
    let free = 0;
    for (const each of all.filter((it) => it.column === column).sort((a, b) => wanted(a) - wanted(b))) {
      each.row = Math.max(free, wanted(each));
      free = each.row + 1;
    }
  }
  return { places, paths };
}
