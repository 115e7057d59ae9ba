"""Keeps TPC-H's or TPC-DS's queries as materialized views, and compares them with DuckDB over the same rows.

DuckDB's extensions generate the rows and supply the queries. Each line of the input is a command, which is a method of
`Suite` followed by its arguments, and is answered with a line of JSON. Each command opens a new connection, so a node
can be killed between two of them.
"""

import importlib.resources
import json
import re
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import duckdb
import psycopg

from rows import Row, missing_from

# The primary keys that have several columns. Any other table's key is its first column.
KEYS = {
    "lineitem": "l_orderkey, l_linenumber",
    "partsupp": "ps_partkey, ps_suppkey",
    "inventory": "inv_date_sk, inv_item_sk, inv_warehouse_sk",
    "store_sales": "ss_ticket_number, ss_item_sk",
    "store_returns": "sr_ticket_number, sr_item_sk",
    "catalog_sales": "cs_order_number, cs_item_sk",
    "catalog_returns": "cr_order_number, cr_item_sk",
    "web_sales": "ws_order_number, ws_item_sk",
    "web_returns": "wr_order_number, wr_item_sk",
}

# TPC-DS's calendar and clock have the same size at any scale, so a small suite drops the rows that no fact refers to.
UNUSED_ROWS = """
DELETE FROM date_dim WHERE d_year NOT BETWEEN 1997 AND 2004;
DELETE FROM time_dim WHERE t_time_sk NOT IN (FROM (SELECT ss_sold_time_sk AS sold FROM store_sales
  UNION SELECT cs_sold_time_sk FROM catalog_sales UNION SELECT ws_sold_time_sk FROM web_sales) WHERE sold NOT NULL)
"""

LAST_LIMIT = re.compile(r"\bLIMIT\s+\d+\s*$", re.IGNORECASE)
ROWS_PER_COPY = 50_000
KEYS_PER_DELETE = 500


