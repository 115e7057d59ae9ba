"""Values of every type, and their round trips as parameters and as results."""

import struct
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from math import inf, nan
from uuid import UUID

from program import ARRAYS, SCALARS, expect

# The first value of each column is the one that the schema's INSERT gives.
# The very first and last dates and instants are left out, because asyncpg sends them as infinities.
SAMPLES = {
    "flag": [True, False],
    "small": [12, -(2**15), 2**15 - 1, 0],
    "medium": [123456, -(2**31), 2**31 - 1, 0],
    "big": [1234567890123, -(2**63), 2**63 - 1, 0],
    "single": [1.5, 2.0**-149, (2 - 2.0**-23) * 2.0**127, -0.0, -inf, nan],
    "wide": [0.1, 5e-324, 1.7976931348623157e308, -0.0, inf, nan],
    "amount": [Decimal(it) for it in ["12345.6789", f"-{'9' * 28}.{'9' * 10}", "1e27", "0", "1e-10", "-10000"]],
    "label": ["héllo", "", "NULL", "'a' \"b\" \\N {c,d} $1 %s;", " tab\tline\r\nend ", "日本語 🦀"],
    "data": [b"\x00\xff\x10", b"", bytes(range(256)), b"\\x00"],
    "doc": [{"a": [1, "b"]}, {}, 'é"\\', 2**63, {"a": None, "b": 1.5}, False],
    "token": [UUID("123e4567-e89b-12d3-a456-426614174000"), UUID(int=0), UUID(int=2**128 - 1)],
    "birthday": [date(2024, 2, 29), date(1, 1, 2), date(9999, 12, 30), date(1969, 12, 31), date(2000, 1, 1)],
    "clock": [time(12, 34, 56, 789012), time.min, time.max],
    "instant": [
        datetime(2024, 2, 29, 12, 34, 56, 789012, UTC),
        datetime(1, 1, 1, 0, 0, 1, tzinfo=UTC),
        datetime(9999, 12, 31, 23, 59, 59, 999998, UTC),
        datetime(1969, 12, 31, 23, 59, 59, 999999, UTC),
        datetime(2000, 1, 1, tzinfo=timezone(timedelta(hours=5, minutes=30))),
    ],
    "span": [timedelta(3, 14706, 789012), timedelta(0), timedelta(microseconds=-1), timedelta(days=100_000)],
    "tiny": [7, -128, 127],
    "tags": [{"a": 1}, {}, {"": None}],
    "person": [{"name": "Ann", "age": 30}, {"name": None, "age": None}],
    "grid": [[[1, 2], [3]], [], [[], [None]]],
}
JSON_COLUMNS = {"doc", "tags", "person", "grid"}
ONLY_SCALAR = {"tiny", "tags", "person", "grid"}


def rows_of(table, samples=SAMPLES):
    """Returns rows without ids, which hold every sample between them. The last row is all NULL."""
    if table == SCALARS:
        count = max(map(len, samples.values())) + 1
        return [{name: it[at] if at < len(it) else None for name, it in samples.items()} for at in range(count)]
    full = {name: [*values, None] for name, values in samples.items() if name not in ONLY_SCALAR}
    return [full, {name: [] for name in full}, dict.fromkeys(full)]


def each_value(table, convert, column, value):
    """Converts a value that is not NULL, or each such element of an array."""
    if table == ARRAYS and value is not None:
        return [each_value(SCALARS, convert, column, item) for item in value]
    return None if value is None else convert(column, value)


def comparable(column, value):
    """A float is compared by its text, in which NaN equals itself and the zeros differ."""
    if column == "single":
        return repr(struct.unpack("f", struct.pack("f", value))[0])
    return repr(float(value)) if column == "wide" else value


def parameters(session, table, row):
    return {column: each_value(table, session.to_parameter, column, value) for column, value in row.items()}


def expect_row(session, table, wanted, found):
    """`found` is a result's row, which begins with an id."""
    for (column, sample), value in zip(wanted.items(), found[1:], strict=True):
        value = each_value(table, session.from_result, column, value)
        sides = [each_value(table, comparable, column, side) for side in (sample, value)]
        expect(f"{column} in row {found[0]} of {table}", *sides)


def check_types(session, first_id=1, samples=SAMPLES):
    [literals] = session.load(SCALARS, 0)
    expect_row(session, SCALARS, rows_of(SCALARS, samples)[0], literals)
    for table in (SCALARS, ARRAYS):
        for key, row in enumerate(rows_of(table, samples), first_id):
            given = {"id": key} | parameters(session, table, row)
            session.store(table, given)
            [found] = session.load(table, key)
            expect_row(session, table, row, found)
            if table == SCALARS:
                known = {name: it for name, it in given.items() if it is not None and name not in JSON_COLUMNS}
                expect(f"the row with {known}", [(key,)], session.find(table, known))
