// The record browser and the live tail.
/** @import { Child } from "./dom.js" */
/** @import { Topic } from "./messages.js" */
import { call } from "./api.js";
import { html } from "./dom.js";
import { parseTime, time } from "./format.js";
import { live } from "./live.js";
import { recordTable } from "./record-table.js";
import { PARTITIONS_AT_ONCE, readEach, Tail, withRecords } from "./tail.js";
import { button, field, note, section, setOptions } from "./widgets.js";

const PAGE = 50;

/** @param {unknown[]} partitions */
function limitNote(partitions) {
  return partitions.length > PARTITIONS_AT_ONCE &&
    note(`Of the first ${PARTITIONS_AT_ONCE} partitions that have records.`);
}

/** Shows a topic's newest records, newest first, or those from an offset or a time on, oldest first. */
export class RecordBrowser {
  #partition = html("select");
  #offset = html("input", { type: "number", min: 0, placeholder: "newest" });
  #time = html("input", { placeholder: "2024-03-10 14:00, or -2h", size: 24, spellcheck: "false" });
  #follow = html("input", { type: "checkbox", role: "switch" });
  #older = button("Older", () => this.#turnTo(this.#olderAt));
  #newer = button("Newer", () => this.#turnTo(this.#newerAt));
  #results = html("div");
  #olderAt = 0;
  #newerAt = 0;
  #topicId = -1;
  #partitionCount = 0;
  #reading = new AbortController();

  /** @param {string} name the topic's */
  constructor(name) {
    this.name = name;
    this.#partition.addEventListener("change", () => this.#read());
    for (const start of [this.#offset, this.#time, this.#follow]) {
      start.addEventListener("change", () => this.#readFrom(start));
    }
  }

  /** Returns the browser's element, which reads until the signal. @param {AbortSignal} signal @param {Topic} topic */
  open(signal, topic) {
    signal.addEventListener("abort", () => this.#reading.abort());
    this.#topicId = -1;
    this.update(topic);
    return section("Records", html("div", { class: "controls" },
      field("Partition", this.#partition), field("From offset", this.#offset), field("From time (UTC)", this.#time),
      this.#older, this.#newer, field("Live tail", this.#follow)), this.#results);
  }

  /** Takes note of new partitions, and starts again if the topic has been created anew. @param {Topic} topic */
  update({ id, partitions }) {
    if (id === this.#topicId && partitions.length === this.#partitionCount) return;
    const isNew = id !== this.#topicId;
    [this.#topicId, this.#partitionCount] = [id, partitions.length];
    setOptions(this.#partition, [["", "all"], ...partitions.map(
      (it) => /** @type {[number, string]} */ ([it.id, String(it.id)]))]);
    // An offset that was given while there was only one partition is an offset in that one.
    if (!isNew && this.#offset.value !== "" && this.#partition.value === "") this.#partition.value = "0";
    if (isNew) this.#read();
    else this.#enableControls();
  }

  /** Offsets mean something only within a partition. */
  #enableControls() {
    this.#offset.disabled = this.#older.disabled = this.#partition.value === "" && this.#partitionCount > 1;
    if (this.#offset.disabled) this.#offset.value = "";
    this.#newer.disabled = this.#offset.disabled || (this.#offset.value === "" && this.#time.value === "");
  }

  /** @param {number} offset */
  #turnTo(offset) {
    this.#offset.value = String(offset);
    this.#readFrom(this.#offset, false);
  }

  /** @param {HTMLInputElement} start the control that says where to start @param {boolean} marks */
  #readFrom(start, marks = true) {
    for (const other of [this.#offset, this.#time]) if (other !== start) other.value = "";
    if (start !== this.#follow) this.#follow.checked = false;
    this.#read(marks);
  }

  /** @param {boolean} marks whether the record at the offset is one that the user looks for */
  #read(marks = true) {
    this.#reading.abort();
    this.#reading = new AbortController();
    this.#enableControls();
    const [{ signal }, tail] = [this.#reading, new Tail(PAGE)];
    const [partition, offset, when] = [this.#partition.value, this.#offset.value, this.#time.value.trim()];
    const load = async () => {
      const topic = await call("GetTopic", { name: this.name }, signal);
      const chosen = topic.partitions.filter(({ id }) => partition === "" || id === Number(partition));
      if (when !== "") return this.#fromTime(chosen, parseTime(when), signal);
      if (offset !== "") return this.#fromOffset(Number(partition), Math.floor(Number(offset)), marks, signal);
      const records = await tail.advance(topic, chosen, signal);
      this.#olderAt = Math.max(0, (records.at(-1)?.offset ?? 0) - PAGE);
      return [limitNote(chosen), recordTable(records)];
    };
    this.#results.replaceChildren(live(signal, load, this.#follow.checked ? 500 : null));
  }

  /** @param {{start_offset: number, next_offset: number, end_offset: number}} page @param {number} from */
  #noteNeighbours({ start_offset, next_offset, end_offset }, from) {
    const first = Math.min(Math.max(from, start_offset), end_offset);
    this.#olderAt = Math.max(start_offset, first - PAGE);
    this.#newerAt = next_offset < end_offset ? next_offset : first;
  }

  /**
   * @param {number} partition @param {number} wanted @param {boolean} marks @param {AbortSignal} signal
   * @returns {Promise<Child[]>}
   */
  async #fromOffset(partition, wanted, marks, signal) {
    const offset = Math.min(Math.max(wanted, 0), Number.MAX_SAFE_INTEGER);
    const [page] = await readEach([{ topic: this.name, partition, offset, max: PAGE }], signal);
    this.#noteNeighbours(page, offset);
    const found = page.records.find((record) => marks && record.offset === wanted);
    const instead = page.records.length ? "These are the next ones." : `The partition ends at ${page.end_offset}.`;
    return [marks && !found && note(`No record has offset ${wanted}. ${instead}`), recordTable(page.records, found)];
  }

  /**
   * @param {Topic["partitions"]} partitions @param {number} millis @param {AbortSignal} signal
   * @returns {Promise<Child[]>}
   */
  async #fromTime(partitions, millis, signal) {
    if (!Number.isSafeInteger(millis)) {
      throw new Error("That is not a time. Write one such as `2024-03-10 14:00`, or a time ago such as `-2h`.");
    }
    const requests = withRecords(partitions).map(({ id }) =>
      ({ topic: this.name, partition: id, time: millis, max: PAGE }));
    const pages = await readEach(requests, signal);
    let records = pages.flatMap((page) => page.records);
    if (pages.length === 1) this.#noteNeighbours(pages[0], records[0]?.offset ?? pages[0].end_offset);
    // Producers choose timestamps, so an earlier record can follow the first one that is late enough.
    else records = records.filter((it) => it.timestamp >= millis).sort((a, b) => a.timestamp - b.timestamp);
    if (!records.length) return [note(`No record is from ${time(millis)} or later.`)];
    return [limitNote(partitions), recordTable(records.slice(0, PAGE), records[0])];
  }
}