class Suite:
    def __init__(self, address: str) -> None:
        self.url = f"postgres://tester@{address}/logmill"
        self.folder = tempfile.TemporaryDirectory()
        self.duckdb = duckdb.connect()
        # These make DuckDB follow PostgreSQL, as Logmill does.
        self.duckdb.execute("SET default_null_order = 'postgres'; SET integer_division = true")
        self.duckdb.execute("SET enable_progress_bar = false")
        self.keys: dict[str, list[str]] = {}
        self.queries: dict[str, str] = {}
        self.rounds = 0

    def connect(self) -> psycopg.Connection[Any]:
        return psycopg.connect(self.url, autocommit=True, prepare_threshold=None)

    def rows(self, query: str) -> list[Row]:
        return self.duckdb.execute(query).fetchall()

    def copy(self, logmill: psycopg.Connection[Any], table: str, source: str) -> None:
        """Writes the rows of DuckDB's table `source` to Logmill's `table`, where each replaces any with its key."""
        file = Path(self.folder.name) / "rows.csv"
        [(last,)] = self.rows(f"SELECT coalesce(max(rowid), -1) FROM {source}")
        for start in range(0, last + 1, ROWS_PER_COPY):
            part = f"FROM {source} WHERE rowid >= {start} AND rowid < {start + ROWS_PER_COPY}"
            self.duckdb.execute(f"COPY ({part}) TO '{file}' (HEADER false)")
            with logmill.cursor().copy(f"COPY {table} FROM STDIN (FORMAT csv)") as copy:
                copy.write(file.read_bytes())

    def load(self, suite: str, scale: str) -> int:
        """Generates the tables of `tpch` or `tpcds` in both systems, and returns their number of rows."""
        [extension] = Path(str(importlib.resources.files(f"duckdb_extension_{suite}"))).rglob("*.duckdb_extension")
        self.duckdb.load_extension(str(extension))
        self.duckdb.execute(f"CALL {'dbgen' if suite == 'tpch' else 'dsdgen'}(sf = {scale})")
        if suite == "tpcds" and float(scale) < 1:
            self.duckdb.execute(UNUSED_ROWS)
        self.queries = {f"q{number}": text.strip("; \n") for number, text in self.rows(f"FROM {suite}_queries()")}
        with self.connect() as logmill:
            for (table,) in self.rows("SHOW TABLES"):
                columns = self.rows(f"DESCRIBE {table}")
                key = KEYS.get(table, str(columns[0][0]))
                self.keys[table] = key.split(", ")
                # At a small scale the generator repeats some keys.
                self.duckdb.execute(
                    f"DELETE FROM {table} WHERE rowid NOT IN (SELECT min(rowid) FROM {table} GROUP BY {key})"
                )
                declared = ", ".join(f"{name} {kind}" for name, kind, *_ in columns)
                logmill.execute(f"CREATE TABLE {table} ({declared}, PRIMARY KEY ({key}))")
                self.copy(logmill, table, table)
        return sum(self.rows(f"SELECT count(*) FROM {table}")[0][0] for table in self.keys)

    def create(self, *names: str) -> dict[str, str]:
        """Creates the named views, or else all, from the queries as they are written. Returns each refusal."""
        refusals = {}
        self.queries = {name: self.queries[name] for name in names or self.queries}
        with self.connect() as logmill:
            for name, query in list(self.queries.items()):
                try:
                    logmill.execute(f"CREATE MATERIALIZED VIEW {name} AS {query}")
                except psycopg.Error as error:
                    refusals[name] = str(error)
                    del self.queries[name]
        return refusals

    def change(self, share: str) -> int:
        """Deletes half of this share of each table's rows, and gives the other half the values of other rows."""
        self.rounds += 1
        period, changed = round(2 / float(share)), 0
        with self.connect() as logmill:
            for table, key in self.keys.items():
                # Queries count on there being one row for each date.
                if table != "date_dim":
                    changed += self.update(logmill, table, f"hash({', '.join(key)}, {-self.rounds}) % {period} = 0")
                chosen = f"hash({key[0]}, {self.rounds}) % {period} = 0"
                values = [str(value) for (value,) in self.rows(f"SELECT DISTINCT {key[0]} FROM {table} WHERE {chosen}")]
                changed += self.rows(f"DELETE FROM {table} WHERE {chosen}")[0][0]
                for start in range(0, len(values), KEYS_PER_DELETE):
                    listed = ", ".join(values[start : start + KEYS_PER_DELETE])
                    logmill.execute(f"DELETE FROM {table} WHERE {key[0]} IN ({listed})")
        return changed

    def update(self, logmill: psycopg.Connection[Any], table: str, chosen: str) -> int:
        kept = ", ".join(f"own.{column} AS {column}" for column in self.keys[table])
        self.duckdb.execute(f"""
            CREATE OR REPLACE TEMP TABLE updated AS
            WITH own AS (SELECT *, row_number() OVER (ORDER BY rowid) AS pair FROM {table} WHERE {chosen}),
              other AS (SELECT *, row_number() OVER (ORDER BY hash(rowid, {self.rounds})) AS pair FROM {table})
            SELECT other.* EXCLUDE (pair) REPLACE ({kept}) FROM own JOIN other USING (pair);
            DELETE FROM {table} WHERE {chosen};
            INSERT INTO {table} FROM updated
        """)
        self.copy(logmill, table, "updated")
        return len(self.rows("FROM updated"))

    def wait(self) -> dict[str, str]:
        """Waits until every view has caught up. Returns the error of each that has failed."""
        failures = {}
        with self.connect() as logmill:
            for name in self.queries:
                try:
                    logmill.execute(f"WAIT {name}")
                except psycopg.Error as error:
                    failures[name] = str(error)
        return failures

    def differences(self, query: str, found: list[Row]) -> Iterator[str]:
        expected = self.rows(query)
        if len(found) != len(expected):
            yield f"it has {len(found)} rows, and DuckDB has {len(expected)}"
        required, allowed = expected, expected
        if missing_from(found, expected) and LAST_LIMIT.search(query):
            # Rows that tie at the limit may be chosen either way, so DuckDB breaks the ties in both directions.
            unlimited, width = LAST_LIMIT.sub("", query), len(expected[0])
            first, last = (
                self.rows(f"{unlimited}, {', '.join(f'{at + 1} {way}' for at in range(width))} LIMIT {len(expected)}")
                for way in ("ASC", "DESC")
            )
            if tied := missing_from(last, first):
                required, allowed = missing_from(tied, first), self.rows(unlimited)
        yield from (f"it lacks {row}" for row in missing_from(found, required)[:2])
        yield from (f"it should not have {row}" for row in missing_from(allowed, found)[:2])

    def check(self) -> dict[str, Any]:
        """Returns what is wrong with each view that differs from DuckDB, and how many have the same rows and some."""
        wrong, with_rows = self.wait(), 0
        with self.connect() as logmill:
            for name in [name for name in self.queries if name not in wrong]:
                found = logmill.execute(f"SELECT * FROM {name}").fetchall()
                if differences := "; ".join(self.differences(self.queries[name], found)):
                    wrong[name] = differences
                else:
                    with_rows += bool(found)
        return {"wrong": wrong, "right": len(self.queries) - len(wrong), "with_rows": with_rows}

    def rerun(self) -> float:
        """Returns the CPU seconds that DuckDB takes to run every query, on one thread."""
        self.duckdb.execute("SET threads = 1")
        began = time.process_time()
        for query in self.queries.values():
            self.rows(query)
        return time.process_time() - began


if __name__ == "__main__":
    suite = Suite(sys.argv[1])
    for line in sys.stdin:
        command, *arguments = line.split()
        print(json.dumps(getattr(suite, command)(*arguments)), flush=True)
