"""The program for aiokafka: round trips, a group that resumes after the driver's fault, and transactions."""

import asyncio
import sys
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition
from aiokafka.admin import AIOKafkaAdminClient, NewTopic
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType
from aiokafka.errors import ProducerFenced

from support import BOOTSTRAP, DEADLINE, expect, midway

PARTITIONS = 4
GROUP = "aiokafka"
CLIENT = {"bootstrap_servers": BOOTSTRAP.split(",")}


def consumer_of(topic: str, group: str | None = None, isolation: str = "read_committed") -> Any:
    timing = {"session_timeout_ms": 6000, "heartbeat_interval_ms": 200, "fetch_max_wait_ms": 100}
    settings = {"group_id": group, "isolation_level": isolation, "auto_offset_reset": "earliest"}
    return AIOKafkaConsumer(topic, enable_auto_commit=False, **CLIENT, **timing, **settings)


@asynccontextmanager
async def administrator() -> AsyncIterator[Any]:
    admin = AIOKafkaAdminClient(**CLIENT)
    await admin.start()
    yield admin
    await admin.close()


async def create(topic: str, partitions: int) -> str:
    async with administrator() as admin:
        created = await admin.create_topics([NewTopic(topic, partitions, 1, topic_configs={"retention.ms": "7200000"})])
        expect(f"the error in creating {topic}", 0, created.topic_errors[0][1])
        [described] = await admin.describe_configs([ConfigResource(ConfigResourceType.TOPIC, topic)])
    settings = {entry[0]: entry[1] for entry in described.resources[0][4]}
    expect(f"the settings of {topic}", ("7200000", "delete"), (settings["retention.ms"], settings["cleanup.policy"]))
    return topic


async def committed(group: str) -> dict[int, int]:
    async with administrator() as admin:
        offsets = await admin.list_consumer_group_offsets(group)
    return {place.partition: found.offset for place, found in offsets.items()}


async def round_trip(codec: str | None) -> None:
    topic = await create(f"aiokafka-{codec or 'none'}", 1)
    start = int(time.time() - 60) * 1000
    samples = [
        (start, b"key", b"compressible " * 200, [("twice", b"a"), ("twice", b""), ("null", None)]),
        (start + 1000, None, b"null key", []),
        (start + 2000, b"null value", None, []),
        (start + 3000, b"", b"", []),
    ]
    async with AIOKafkaProducer(**CLIENT, enable_idempotence=True, compression_type=codec, linger_ms=100) as producer:
        sends = [await producer.send(topic, value, key, 0, millis, headers) for millis, key, value, headers in samples]
        await asyncio.gather(*sends)
    async with consumer_of(topic) as consumer:
        found = [await consumer.getone() for _ in samples]
        expect(topic, samples, [(each.timestamp, each.key, each.value, list(each.headers)) for each in found])
        [by_time] = (await consumer.offsets_for_times({TopicPartition(topic, 0): start + 1500})).values()
        expect(f"the offset by time in {topic}", 2, by_time.offset)


async def resume() -> None:
    topic = await create("aiokafka-numbers", PARTITIONS)
    rounds, limit = 0, sys.maxsize

    async def feed() -> None:
        nonlocal rounds
        async with AIOKafkaProducer(**CLIENT, enable_idempotence=True) as producer:
            while rounds < limit:
                for partition in range(PARTITIONS):
                    await producer.send_and_wait(topic, b"%d" % rounds, partition=partition)
                rounds += 1
                await asyncio.sleep(0.02)  # This sets the rate.

    async def read(consumer: Any, seen: set[tuple[int, int]], start: int, end: int) -> None:
        wanted = {(partition, offset) for partition in range(PARTITIONS) for offset in range(start, end)}
        # A member that joins again after the fault may read an offset twice.
        while not wanted <= seen:
            record = await consumer.getone()
            expect(f"the value in partition {record.partition}", b"%d" % record.offset, record.value)
            seen.add((record.partition, record.offset))
        expect("the offsets that are before the member's start", [], [each for each in seen if each[1] < start])

    async with asyncio.TaskGroup() as tasks, consumer_of(topic, GROUP) as first:
        tasks.create_task(feed())
        seen: set[tuple[int, int]] = set()
        await read(first, seen, 0, 10)
        await asyncio.to_thread(midway)
        stop = limit = rounds + 25
        await read(first, seen, 0, stop)
        await first.commit()
    expect("the committed offsets", dict.fromkeys(range(PARTITIONS), stop), await committed(GROUP))
    limit += 25
    await feed()
    async with consumer_of(topic, GROUP) as second:
        await read(second, set(), stop, limit)


async def transactions() -> None:
    topic = await create("aiokafka-transactions", 1)

    async def begin(producer: Any, value: bytes, offset: int) -> None:
        await producer.begin_transaction()
        await producer.send_and_wait(topic, value)
        await producer.send_offsets_to_transaction({TopicPartition(topic, 0): offset}, topic)

    async with AIOKafkaProducer(**CLIENT, transactional_id=topic) as old:
        await begin(old, b"committed", 1)
        await old.commit_transaction()
        await begin(old, b"aborted", 2)
        await old.abort_transaction()
        expect("the offsets after an abort", {0: 1}, await committed(topic))
        await begin(old, b"fenced", 3)
        async with AIOKafkaProducer(**CLIENT, transactional_id=topic) as successor:
            await begin(successor, b"last", 4)
            await successor.commit_transaction()
        try:
            await old.commit_transaction()
            raise AssertionError("a fenced producer committed")
        except ProducerFenced:
            pass
    expect("the offsets after fencing", {0: 4}, await committed(topic))
    for isolation, wanted in (
        ("read_committed", [b"committed", b"last"]),
        ("read_uncommitted", [b"committed", b"aborted", b"fenced", b"last"]),
    ):
        async with consumer_of(topic, isolation=isolation) as consumer:
            expect(f"the values under {isolation}", wanted, [(await consumer.getone()).value for _ in wanted])


if __name__ == "__main__":
    for codec in None, "gzip", "snappy", "lz4", "zstd":
        asyncio.run(asyncio.wait_for(round_trip(codec), DEADLINE))
    for step in resume, transactions:
        asyncio.run(asyncio.wait_for(step(), DEADLINE))
