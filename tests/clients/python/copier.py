"""A librdkafka group member that copies one topic to another in transactions."""

import os
import sys
import time

from confluent_kafka import Consumer, KafkaException, Message, Producer, TopicPartition

from support import CLIENT, CONSUMER, DEADLINE, background, wait

GROUP = "librdkafka-copiers"
CYCLE = 3  # One transaction in this many is aborted.
PATIENCE = 5  # In seconds. A call that an outage interrupts can stay stuck after it, and needs a new producer.


def transactional_producer(name: str) -> Producer:
    # librdkafka looks for a group's new coordinator only when some connection changes its state.
    producer = Producer({**CLIENT, "transactional.id": name, "connections.max.idle.ms": 5000})
    producer.init_transactions(DEADLINE)
    return producer


class Copier:
    def __init__(self, name: str, source: str, target: str) -> None:
        self.name, self.source, self.target = name, source, target
        self.attempts = self.commits = 0
        self.stopping = False
        self.uncopied: list[Message] = []
        self.thread = background(self.run)

    def await_commits(self) -> None:
        wanted = self.commits + CYCLE
        wait(f"commits by {self.name}", lambda: self.commits >= wanted)

    def stop(self) -> None:
        self.stopping = True
        wait(f"{self.name} to stop", lambda: not self.thread.is_alive())

    def run(self) -> None:
        settings = CLIENT | CONSUMER | {"group.id": GROUP, "enable.auto.commit": False}
        protocol = os.environ.get("GROUP_PROTOCOL")
        if protocol == "consumer" or (protocol == "mixed" and self.name.endswith("second")):
            settings["group.protocol"] = "consumer"
            del settings["session.timeout.ms"], settings["heartbeat.interval.ms"]
        else:
            settings["partition.assignment.strategy"] = "cooperative-sticky"
        while not self.stopping:
            # The producer comes first: it settles whatever its predecessor left open or in doubt.
            producer = transactional_producer(self.name)
            consumer = Consumer(settings)
            consumer.subscribe([self.source], on_revoke=self.forget)
            self.uncopied = []
            try:
                while not self.stopping:
                    self.gather(consumer)
                    if self.uncopied:
                        self.copy(consumer, producer)
            except KafkaException as failure:
                print(f"{self.name} starts again after {failure}", file=sys.stderr)
            consumer.close()

    def forget(self, _: Consumer, revoked: list[TopicPartition]) -> None:
        gone = {each.partition for each in revoked}
        self.uncopied = [message for message in self.uncopied if message.partition() not in gone]

    def gather(self, consumer: Consumer) -> None:
        # One at a time, because a batch from `consume` can straddle a revocation.
        end = time.monotonic() + 0.1
        while time.monotonic() < end:
            message = consumer.poll(0.05)
            if message is not None and message.error():
                raise KafkaException(message.error())
            if message is not None:
                self.uncopied.append(message)

    def copy(self, consumer: Consumer, producer: Producer) -> None:
        self.attempts += 1
        producer.begin_transaction()
        offsets = {}
        try:
            for message in self.uncopied:
                partition, offset = message.partition(), message.offset()
                assert partition is not None and offset is not None
                producer.produce(self.target, message.value(), partition=partition)
                offsets[partition] = TopicPartition(self.source, partition, offset + 1)
            producer.send_offsets_to_transaction(list(offsets.values()), consumer.consumer_group_metadata(), PATIENCE)
            # Without the flush, the records to be aborted might never reach the log.
            producer.flush(PATIENCE)
            if self.attempts % CYCLE != 1:
                producer.commit_transaction(PATIENCE)
                self.commits += 1
                self.uncopied = []
                return
        except KafkaException as failure:
            if not failure.args[0].txn_requires_abort():
                raise
            print(f"{self.name} aborts after {failure}", file=sys.stderr)
        producer.abort_transaction(PATIENCE)
