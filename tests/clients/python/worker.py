"""What the programs for Kafka Connect and MirrorMaker share."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from tempfile import NamedTemporaryFile

from command import started
from support import DEADLINE, background, check, wait


@contextmanager
def worker(java: list[str], main: str, settings: dict[str, object]) -> Iterator[None]:
    """Runs a main class that takes a file of properties, and stops it as an operator would."""
    with NamedTemporaryFile("w", suffix=".properties") as file:
        file.writelines(f"{name}={value}\n" for name, value in settings.items())
        file.flush()
        with started([*java, f"org.apache.kafka.connect.{main}", file.name]) as process:
            yield
            check(process.poll() is None, f"{main} exited with {process.returncode}")
            process.terminate()
            process.communicate(timeout=DEADLINE)


class Feeder:
    """Passes 0, 1, 2 and so on to a function, until it is told to finish."""

    def __init__(self, write: Callable[[int], object]) -> None:
        self.write, self.sent, self.limit = write, 0, sys.maxsize
        self.thread = background(self.run)

    def run(self) -> None:
        while self.sent < self.limit:
            self.write(self.sent)
            self.sent += 1
            time.sleep(0.01)  # This sets the rate.

    def finish(self) -> int:
        """Feeds a little more, and returns the total."""
        self.limit = self.sent + 100
        wait("the feeder to finish", lambda: not self.thread.is_alive())
        return self.sent
