// The program for KafkaJS: a round trip, a group that resumes after the driver's fault, and transactions.

import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";
import kafkajs from "kafkajs";
import { DEADLINE, midway } from "./program.js";

/** @typedef {import("kafkajs").KafkaMessage & { partition: number }} Received */

const PARTITIONS = [0, 1, 2, 3];
const GROUP = "kafkajs";
const retry = { retries: 400, initialRetryTime: 50, maxRetryTime: 250 };
const kafka = new kafkajs.Kafka({
  brokers: process.argv[2].split(","),
  retry,
  logLevel: kafkajs.logLevel.WARN,
  // The default logger writes to stdout, which belongs to the driver.
  logCreator: () => (entry) => console.error(entry.namespace, JSON.stringify(entry.log)),
});
const admin = kafka.admin({ retry });

/** @param {string} what @param {() => boolean | Promise<boolean>} condition */
async function wait(what, condition) {
  const end = Date.now() + DEADLINE;
  while (!(await condition())) {
    assert(Date.now() < end, `timed out waiting for ${what}`);
    await sleep(10);
  }
}

/** @param {string} topic @param {number} numPartitions */
async function create(topic, numPartitions) {
  const configEntries = [{ name: "retention.ms", value: "7200000" }];
  assert(await admin.createTopics({ topics: [{ topic, numPartitions, configEntries }] }), `${topic} existed already`);
  const resources = [{ type: kafkajs.ConfigResourceTypes.TOPIC, name: topic }];
  const described = await admin.describeConfigs({ resources, includeSynonyms: false });
  const found = new Map(described.resources[0].configEntries.map((it) => [it.configName, it]));
  assert.equal(found.get("retention.ms")?.configValue, "7200000");
  assert.equal(found.get("retention.ms")?.isDefault, false);
  assert.equal(found.get("cleanup.policy")?.isDefault, true);
  return topic;
}

/** @param {string} [transactionalId] */
async function connectProducer(transactionalId) {
  const createPartitioner = kafkajs.Partitioners.DefaultPartitioner;
  const producer = kafka.producer({ idempotent: true, maxInFlightRequests: 1, transactionalId, createPartitioner });
  await producer.connect();
  return producer;
}

/** Joins a group, and gathers records in the background. @param {string} groupId @param {string} topic */
async function join(groupId, topic, readUncommitted = false) {
  const timing = { sessionTimeout: 6000, heartbeatInterval: 200, maxWaitTimeInMs: 100 };
  // KafkaJS looks for a new coordinator only once it has used up its retries and restarted the consumer.
  const consumer = kafka.consumer({ groupId, readUncommitted, retry: { ...retry, retries: 5 }, ...timing });
  /** @type {Received[]} */
  const records = [];
  await consumer.subscribe({ topic, fromBeginning: true });
  await consumer.run({ eachMessage: async ({ partition, message }) => void records.push({ partition, ...message }) });
  return { consumer, records };
}

/** Reads a topic of one partition up to the value "last". @param {string} topic */
async function read(topic, readUncommitted = false) {
  const { consumer, records } = await join(`${topic}-${readUncommitted ? "all" : "committed"}`, topic, readUncommitted);
  await wait(`the last record of ${topic}`, () => records.some((it) => `${it.value}` === "last"));
  await consumer.disconnect();
  return records;
}

/** @param {string} groupId @param {string} topic */
async function committed(groupId, topic) {
  const [{ partitions }] = await admin.fetchOffsets({ groupId, topics: [topic] });
  return partitions.sort((a, b) => a.partition - b.partition).map((it) => Number(it.offset));
}

