"""Compares the rows of two systems. DuckDB divides in floating point, so numbers match if they are close."""

import math
from collections import defaultdict
from decimal import Decimal
from typing import Any

Row = tuple[Any, ...]


def is_number(value: Any) -> bool:
    return isinstance(value, int | float | Decimal)


def exact_part(row: Row) -> Row:
    return tuple(is_number(value) or value for value in row)


def is_close(one: Row, other: Row) -> bool:
    pairs = zip(one, other, strict=True)
    return all(math.isclose(a, b, rel_tol=1e-10, abs_tol=1e-6) for a, b in pairs if is_number(a))


def missing_from(rows: list[Row], wanted: list[Row]) -> list[Row]:
    """Returns the `wanted` rows that `rows` lacks. A row that is wanted twice must be there twice."""
    unmatched = defaultdict(list)
    for row in sorted(rows, key=str):
        unmatched[exact_part(row)].append(row)
    missing = []
    for row in sorted(wanted, key=str):
        candidates = unmatched[exact_part(row)]
        at = next((at for at, candidate in enumerate(candidates) if is_close(row, candidate)), None)
        if at is None:
            missing.append(row)
        else:
            del candidates[at]
    return missing
