"""Runs a query in DuckDB, and prints each row as a JSON array."""

import json
import sys

import duckdb

if __name__ == "__main__":
    for row in duckdb.execute(sys.argv[1]).fetchall():
        print(json.dumps(row, default=str))
