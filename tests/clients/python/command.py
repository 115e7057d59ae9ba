"""Runs command-line clients, and leaves none behind."""

import subprocess
from collections.abc import Iterator
from contextlib import contextmanager

from support import DEADLINE

# Ends the command even if this program is killed.
TIED = ["setpriv", "--pdeathsig", "KILL"]


def run(command: list[str], stdin: str = "") -> str:
    """The output of a command that has to succeed."""
    done = subprocess.run(TIED + command, input=stdin, stdout=subprocess.PIPE, text=True, timeout=DEADLINE)
    if done.returncode != 0:
        raise AssertionError(f"{command} exited with {done.returncode} after printing {done.stdout!r}")
    return done.stdout


@contextmanager
def started(command: list[str]) -> Iterator[subprocess.Popen[str]]:
    process = subprocess.Popen(TIED + command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    try:
        yield process
    finally:
        process.kill()
        process.wait()
