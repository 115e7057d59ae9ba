// Reads records from several partitions, and follows the newest records of a topic.
/** @import { Partition, Topic, TopicRecord } from "./messages.js" */
import { call } from "./api.js";

/** @typedef {TopicRecord & {partition: number}} Located */
/** @typedef {{topic: string, partition: number, offset?: number | null, time?: number, max: number}} ReadRequest */

/** Each partition takes a call, so only this many are read in one round. */
export const PARTITIONS_AT_ONCE = 64;
/** A browser has six connections to a host, and the page's other calls need some of them. */
const CALLS_AT_ONCE = 3;

/** Returns the partitions to read in one round. @param {Partition[]} partitions */
export function withRecords(partitions) {
  return partitions.filter((it) => it.end_offset > it.start_offset).slice(0, PARTITIONS_AT_ONCE);
}

/** @param {ReadRequest[]} requests @param {AbortSignal} signal */
export async function readEach(requests, signal) {
  const read = async (/** @type {ReadRequest} */ request) => {
    const [reply, { partition }] = [await call("ReadRecords", request, signal), request];
    return { ...reply, partition, records: reply.records.map((record) => ({ ...record, partition })) };
  };
  const replies = [];
  for (let at = 0; at < requests.length; at += CALLS_AT_ONCE) {
    replies.push(...(await Promise.all(requests.slice(at, at + CALLS_AT_ONCE).map(read))));
  }
  return replies;
}

export class Tail {
  /** Tells the topic from an earlier one of the same name. */
  #topicId = -1;
  /** The next offset of each partition that has been read. @type {Map<number, number>} */
  #next = new Map();
  /** Newest first. @type {Located[]} */
  #records = [];

  /** @param {number} size how many records to keep */
  constructor(size) {
    this.size = size;
  }

  /**
   * Reads those partitions that have grown. It does not wait on each, since a browser has few connections to a host.
   * @param {Topic} topic @param {Partition[]} partitions @param {AbortSignal} signal
   */
  async advance(topic, partitions, signal) {
    if (topic.id !== this.#topicId) [this.#topicId, this.#next, this.#records] = [topic.id, new Map(), []];
    const grown = withRecords(partitions).filter((it) => it.end_offset > (this.#next.get(it.id) ?? 0));
    const replies = await readEach(grown.map(({ id, start_offset, end_offset }) => {
      const next = this.#next.get(id) ?? -1;
      // A tail that has fallen behind jumps to the end.
      const offset = next >= Math.max(start_offset, end_offset - this.size) ? next : null;
      return { topic: topic.name, partition: id, offset, max: this.size };
    }), signal);
    /** @type {Located[]} */
    const fresh = [];
    for (const { partition, records, next_offset } of replies) {
      const next = this.#next.get(partition) ?? -1;
      this.#next.set(partition, Math.max(next, next_offset));
      fresh.push(...records.filter((it) => it.offset >= next));
    }
    // Producers choose timestamps, so these order only what came in the same round from several partitions.
    fresh.reverse();
    if (replies.length > 1) fresh.sort((a, b) => b.timestamp - a.timestamp);
    const untrimmed = this.#records.filter((it) => it.offset >= topic.partitions[it.partition].start_offset);
    this.#records = [...fresh, ...untrimmed].slice(0, this.size);
    return this.#records;
  }
}
