"""A program's settings, its checks, and what the common steps need from a driver."""

import os
import sys

DEADLINE = 120
ADDRESSES = sys.argv[1].split(",")
IS_LOGMILL = os.environ["PGDATABASE"] == "logmill"
PREFIX = os.environ["TABLE_PREFIX"]
COUNTERS, ACCOUNTS, CITIES = PREFIX + "counters", PREFIX + "accounts", PREFIX + "cities"
SCALARS, ARRAYS = PREFIX + "scalars", PREFIX + "arrays"

# Each driver takes the user, the password and the database from the environment, and tries the addresses in order.
URL = "postgresql://" + ",".join(ADDRESSES)

# A driver's own errors about its connection have no SQLSTATE, so they are given this one.
CONNECTION_FAILURE = "08006"

# It runs for hours in either server, and needs little memory.
ENDLESS_QUERY = "SELECT count(*) FROM generate_series(1, 1000000) a(n), generate_series(1, 1000000) b(n)"
ENDLESS_QUERY += " WHERE a.n + b.n = 0"


def check(holds, complaint):
    if not holds:
        raise AssertionError(complaint)


def expect(what, wanted, found):
    check(wanted == found, f"{what}: wanted {wanted!r}, found {found!r}")


class Session:
    """One connection of a driver, on which each statement commits by itself.

    A subclass adds `query` for rows as tuples, `execute` for a count of rows, the context manager `transaction`,
    `close`, and the static `state_of` for an exception's SQLSTATE. A statement uses each of $1, $2… once, in order.
    """

    def to_parameter(self, column, sample):
        return sample

    def from_result(self, column, value):
        return value

    def store(self, table, row):
        marks = ", ".join(f"${number}" for number in range(1, len(row) + 1))
        expect("rows inserted", 1, self.execute(f"INSERT INTO {table} VALUES ({marks})", *row.values()))

    def load(self, table, key):
        return self.query(f"SELECT * FROM {table} WHERE id = $1", key)

    def find(self, table, row):
        """Returns the ids of the rows that have all of these values."""
        conditions = " AND ".join(f"{column} = ${number}" for number, column in enumerate(row, 1))
        return self.query(f"SELECT id FROM {table} WHERE {conditions}", *row.values())

    def failure_of(self, action, *arguments):
        """Returns the SQLSTATE with which the action fails."""
        try:
            action(*arguments)
        except Exception as error:
            if state := self.state_of(error):
                return state
            raise
        raise AssertionError(f"it did not fail: {arguments}")


def create_tables(session):
    for statement in os.environ["SCHEMA"].split(";"):
        session.execute(statement)


def refresh_view(session):
    session.execute(f"WAIT {CITIES}" if IS_LOGMILL else f"REFRESH MATERIALIZED VIEW {CITIES}")
