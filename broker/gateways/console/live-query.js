// Keeps the result of a query up to date. Each function here runs until its signal, or until an error that lasts.
/** @import { SqlColumn } from "./messages.js" */
/** @import { Result, ResultView } from "./result.js" */
/** @import { Source } from "./subscription.js" */
import { isOutage } from "./api.js";
import { counted } from "./format.js";
import { plainText } from "./json-text.js";
import { execute } from "./result.js";
import { wholeTable, words } from "./statements.js";
import { LiveRows, pause, subscribe } from "./subscription.js";

const DRAW_MILLIS = 200;
/** Each subscription takes one of the browser's six connections to the node. */
const MAX_SOURCES = 2;
/** A subscription begins with all the rows. Past this many, it costs too much as a mere sign of change. */
const MAX_SOURCE_ROWS = 100_000;
/** A query that has one of these words can change while its tables do not. */
const VOLATILE = new RegExp(
  "^(show|describe|explain|information_schema|pg_\\w+|now|today|current_\\w+|localtime(stamp)?|unix_timestamp|" +
  "rand(om)?|\\w*uuid\\w*)$");

/**
 * Shows the rows of a table or a view as they change.
 * @param {Source} source @param {ResultView} view @param {AbortSignal} signal
 * @param {(column: SqlColumn) => boolean} isShown
 */
export async function showChanges(source, view, signal, isShown = () => true) {
  const rows = new LiveRows();
  let [isChanged, isConnected] = [false, false];
  // Changes can come far faster than a table can be drawn. The old rows stay until a new snapshot is whole.
  const drawing = setInterval(() => {
    if (!isChanged || !isConnected || signal.aborted) return;
    isChanged = false;
    if (rows.isWhole) view.show(rows.result(isShown));
    view.explain(rows.isWhole ? "Live: each change is shown." : `Live: ${counted(rows.received, "row")} read so far.`);
  }, DRAW_MILLIS);
  try {
    for await (const event of subscribe(source, view, signal)) {
      if ("outage" in event) {
        view.warn(event.outage);
        view.explain("Live: it resumes when the node is back.");
      } else {
        rows.apply(event.columns, event.changes);
        isChanged ||= event.changes.length > 0 || !isConnected;
      }
      isConnected = !("outage" in event);
    }
  } finally {
    clearInterval(drawing);
  }
}

/**
 * Returns the tables and views that a query names, or none if their changes do not tell when its result changes.
 * @param {string} query @param {AbortSignal} signal
 */
async function sourcesOf(query, signal) {
  const unquoted = (/** @type {string} */ word) =>
    (/^["`]/.test(word) ? word.slice(1, -1).replaceAll(word[0].repeat(2), word[0]) : word);
  const named = words(query).map((word) => unquoted(word).toLowerCase());
  if (named.some((word) => VOLATILE.test(word))) return [];
  const { rows, cut } = await execute("SHOW TABLES", signal);
  const sources = rows.map(([name]) => plainText(name) ?? "").filter((name) => named.includes(name.toLowerCase()));
  return cut || sources.length > MAX_SOURCES ? [] : sources;
}

/**
 * Runs a query again, at most once a second, when a subscription says that something which it reads has changed.
 * Without such subscriptions it runs every second.
 * @param {string} query @param {ResultView} view @param {AbortSignal} signal
 */
async function runOnChange(query, view, signal) {
  const watching = new AbortController();
  let isChanged = false;
  /** @param {string} name */
  async function watch(name) {
    const source = { name: `"${name.replaceAll('"', '""')}"` };
    let snapshotRows = 0;
    for await (const event of subscribe(source, view, AbortSignal.any([signal, watching.signal]))) {
      // After an outage the query runs too, and so finds out what to tell the user.
      isChanged ||= "outage" in event || event.changes.length > 0;
      if ("changes" in event) snapshotRows += event.changes.filter(({ op }) => op === "snapshot").length;
      if (snapshotRows > MAX_SOURCE_ROWS) return;
    }
  }
  const sources = await sourcesOf(query, signal).catch(() => []);
  // If a subscription fails for good, the query goes on without it, and reports any error that concerns it too.
  const stopWatching = () => watching.abort();
  if (sources.length) Promise.race(sources.map(watch)).then(stopWatching, stopWatching);
  else stopWatching();
  try {
    for (;;) {
      const names = sources.map((name) => `\`${name}\``).join(" or ");
      view.explain(`Live: it runs again ${watching.signal.aborted ? "every second" : `when ${names} changes`}.`);
      await pause(view, signal);
      if (!isChanged && !watching.signal.aborted) continue;
      isChanged = false;
      try {
        // The old rows stay until the new ones are complete, so that the table does not flicker.
        view.show(await execute(query, signal));
      } catch (error) {
        if (!isOutage(error)) throw error;
        view.warn(error);
        isChanged = true;
      }
    }
  } finally {
    stopWatching();
  }
}

/** @param {string} query @param {Result} first its first result @param {ResultView} view @param {AbortSignal} signal */
export function keepLive(query, first, view, signal) {
  const name = wholeTable(query);
  if (name === undefined) return runOnChange(query, view, signal);
  // A subscription also has the key columns that a view does not select.
  const isShown = (/** @type {SqlColumn} */ column) =>
    !column.is_key || first.columns.some((selected) => selected.name === column.name);
  return showChanges({ name }, view, signal, isShown);
}
