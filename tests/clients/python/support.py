"""The protocol with the test driver, the checks that end a program, and topic creation."""

import faulthandler
import os
import sys
import threading
import time
import traceback
from collections.abc import Callable
from typing import Any

from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewTopic

DEADLINE = 120
BOOTSTRAP = sys.argv[1]
CLIENT: dict[str, Any] = {
    "bootstrap.servers": BOOTSTRAP,
    "reconnect.backoff.max.ms": 250,
    "retry.backoff.ms": 50,
    "retry.backoff.max.ms": 250,
}
CONSUMER: dict[str, Any] = {
    "auto.offset.reset": "earliest",
    "session.timeout.ms": 6000,
    "heartbeat.interval.ms": 200,
    "fetch.wait.max.ms": 100,
    "fetch.error.backoff.ms": 100,
}


def midway() -> None:
    """Returns once the driver has caused its fault."""
    print("midway", flush=True)
    sys.stdin.readline()


def background(work: Callable[[], None]) -> threading.Thread:
    """Starts a thread whose failure ends the program."""

    def run() -> None:
        try:
            work()
        except Exception:
            traceback.print_exc()
            os._exit(1)

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    return thread


def check(holds: object, complaint: str) -> None:
    if not holds:
        raise AssertionError(complaint)


def expect(what: str, wanted: object, found: object) -> None:
    check(wanted == found, f"{what}: wanted {wanted!r}, found {found!r}")


def wait(what: str, condition: Callable[[], object]) -> None:
    end = time.monotonic() + DEADLINE
    while not condition():
        if time.monotonic() > end:
            faulthandler.dump_traceback()
            raise AssertionError(f"timed out waiting for {what}")
        time.sleep(0.01)


def create(topic: str, partitions: int, settings: dict[str, Any] = CLIENT) -> str:
    admin = AdminClient(settings)
    admin.create_topics([NewTopic(topic, partitions, -1)], request_timeout=DEADLINE)[topic].result()
    wait(f"{topic} to be listed", lambda: topic in admin.list_topics(timeout=DEADLINE).topics)
    return topic
