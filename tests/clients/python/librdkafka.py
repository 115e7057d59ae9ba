"""The program for librdkafka: round trips, an exactly-once copy across the driver's fault, and fencing."""

import sys
import time
from typing import Any

from confluent_kafka import (
    OFFSET_BEGINNING,
    OFFSET_END,
    Consumer,
    KafkaError,
    KafkaException,
    Message,
    Producer,
    TopicPartition,
)

from copier import GROUP, Copier, transactional_producer
from support import CLIENT, CONSUMER, DEADLINE, background, check, create, expect, midway, wait

PARTITIONS = 4
SEAL = b"seal"


def delivered(error: KafkaError | None, _: Message) -> None:
    check(error is None, f"a record was not delivered: {error}")


def idempotent_producer(more: dict[str, Any]) -> Producer:
    return Producer(CLIENT | {"enable.idempotence": True, "on_delivery": delivered} | more)


def flush(producer: Producer) -> None:
    expect("unacknowledged records", 0, producer.flush(DEADLINE))


def reader(isolation: str = "read_committed") -> Consumer:
    return Consumer(CLIENT | CONSUMER | {"group.id": GROUP, "enable.auto.commit": False, "isolation.level": isolation})


def seal(topic: str, partitions: int) -> None:
    """Marks the end of each partition, so that a reader can tell that no duplicate follows."""
    producer = idempotent_producer({})
    for partition in range(partitions):
        producer.produce(topic, SEAL, partition=partition)
    flush(producer)


def read(topic: str, partitions: int, isolation: str = "read_committed") -> list[Message]:
    """Everything before the seals. A transaction that was left open makes this time out."""
    consumer = reader(isolation)
    consumer.assign([TopicPartition(topic, partition, OFFSET_BEGINNING) for partition in range(partitions)])
    messages: list[Message] = []

    def sealed() -> bool:
        for message in consumer.consume(10_000, 0.05):
            expect(f"the error in reading {topic}", None, message.error())
            messages.append(message)
        return sum(message.value() == SEAL for message in messages) >= partitions

    wait(f"the seals in {topic}", sealed)
    consumer.close()
    return [message for message in messages if message.value() != SEAL]


def look_up(consumer: Consumer, topic: str, timestamp: int) -> TopicPartition:
    """If the leader has moved, librdkafka only refreshes its metadata, and leaves the retry to its caller."""
    found: list[TopicPartition] = []

    def answered() -> bool:
        try:
            found[:] = consumer.offsets_for_times([TopicPartition(topic, 0, timestamp)], DEADLINE)
        except KafkaException as failure:
            if failure.args[0].code() != KafkaError.NOT_LEADER_FOR_PARTITION:
                raise
            return False
        return found[0].error is None or found[0].error.code() != KafkaError.NOT_LEADER_FOR_PARTITION

    wait(f"a leader of {topic}", answered)
    return found[0]


def round_trip(codec: str) -> None:
    topic = create(f"librdkafka-{codec}", 1)
    start = int(time.time() - 60) * 1000
    samples: list[tuple[int, bytes | None, bytes | None, Any]] = [
        (start, b"key", b"compressible " * 200, [("twice", b"a"), ("twice", b""), ("null", None)]),
        (start + 1000, None, b"null key", None),
        (start + 2000, b"null value", None, None),
        (start + 3000, b"", b"", None),
    ]
    # The long linger makes one batch, which the look-up then has to look inside.
    producer = idempotent_producer({"compression.type": codec, "linger.ms": 1000})
    # Knowing the topic and its leader beforehand spares the producer a second's wait.
    producer.list_topics(topic, DEADLINE)
    for timestamp, key, value, headers in samples:
        producer.produce(topic, value, key, timestamp=timestamp, headers=headers)
    flush(producer)
    seal(topic, 1)
    expect(topic, samples, [(each.timestamp()[1], each.key(), each.value(), each.headers()) for each in read(topic, 1)])

    consumer = reader()
    for timestamp, offset in (start + 1500, 2), (start + 86_400_000, OFFSET_END):
        found = look_up(consumer, topic, timestamp)
        expect(f"the offset for {timestamp} in {topic}", (offset, None), (found.offset, found.error))
    consumer.close()


class Feeder:
    """Writes 0, 1, 2 and so on to a topic's partitions in turn."""

    def __init__(self, topic: str) -> None:
        self.topic, self.sent, self.limit = topic, 0, sys.maxsize
        self.thread = background(self.run)

    def run(self) -> None:
        producer = idempotent_producer({})
        while self.sent < self.limit:
            producer.produce(self.topic, b"%d" % self.sent, partition=self.sent % PARTITIONS)
            self.sent += 1
            producer.poll(0)
            time.sleep(0.005)  # Sets the rate.
        flush(producer)

    def finish(self) -> int:
        """Feeds a little more, and returns the number of records in each partition."""
        self.limit = (self.sent // PARTITIONS + 25) * PARTITIONS
        wait("the feeder's acknowledgements", lambda: not self.thread.is_alive())
        return self.sent // PARTITIONS


def pipeline() -> None:
    source, target = create("librdkafka-input", PARTITIONS), create("librdkafka-output", PARTITIONS)
    feeder = Feeder(source)
    copiers = []
    for name in "librdkafka-first", "librdkafka-second":
        copiers.append(Copier(name, source, target))
        copiers[-1].await_commits()
    midway()
    for copier in copiers:
        copier.await_commits()
    length = feeder.finish()

    consumer = reader()
    partitions = [TopicPartition(source, partition) for partition in range(PARTITIONS)]
    wait(
        f"committed offsets of {length}",
        lambda: all(each.offset == length for each in consumer.committed(partitions, DEADLINE)),
    )
    consumer.close()
    for copier in copiers:
        copier.stop()

    seal(target, PARTITIONS)
    copies = read(target, PARTITIONS)
    for partition in range(PARTITIONS):
        found = [each for each in copies if each.partition() == partition]
        for index, copy in enumerate(found):
            place = f"partition {partition}, offset {copy.offset()}"
            expect(f"the copy at {place}", b"%d" % (index * PARTITIONS + partition), copy.value())
        expect(f"the number of copies in partition {partition}", length, len(found))
    check(len(read(target, PARTITIONS, "read_uncommitted")) > len(copies), "read_uncommitted shows no aborted records")


def fencing() -> None:
    topic = create("librdkafka-fenced", 1)

    def begin(value: bytes) -> Producer:
        producer = transactional_producer(topic)
        producer.begin_transaction()
        producer.produce(topic, value, on_delivery=delivered)
        flush(producer)
        return producer

    old = begin(b"old")
    begin(b"new").commit_transaction(DEADLINE)
    try:
        old.commit_transaction(DEADLINE)
        raise AssertionError("a fenced producer committed")
    except KafkaException as failure:
        check(failure.args[0].code() == KafkaError._FENCED, f"a fenced producer failed with {failure}")
    seal(topic, 1)
    expect("the records after fencing", [b"new"], [message.value() for message in read(topic, 1)])


if __name__ == "__main__":
    for codec in "none", "gzip", "snappy", "lz4", "zstd":
        round_trip(codec)
    pipeline()
    fencing()
