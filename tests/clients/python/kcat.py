"""The program for kcat: each of its modes before and after the driver's fault, and traffic across it."""

import json
import threading
import time

from command import run, started
from support import BOOTSTRAP, CLIENT, CONSUMER, DEADLINE, background, create, expect, midway, wait

CODECS = "none", "gzip", "snappy", "lz4", "zstd"
# With -E, kcat rides out a lost connection.
KCAT = [
    "kcat",
    "-b",
    BOOTSTRAP,
    "-q",
    "-E",
    "-m",
    "30",
    *(f"-X{name}={value}" for name, value in CLIENT.items() if name != "retry.backoff.max.ms"),
]
PRODUCE = [*KCAT, "-P", "-Xenable.idempotence=true"]
CONSUME = [*KCAT, *(f"-X{name}={value}" for name, value in CONSUMER.items())]


def metadata(topic: str, partitions: int) -> None:
    listing = json.loads(run([*KCAT, "-L", "-J"]))
    brokers = {broker["id"] for broker in listing["brokers"]}
    found = [each for entry in listing["topics"] if entry["topic"] == topic for each in entry["partitions"]]
    led = sorted(each["partition"] for each in found if each["leader"] in brokers)
    expect(f"the partitions of {topic} whose leader is listed", list(range(partitions)), led)


def modes(topic: str, first: int) -> None:
    """Appends a record with each codec at offset `first`, and reads those back in every way."""
    value = "compressible" * 50
    for codec in CODECS:
        run([*PRODUCE, "-t", topic, "-z", codec, "-K:", "-H", f"codec={codec}", "-H", "null"], f"{codec}:{value}\n")
    metadata(topic, 1)

    wanted = [f"{first + index} {codec} codec={codec},null=NULL {value}" for index, codec in enumerate(CODECS)]
    lines = run([*CONSUME, "-C", "-t", topic, "-o", str(first), "-e", "-f", r"%T %o %k %h %s\n"]).splitlines()
    times, records = zip(*(line.split(" ", 1) for line in lines), strict=True)
    expect("the records", wanted, list(records))
    # The second call sees only its own records if the first one's offsets were kept.
    in_group = run([*CONSUME, "-G", "kcat-modes", "-e", "-f", r"%o %k %h %s\n", topic])
    expect("the records that are new to the group", wanted, in_group.splitlines())
    expect("the offset by time", f"{topic} [0] offset {first + 2}\n", run([*KCAT, "-Q", "-t", f"{topic}:0:{times[2]}"]))


def traffic(topic: str) -> None:
    sent: list[str] = []
    seen: set[str] = set()
    stop = threading.Event()
    with (
        started([*PRODUCE, "-t", topic, "-K:"]) as producer,
        started([*CONSUME, "-G", "kcat-traffic", "-u", "-f", r"%k\n", topic]) as consumer,
    ):

        def feed() -> None:
            assert producer.stdin
            while not stop.is_set():
                sent.append(str(len(sent)))
                # Padded, because kcat reads its input a kilobyte at a time.
                print(f"{sent[-1]}:{'.' * 200}", file=producer.stdin, flush=True)
                time.sleep(0.005)  # Sets the rate.
            producer.stdin.close()

        def follow() -> None:
            assert consumer.stdout
            for line in consumer.stdout:
                seen.add(line.strip())

        background(feed)
        background(follow)
        wait("the group's first records", lambda: len(seen) >= 50)
        midway()
        more = len(sent) + 100
        wait("records written after the fault", lambda: len(seen) >= more)
        stop.set()
        expect("the producer's exit status", 0, producer.wait(DEADLINE))
        wait("the group to see every record", lambda: seen == set(sent))

    # The group may see a record twice, but the log must hold it once.
    stored = [line.split() for line in run([*CONSUME, "-C", "-t", topic, "-e", "-f", r"%p %k\n"]).splitlines()]
    expect("the stored keys", sent, sorted((key for _, key in stored), key=int))
    for partition in {partition for partition, _ in stored}:
        keys = [int(key) for place, key in stored if place == partition]
        expect(f"the order in partition {partition}", sorted(keys), keys)
    metadata(topic, 4)


if __name__ == "__main__":
    modes(create("kcat-modes", 1), 0)
    traffic(create("kcat-traffic", 4))
    modes("kcat-modes", len(CODECS))
