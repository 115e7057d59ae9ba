"""The program for MirrorMaker 2. It takes the target's addresses, the source's, and then the `java` command."""

import sys
from contextlib import closing
from typing import Any

from confluent_kafka import OFFSET_BEGINNING, Consumer, Message, Producer, TopicPartition
from confluent_kafka.admin import (  # type: ignore[attr-defined]
    AdminClient,
    AlterConfigOpType,
    ConfigEntry,
    ConfigResource,
    ResourceType,
)

from support import BOOTSTRAP, CLIENT, CONSUMER, DEADLINE, create, expect, midway, wait
from worker import Feeder, worker

TOPIC, GROUP, PARTITIONS = "mirror-maker-events", "mirror-maker-readers", 2
COPY = f"source.{TOPIC}"
PLAIN = "mirror-maker-plain"  # This topic has the default settings.
THIRTY_DAYS = str(30 * 24 * 3600 * 1000)
TRIMMED = 1000
SOURCE, TARGET = CLIENT | {"bootstrap.servers": sys.argv[2]}, CLIENT
SETTINGS: dict[str, object] = {
    "clusters": "source,target",
    "source.bootstrap.servers": sys.argv[2],
    "target.bootstrap.servers": BOOTSTRAP,
    "source->target.enabled": "true",
    "topics": f"{TOPIC},{PLAIN}",
    "groups": GROUP,
    # Without these three, a fault may leave duplicates in the copy.
    "target.exactly.once.source.support": "enabled",
    "dedicated.mode.enable.internal.rest": "true",
    "listeners": "http://127.0.0.1:0",
    "sync.group.offsets.enabled": "true",
    # This makes the translation of the newest offset exact.
    "offset.lag.max": 0,
    "offset.flush.interval.ms": 500,
    "replication.factor": -1,
}
for task in "refresh.topics", "refresh.groups", "emit.checkpoints", "sync.group.offsets", "sync.topic.configs":
    SETTINGS[f"{task}.interval.seconds"] = 1
for store in "config.storage", "offset.storage", "status.storage":
    SETTINGS[f"{store}.replication.factor"] = -1
for store in "checkpoints.topic", "heartbeats.topic", "offset-syncs.topic":
    SETTINGS[f"{store}.replication.factor"] = -1


def reader(cluster: dict[str, Any]) -> closing[Consumer]:
    return closing(Consumer(cluster | CONSUMER | {"group.id": GROUP, "enable.auto.commit": False}))


def read(cluster: dict[str, Any], topic: str, count: int, start: list[TopicPartition] | None = None) -> list[Message]:
    """Reads from the beginning unless told otherwise, and sorts the records by partition."""
    messages: list[Message] = []
    with reader(cluster) as consumer:
        consumer.assign(start or [TopicPartition(topic, index, OFFSET_BEGINNING) for index in range(PARTITIONS)])

        def has_enough() -> bool:
            for message in consumer.consume(10_000, 0.05):
                expect(f"the error in reading {topic}", None, message.error())
                messages.append(message)
            return len(messages) >= count

        wait(f"{count} records in {topic}", has_enough)
    return sorted(messages, key=lambda each: each.partition() or 0)


def contents(messages: list[Message]) -> list[object]:
    return [(each.partition(), each.timestamp(), each.key(), each.value(), each.headers()) for each in messages]


def ends(topic: str, messages: list[Message]) -> list[TopicPartition]:
    last = {each.partition() or 0: each.offset() or 0 for each in messages}
    return [TopicPartition(topic, partition, offset + 1) for partition, offset in last.items()]


def retention(admin: AdminClient, topic: str) -> object:
    [answer] = admin.describe_configs([ConfigResource(ResourceType.TOPIC, topic)], request_timeout=DEADLINE).values()
    return answer.result()["retention.ms"].value


def set_retention(admin: AdminClient, topic: str, value: str) -> None:
    change = ConfigEntry("retention.ms", value, incremental_operation=AlterConfigOpType.SET)
    resource = ConfigResource(ResourceType.TOPIC, topic, incremental_configs=[change])
    admin.incremental_alter_configs([resource], request_timeout=DEADLINE)[resource].result()


def main() -> None:
    source, target = AdminClient(SOURCE), AdminClient(TARGET)
    create(PLAIN, 1, SOURCE)
    set_retention(source, create(TOPIC, PARTITIONS, SOURCE), THIRTY_DAYS)
    producer = Producer(SOURCE | {"enable.idempotence": True, "compression.type": "lz4"})

    def write(number: int) -> None:
        value = b"value %d" % number if number % 10 else None
        producer.produce(TOPIC, value, b"%d" % number, number % PARTITIONS, headers=[("number", b"%d" % number)])

    # The source loses its first records, so that a record has another offset in the copy.
    for number in range(TRIMMED * PARTITIONS):
        write(number)
    expect("unacknowledged records", 0, producer.flush(DEADLINE))
    for trim in source.delete_records([TopicPartition(TOPIC, index, TRIMMED) for index in range(PARTITIONS)]).values():
        trim.result()

    with worker(sys.argv[3:], "mirror.MirrorMaker", SETTINGS):
        feeder = Feeder(write)
        wait(f"{COPY} to be created", lambda: COPY in target.list_topics(timeout=DEADLINE).topics)
        read(TARGET, COPY, 50)
        midway()
        total = feeder.finish()
        expect("unacknowledged records", 0, producer.flush(DEADLINE))
        originals, copies = read(SOURCE, TOPIC, total), read(TARGET, COPY, total)
        expect("the copied records", contents(originals), contents(copies))

        with reader(SOURCE) as consumer:
            consumer.commit(offsets=ends(TOPIC, originals), asynchronous=False)
        wanted = ends(COPY, copies)
        with reader(TARGET) as consumer:
            wait(
                f"the group's offsets to become {wanted}",
                lambda: (
                    [each.offset for each in consumer.committed(wanted, DEADLINE)] == [each.offset for each in wanted]
                ),
            )

        # A member that moves to the target reads exactly what the group has not read on the source.
        for number in range(total, total + 10):
            write(number)
        expect("unacknowledged records", 0, producer.flush(DEADLINE))
        unread = read(SOURCE, TOPIC, 10, ends(TOPIC, originals))
        resumed = read(TARGET, COPY, 10, [TopicPartition(COPY, index) for index in range(PARTITIONS)])
        expect("the records after the group's offsets", contents(unread), contents(resumed))

        wait(f"the copy of {PLAIN}", lambda: f"source.{PLAIN}" in target.list_topics(timeout=DEADLINE).topics)
        expect(f"retention.ms of {COPY}", THIRTY_DAYS, retention(target, COPY))
        set_retention(source, TOPIC, "7200000")
        wait("a changed retention.ms to be copied", lambda: retention(target, COPY) == "7200000")
        expect("the default retention.ms of a copy", retention(source, PLAIN), retention(target, f"source.{PLAIN}"))


if __name__ == "__main__":
    main()