/** KafkaJS has no other codec built in than gzip. */
async function roundTrip() {
  const topic = await create("kafkajs-gzip", 1);
  const start = Date.now() - 60_000;
  const headers = { once: Buffer.from("a"), twice: [Buffer.from("b"), Buffer.from("")] };
  const messages = [
    { timestamp: `${start}`, key: Buffer.from("key"), value: Buffer.from("compressible ".repeat(200)), headers },
    { timestamp: `${start + 1000}`, key: Buffer.from("null value"), value: null, headers: {} },
    { timestamp: `${start + 2000}`, key: null, value: Buffer.from("last"), headers: {} },
  ];
  const producer = await connectProducer();
  await producer.send({ topic, messages, compression: kafkajs.CompressionTypes.GZIP });
  await producer.disconnect();
  const found = (await read(topic)).map(({ timestamp, key, value, headers }) => ({ timestamp, key, value, headers }));
  assert.deepEqual(found, messages);
  assert.deepEqual(await admin.fetchTopicOffsetsByTimestamp(topic, start + 500), [{ partition: 0, offset: "1" }]);
}

async function resume() {
  const topic = await create("kafkajs-numbers", PARTITIONS.length);
  const producer = await connectProducer();
  let rounds = 0;
  let limit = Infinity;
  const feed = async () => {
    for (; rounds < limit; rounds++) {
      for (const partition of PARTITIONS) await producer.send({ topic, messages: [{ partition, value: `${rounds}` }] });
      await sleep(20); // This sets the rate.
    }
  };
  /** @param {Received[]} records */
  const reachedLimit = (records) =>
    PARTITIONS.every((partition) =>
      records.some((it) => it.partition === partition && `${it.value}` === `${limit - 1}`),
    );

  const feeding = feed();
  const first = await join(GROUP, topic);
  await wait("the first records", () => first.records.length >= 50);
  await midway();
  const stop = (limit = rounds + 25);
  await wait("the records after the fault", () => reachedLimit(first.records));
  await feeding;
  await wait(`committed offsets of ${stop}`, async () => (await committed(GROUP, topic)).every((it) => it === stop));
  await first.consumer.disconnect();

  limit += 25;
  await feed();
  await producer.disconnect();
  const second = await join(GROUP, topic);
  await wait("the remaining records", () => reachedLimit(second.records));
  await second.consumer.disconnect();
  const wanted = Array.from({ length: limit }, (_, number) => `${number} at ${number}`);
  for (const partition of PARTITIONS) {
    const [before, after] = [first, second].map(({ records }) =>
      records.filter((it) => it.partition === partition).map((it) => `${it.value} at ${it.offset}`),
    );
    // A member that joins again after the fault may read an offset twice.
    assert.deepEqual([...new Set(before)], wanted.slice(0, stop));
    assert.deepEqual(after, wanted.slice(stop));
  }
}

async function transactions() {
  const topic = await create("kafkajs-transactions", 1);
  /** @param {import("kafkajs").Producer} producer @param {string} value @param {number} offset */
  const begin = async (producer, value, offset) => {
    const transaction = await producer.transaction();
    await transaction.send({ topic, messages: [{ value }] });
    const topics = [{ topic, partitions: [{ partition: 0, offset: `${offset}` }] }];
    await transaction.sendOffsets({ consumerGroupId: topic, topics });
    return transaction;
  };
  const old = await connectProducer(topic);
  await (await begin(old, "committed", 1)).commit();
  await (await begin(old, "aborted", 2)).abort();
  assert.deepEqual(await committed(topic, topic), [1]);

  const fenced = await begin(old, "fenced", 3);
  const successor = await connectProducer(topic);
  await (await begin(successor, "last", 4)).commit();
  await assert.rejects(fenced.commit(), { type: "INVALID_PRODUCER_EPOCH" });
  await Promise.all([old.disconnect(), successor.disconnect()]);
  assert.deepEqual(await committed(topic, topic), [4]);
  const values = async (/** @type {boolean} */ all) => (await read(topic, all)).map((it) => `${it.value}`);
  assert.deepEqual(await values(false), ["committed", "last"]);
  assert.deepEqual(await values(true), ["committed", "aborted", "fenced", "last"]);
}

await admin.connect();
await roundTrip();
await resume();
await transactions();
await admin.disconnect();
