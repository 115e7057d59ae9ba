"""The program for Kafka Connect in distributed mode. The arguments after the addresses are the `java` command."""

import json
import socket
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from urllib.error import URLError
from urllib.request import ProxyHandler, Request, build_opener

from support import BOOTSTRAP, DEADLINE, check, expect, midway, wait
from worker import Feeder, worker

TOPIC = "connect-lines"
with socket.create_server(("127.0.0.1", 0)) as probe:
    URL = f"http://127.0.0.1:{probe.getsockname()[1]}"
SETTINGS: dict[str, object] = {
    "bootstrap.servers": BOOTSTRAP,
    "group.id": "connect",
    "listeners": URL,
    "plugin.discovery": "service_load",
    "key.converter": "org.apache.kafka.connect.storage.StringConverter",
    "value.converter": "org.apache.kafka.connect.storage.StringConverter",
    "exactly.once.source.support": "enabled",
    "consumer.isolation.level": "read_committed",
    "offset.flush.interval.ms": 500,
}
for store in "config", "offset", "status":
    SETTINGS |= {f"{store}.storage.topic": f"connect-{store}", f"{store}.storage.replication.factor": -1}


def rest(path: str, body: object = None) -> Any:
    """Gets the path, or puts the body there. The answer is None while the worker starts or rebalances."""
    data, method = (json.dumps(body).encode(), "PUT") if body else (None, "GET")
    request = Request(URL + path, data, {"Content-Type": "application/json"}, method=method)
    try:
        with build_opener(ProxyHandler({})).open(request, timeout=DEADLINE) as response:
            return json.load(response)
    except URLError as failure:
        check(getattr(failure, "code", None) in (None, 404, 409, 503), f"{method} {path} failed with {failure}")
        return None


def is_running(connector: str) -> bool:
    status = rest(f"/connectors/{connector}/status")
    states = [each["state"] for each in (status["connector"], *status["tasks"])] if status else []
    check("FAILED" not in states, f"{connector} failed: {status}")
    return states == ["RUNNING", "RUNNING"]


def main(source: Path, sink: Path) -> None:
    def line(number: int) -> str:
        # The source counts its position in characters and resumes in bytes, so the lines must be ASCII.
        return f"line {number}\n"

    def append(number: int) -> None:
        with source.open("ab") as file:
            file.write(line(number).encode())

    def await_lines(count: int) -> None:
        last = line(count - 1).encode()
        wait(f"{count} lines", lambda: is_running("source") and is_running("sink") and last in sink.read_bytes())

    source.touch()
    sink.touch()
    reading = {"connector.class": "FileStreamSource", "file": str(source), "topic": TOPIC}
    reading |= {"topic.creation.default.partitions": "1", "topic.creation.default.replication.factor": "-1"}
    writing = {"connector.class": "FileStreamSink", "file": str(sink), "topics": TOPIC}
    with worker(sys.argv[2:], "cli.ConnectDistributed", SETTINGS):
        wait("the worker to start", lambda: rest("/health"))
        wait("the source to be taken", lambda: rest("/connectors/source/config", reading))
        wait("the source to run", lambda: is_running("source"))
        wait("the sink to be taken", lambda: rest("/connectors/sink/config", writing))
        feeder = Feeder(append)
        await_lines(50)
        midway()
        total = feeder.finish()
        await_lines(total)

    # The next worker has only the cluster to tell it of the connectors and of how far they came.
    for number in range(total, total + 100):
        append(number)
    with worker(sys.argv[2:], "cli.ConnectDistributed", SETTINGS):
        await_lines(total + 100)
    expect("the sink's lines", source.read_bytes().splitlines(), sink.read_bytes().splitlines())


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        main(Path(folder, "in"), Path(folder, "out"))
