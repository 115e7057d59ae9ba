// The record browser and the live tail.
/** @import { Child } from "./dom.js" */
/** @import { Topic } from "./messages.js" */
/** @import { Located } from "./tail.js" */
import { call } from "./api.js";
import { html } from "./dom.js";
import { time } from "./format.js";
import { live } from "./live.js";
import { PARTITIONS_AT_ONCE, Tail } from "./tail.js";
import { button, field, note, section, table } from "./widgets.js";

const PAGE = 50;

/** @param {string | null} text */
export function content(text) {
  return text === null ? html("span", { class: "null" }, "null") : html("div", { class: "content" }, text);
}

/** @param {Located} record */
export function recordValue({ value, binary, truncated }) {
  return html("div", {}, content(value), binary && note("Not UTF-8: some bytes are replaced."),
    truncated && note("Cut short. logmill consume prints all of it."));
}

/** @param {Located[]} records */
function recordTable(records) {
  return table(records, [
    ["Partition", (record) => record.partition, "number narrow"],
    ["Offset", (record) => record.offset, "number narrow"],
    ["Timestamp", (record) => time(record.timestamp), "narrow"],
    ["Key", (record) => content(record.key)],
    ["Value", recordValue],
    ["Headers", (record) => content(record.headers.map(([name, value]) => `${name}: ${value}`).join("\n"))],
  ], "No records here.");
}

/** @param {AbortSignal} pageSignal @param {Topic} topic */
export function recordBrowser(pageSignal, { name, partitions }) {
  const options = partitions.map(({ id }) => html("option", {}, id));
  const partition = html("select", {}, options.length > 1 && html("option", { value: "" }, "all"), ...options);
  const offset = html("input", { type: "number", min: 0, placeholder: "newest" });
  const follow = html("input", { type: "checkbox", role: "switch" });
  const [older, newer] = [button("Older", () => goTo(olderAt)), button("Newer", () => goTo(newerAt))];
  const results = html("div");
  let [olderAt, newerAt] = [0, 0];
  let reading = new AbortController();

  /** @param {number} at */
  function goTo(at) {
    offset.value = String(at);
    follow.checked = false;
    read();
  }

  /** @param {Tail} tail @param {AbortSignal} signal @returns {Promise<Child[]>} */
  async function newest(tail, signal) {
    const all = (await call("GetTopic", { name }, signal)).partitions;
    const chosen = all.filter(({ id }) => partition.value === "" || id === Number(partition.value));
    const records = await tail.advance(chosen, signal);
    olderAt = Math.max(0, (records.at(-1)?.offset ?? 0) - PAGE);
    const partial = chosen.length > PARTITIONS_AT_ONCE;
    return [partial && note(`Of the first ${PARTITIONS_AT_ONCE} partitions that have records.`), recordTable(records)];
  }

  /** @param {AbortSignal} signal @returns {Promise<Child[]>} */
  async function page(signal) {
    const id = Number(partition.value);
    const { start_offset, end_offset } = (await call("GetTopic", { name }, signal)).partitions[id];
    const from = Math.min(Math.max(Math.floor(Number(offset.value)), start_offset), end_offset);
    const reply = await call("ReadRecords", { topic: name, partition: id, offset: from, max: PAGE }, signal);
    olderAt = Math.max(start_offset, from - PAGE);
    newerAt = reply.next_offset < reply.end_offset ? reply.next_offset : from;
    return [recordTable(reply.records.map((record) => ({ ...record, partition: id })).reverse())];
  }

  function read() {
    reading.abort();
    reading = new AbortController();
    const { signal } = reading;
    // Offsets mean something only within a partition.
    offset.disabled = older.disabled = partition.value === "";
    if (offset.disabled || follow.checked) offset.value = "";
    newer.disabled = offset.value === "";
    const tail = new Tail(name, PAGE);
    const load = offset.value === "" ? () => newest(tail, signal) : () => page(signal);
    results.replaceChildren(live(signal, load, follow.checked ? 500 : null));
  }

  pageSignal.addEventListener("abort", () => reading.abort());
  partition.addEventListener("change", read);
  follow.addEventListener("change", read);
  offset.addEventListener("change", () => {
    follow.checked = false;
    read();
  });
  read();
  const controls = [field("Partition", partition), field("From offset", offset), older, newer];
  return section("Records", html("div", { class: "controls" }, ...controls, field("Live tail", follow)), results);
}
