"""Increments counters across the driver's fault, and checks that each write took effect as often as it was told."""

import faulthandler
import itertools
import select
import sys
import time

from program import COUNTERS, DEADLINE, check, create_tables

COUNTER_COUNT = 7
STEPS_AROUND_FAULT = 7

# After these, nothing was stored.
REFUSED = {"40001", "57P03"}
OUTCOME_UNKNOWN = "40003"


def is_disconnection(state):
    return state.startswith("08") or state == "57P01"


class Traffic:
    def __init__(self, connect):
        self.connect = connect
        self.session = connect()
        self.state_of = self.session.state_of
        # The bounds of each counter. A write whose outcome is unknown raises only the upper one.
        self.least, self.most = [0] * COUNTER_COUNT, [0] * COUNTER_COUNT
        self.numbers = itertools.count()

    def step(self):
        """Makes one write and reads one counter. It tries again until both have succeeded."""
        number, end = next(self.numbers), time.monotonic() + DEADLINE
        while True:
            try:
                self.session = self.session or self.connect()
                self.write(number % COUNTER_COUNT, is_transaction=number % 3 == 2)
                return self.read(number % COUNTER_COUNT)
            except Exception as error:
                state = self.state_of(error) or ""
                if not (state in REFUSED or state == OUTCOME_UNKNOWN or is_disconnection(state)):
                    raise
                check(time.monotonic() < end, f"timed out after {error}")
                print(f"trying again after {state}: {error}", file=sys.stderr)
                if is_disconnection(state) and self.session:
                    self.session.close()
                    self.session = None
                time.sleep(0.05)

    def write(self, key, is_transaction):
        keys = range(COUNTER_COUNT) if is_transaction else [key]
        try:
            if is_transaction:
                with self.session.transaction():
                    count = self.session.execute(f"UPDATE {COUNTERS} SET n = n + 1")
            else:
                count = self.session.execute(f"UPDATE {COUNTERS} SET n = n + 1 WHERE id = $1", key)
        except Exception as error:
            for each in keys:
                self.most[each] += self.state_of(error) not in REFUSED
            raise
        check(count == len(keys), f"{count} rows were updated, of {len(keys)}")
        for each in keys:
            self.least[each] += 1
            self.most[each] += 1

    def read(self, key):
        [(found,)] = self.session.query(f"SELECT n FROM {COUNTERS} WHERE id = $1", key)
        least, most = self.least[key], self.most[key]
        check(least <= found <= most, f"counter {key} is {found}, and not from {least} to {most}")


def cross_fault(connect):
    """Creates the tables and keeps traffic going until stdin gives a line. Returns a session that works afterwards."""
    traffic = Traffic(connect)
    create_tables(traffic.session)
    for _ in range(STEPS_AROUND_FAULT):
        traffic.step()
    print("midway", flush=True)
    while not select.select([sys.stdin], [], [], 0)[0]:
        traffic.step()
    for _ in range(STEPS_AROUND_FAULT):
        traffic.step()
    # The later checks wait inside the drivers, which have no deadline of their own.
    faulthandler.dump_traceback_later(2 * DEADLINE, exit=True)
    return traffic.session
