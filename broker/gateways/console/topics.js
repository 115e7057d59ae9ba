// The topics, and one topic with its records.
/** @import { Topic } from "./messages.js" */
import { call } from "./api.js";
import { html } from "./dom.js";
import { bytes, count, sum } from "./format.js";
import { Dependents, live } from "./live.js";
import { RecordBrowser } from "./records.js";
import { facts, field, link, links, namedValues, section, table, title } from "./widgets.js";

/** Compaction and transactions leave fewer records than offsets. @param {Topic} topic */
function offsets(topic) {
  return count(sum(topic.partitions, (partition) => partition.end_offset - partition.start_offset));
}

/** @param {AbortSignal} signal */
export function topicsPage(signal) {
  const filter = html("input", { type: "search" });
  /** @type {Topic[]} */
  let topics = [];
  const list = live(signal, async () => {
    ({ topics } = await call("ListTopics", {}, signal));
    return [matching()];
  });
  const matching = () => table(topics.filter(({ name }) => name.toLowerCase().includes(filter.value.toLowerCase())), [
    ["Topic", (topic) => link("topics", topic.name)],
    ["Read by", (topic) => links("jobs", topic.read_by)],
    ["Partitions", (topic) => count(topic.partitions.length), "number"],
    ["Offsets", offsets, "number"],
    ["Size", (topic) => bytes(topic.bytes), "number"],
  ], "No topics to show.");
  filter.addEventListener("input", () => list.querySelector(".card")?.replaceWith(matching()));
  return [title("Topics", field("Filter", filter)), list];
}

/** @param {AbortSignal} signal @param {string} name */
export function topicPage(signal, name) {
  const below = new Dependents(signal);
  /** @type {RecordBrowser | undefined} */
  let records;
  return [title(name), live(signal, async () => {
    const topic = await call("GetTopic", { name }, signal);
    below.show((shown) => {
      // A topic that is created anew is browsed with the same choices, so that its tail goes on.
      records ??= new RecordBrowser(name);
      return [records.open(shown, topic), live(shown, () => details(shown, name))];
    });
    records?.update(topic);
    return [facts([
      ["Partitions", count(topic.partitions.length)],
      ["Offsets", offsets(topic)],
      ["Size", bytes(topic.bytes)],
      ["Read by", links("jobs", topic.read_by)],
    ])];
  }, 2000, (isGone) => isGone && below.clear()), below.element];
}

/** @param {AbortSignal} signal @param {string} name */
async function details(signal, name) {
  const topic = await call("GetTopic", { name }, signal);
  return [
    section("Partitions", table(topic.partitions, [
      ["Partition", (partition) => partition.id],
      ["Shard", (partition) => partition.shard],
      ["Leader", (partition) => partition.leader],
      ["Start offset", (partition) => count(partition.start_offset), "number"],
      ["End offset", (partition) => count(partition.end_offset), "number"],
    ])),
    namedValues("Settings", Object.entries(topic.config).sort()),
  ];
}
