// Shows records, and their keys, values and headers.
/** @import { RecordField } from "./messages.js" */
/** @import { Located } from "./tail.js" */
import { html } from "./dom.js";
import { time } from "./format.js";
import { content, note, sentence, table } from "./widgets.js";

const CUT_SHORT = "Cut short. logmill consume prints all of it.";

/** @param {RecordField | null} field */
export function recordField(field) {
  if (!field) return content(null);
  const { form, text, truncated, problem } = field;
  return html("div", {}, content(text), form === "hex" && note("Binary, in hex."),
    problem && sentence(`Not decoded: ${problem}.`, "note"), truncated && note(CUT_SHORT));
}

/** @param {Located} record */
function headers({ headers, more_headers }) {
  const lines = headers.map(([name, value]) =>
    `${name}: ${value?.text ?? null}${value?.form === "hex" ? " (hex)" : ""}`);
  const isCut = more_headers || headers.some(([, value]) => value?.truncated);
  return html("div", {}, content(lines.join("\n")), isCut && note(CUT_SHORT));
}

/** @param {Located[]} records @param {Located} [marked] */
export function recordTable(records, marked) {
  return table(records, [
    ["Partition", (record) => record.partition, "number narrow"],
    ["Offset", (record) => record.offset, "number narrow"],
    ["Timestamp", (record) => time(record.timestamp), "narrow"],
    ["Key", (record) => recordField(record.key)],
    ["Value", (record) => recordField(record.value)],
    ["Headers", headers],
  ], "No records here.", marked);
}
