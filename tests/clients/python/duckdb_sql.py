"""Runs each line of its input in DuckDB, and answers with JSON: the rows, or an error's text."""

import json
import sys

import duckdb

if __name__ == "__main__":
    for line in sys.stdin:
        try:
            print(json.dumps(duckdb.execute(line).fetchall()), flush=True)
        except duckdb.Error as error:
            print(json.dumps(str(error)), flush=True)
