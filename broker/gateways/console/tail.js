// Follows the newest records of a topic.
/** @import { Partition, TopicRecord } from "./messages.js" */
import { call } from "./api.js";

/** @typedef {TopicRecord & {partition: number}} Located */

/** Each partition takes a call, so only this many are read in one round. */
export const PARTITIONS_AT_ONCE = 64;

export class Tail {
  /** The next offset of each partition that has been read. @type {Map<number, number>} */
  #next = new Map();
  /** Newest first. @type {Located[]} */
  #records = [];

  /** @param {string} topic @param {number} size how many records to keep */
  constructor(topic, size) {
    this.topic = topic;
    this.size = size;
  }

  /**
   * Reads those partitions that have grown. It does not wait on each, since a browser has few connections to a host.
   * @param {Partition[]} partitions @param {AbortSignal} signal
   */
  async advance(partitions, signal) {
    const filled = partitions.filter((it) => it.end_offset > it.start_offset).slice(0, PARTITIONS_AT_ONCE);
    const grown = filled.filter((it) => it.end_offset > (this.#next.get(it.id) ?? 0));
    const replies = await Promise.all(grown.map(async ({ id, start_offset, end_offset }) => {
      const next = this.#next.get(id) ?? -1;
      // A tail that has fallen behind jumps to the end.
      const offset = next >= Math.max(start_offset, end_offset - this.size) ? next : null;
      const request = { topic: this.topic, partition: id, offset, max: this.size, wait_ms: 0 };
      return { id, next, reply: await call("ReadRecords", request, signal) };
    }));
    /** @type {Located[]} */
    const fresh = [];
    for (const { id, next, reply } of replies) {
      this.#next.set(id, Math.max(next, reply.next_offset));
      fresh.push(...reply.records.filter((it) => it.offset >= next).map((it) => ({ ...it, partition: id })));
    }
    // Producers choose timestamps, so these order only what came in the same round from several partitions.
    fresh.reverse();
    if (replies.length > 1) fresh.sort((a, b) => b.timestamp - a.timestamp);
    this.#records = [...fresh, ...this.#records].slice(0, this.size);
    return this.#records;
  }
}
