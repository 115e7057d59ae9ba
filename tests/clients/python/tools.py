"""The program for Kafka's command-line tools. The arguments after the addresses are the `java` command."""

import re
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from threading import Event

from confluent_kafka import Consumer, TopicPartition

from command import run
from support import BOOTSTRAP, CLIENT, DEADLINE, check, create, expect, midway, wait

TOPIC, GROUP = "tools-console", "tools-readers"
RECORDS = [f"key{number}\tvalue{number}" for number in range(12)]
TOPICS, CONFIGS, GROUPS = "TopicCommand", "ConfigCommand", "consumer.group.ConsumerGroupCommand"


def tool(name: str, arguments: str, stdin: str = "") -> str:
    main = f"org.apache.kafka.tools.{name}"
    return run([*sys.argv[2:], main, "--bootstrap-server", BOOTSTRAP, *arguments.split()], stdin)


def prints(pattern: str, name: str, arguments: str) -> str:
    """Several tools exit with 0 after an error, so their output is what counts."""
    output = tool(name, arguments)
    check(re.search(pattern, output, re.MULTILINE), f"{name} {arguments}: no {pattern!r} in {output!r}")
    return output


def table(output: str, *columns: str) -> list[tuple[str, ...]]:
    header, *rows = (line.split() for line in output.splitlines() if line.startswith(("GROUP", GROUP)))
    return sorted(tuple(row[header.index(column)] for column in columns) for row in rows)


def set_up_topic() -> None:
    prints(f"^Created topic {TOPIC}", TOPICS, f"--create --topic {TOPIC} --partitions 2 --config retention.ms=7200000")
    tool(TOPICS, f"--alter --topic {TOPIC} --partitions 3")
    prints("^Completed updating", CONFIGS, f"--alter --topic {TOPIC} --add-config retention.bytes=123456789")
    prints(f"^{TOPIC}$", TOPICS, "--list")
    prints(r"^ +retention\.bytes=123456789 ", CONFIGS, f"--describe --topic {TOPIC}")
    prints("^Completed updating", CONFIGS, f"--alter --topic {TOPIC} --delete-config retention.bytes")


def produce() -> None:
    tool("ConsoleProducer", f"--topic {TOPIC} --reader-property parse.key=true", "\n".join(RECORDS) + "\n")


def stored(topic: str) -> int:
    """The sum of the topic's end offsets."""
    with closing(Consumer(CLIENT | {"group.id": topic})) as consumer:
        return sum(consumer.get_watermark_offsets(TopicPartition(topic, index), DEADLINE)[1] for index in range(4))


def perf_test() -> None:
    """A run has a fixed length, so runs follow one another until the fault is over."""
    topic, length = create("tools-perf", 4), 800
    arguments = f"--topic {topic} --num-records {length} --record-size 100 --throughput 200"
    stop = Event()

    def repeat() -> int:
        sent = 0
        while not stop.is_set():
            prints(f"^{length} records sent.* 99.9th", "ProducerPerformance", arguments)
            sent += length
        return sent

    with ThreadPoolExecutor() as pool:
        runs = pool.submit(repeat)
        try:
            wait("the first records of producer-perf-test", lambda: runs.done() or stored(topic))
            if not runs.done():
                midway()
        finally:
            stop.set()
    expect("the records stored by producer-perf-test", runs.result(), stored(topic))


def consume_in_group() -> None:
    arguments = f"--topic {TOPIC} --group {GROUP} --from-beginning --max-messages {len(RECORDS)}"
    output = tool("consumer.ConsoleConsumer", f"{arguments} --formatter-property print.key=true")
    expect("the console consumer's records", sorted(RECORDS), sorted(output.splitlines()))


def manage_group() -> None:
    def offsets_and_lag() -> tuple[int, int]:
        rows = table(prints("LAG", GROUPS, f"--describe --group {GROUP}"), "CURRENT-OFFSET", "LAG")
        return sum(int(offset) for offset, _ in rows), sum(int(lag) for _, lag in rows)

    prints(f"^{GROUP}$", GROUPS, "--list")
    expect("the group's offsets and lag", (len(RECORDS), 0), offsets_and_lag())
    reset = prints("NEW-OFFSET", GROUPS, f"--reset-offsets --group {GROUP} --topic {TOPIC} --to-earliest --execute")
    expect("the reset offsets", [("0", "0"), ("1", "0"), ("2", "0")], table(reset, "PARTITION", "NEW-OFFSET"))
    expect("the offsets and lag after the reset", (0, len(RECORDS)), offsets_and_lag())
    prints("was successful", GROUPS, f"--delete --group {GROUP}")
    check(GROUP not in tool(GROUPS, "--list").split(), "the deleted group is still listed")


def describe_and_delete_topic() -> None:
    described = prints(r"PartitionCount: 3\b.*retention\.ms=7200000", TOPICS, f"--describe --topic {TOPIC}")
    check("123456789" not in described, f"the deleted setting is still in {described!r}")
    expect("the partitions with a leader", ["0", "1", "2"], re.findall(r"Partition: (\d+)\s+Leader: \d", described))
    tool(TOPICS, f"--delete --topic {TOPIC}")
    wait("the deleted topic to leave the list", lambda: TOPIC not in tool(TOPICS, "--list").split())


if __name__ == "__main__":
    set_up_topic()
    produce()
    perf_test()
    consume_in_group()
    manage_group()
    describe_and_delete_topic()
