"""The program for pandas, over SQLAlchemy."""

import math

import pandas
from pandas.testing import assert_frame_equal

import accounts
import samples
from alchemy import ENGINE, Alchemy, reflected, translate
from program import ACCOUNTS, CITIES, SCALARS, expect
from traffic import cross_fault

# pandas takes NaN for NULL.
SAMPLES = samples.SAMPLES | {
    column: [it for it in samples.SAMPLES[column] if not math.isnan(it)] for column in ("single", "wide")
}


def tuples(frame):
    return list(frame.astype(object).where(frame.notna(), None).itertuples(index=False, name=None))


class Pandas(Alchemy):
    def query(self, statement, *values):
        with self.connect() as connection:
            return tuples(pandas.read_sql(translate(statement), connection, params=[values], coerce_float=False))

    def store(self, table, row):
        types = {column.name: column.type for column in reflected(table).columns}
        pandas.DataFrame([row], dtype=object).to_sql(table, ENGINE, if_exists="append", index=False, dtype=types)


def check_inferred_types():
    """Here pandas chooses the types itself, from those of the frame."""
    frame = pandas.DataFrame({name: SAMPLES[name][:2] for name in ("flag", "medium", "big", "wide", "label", "clock")})
    frame["id"] = [100, 101]
    frame["birthday"] = pandas.to_datetime(["2024-02-29", None]).date
    frame["instant"] = pandas.to_datetime(["2024-02-29 12:34:56.789012", None], utc=True)
    frame.to_sql(SCALARS, ENGINE, if_exists="append", index=False, method="multi")
    found = pandas.read_sql_table(SCALARS, ENGINE, columns=list(frame.columns))
    found = found[found["id"] >= 100].sort_values("id", ignore_index=True)
    found["birthday"] = found["birthday"].dt.date
    expect("the rows with inferred types", tuples(frame), tuples(found))


def check_frames():
    frame = pandas.DataFrame(accounts.ROWS, columns=["id", "owner", "city", "balance"]).set_index("id")
    frame.to_sql(ACCOUNTS, ENGINE, if_exists="append")
    assert_frame_equal(frame, pandas.read_sql_table(ACCOUNTS, ENGINE, index_col="id").sort_index())
    with ENGINE.connect().execution_options(stream_results=True) as connection:
        chunks = list(pandas.read_sql(accounts.ALL, connection, index_col="id", chunksize=7))
    expect("the sizes of the chunks", [7, 7, 7, 7, 2], [len(chunk) for chunk in chunks])
    assert_frame_equal(frame, pandas.concat(chunks))


def check_new_table():
    frame = pandas.DataFrame({"n": [1, 2], "x": [1234567.89, -0.1], "word": ["a", "é"]})
    engine = ENGINE.execution_options(isolation_level="AUTOCOMMIT")
    frame.to_sql(f"{ACCOUNTS}_frame", engine, index=False)
    assert_frame_equal(frame, pandas.read_sql_table(f"{ACCOUNTS}_frame", engine))


def main():
    session = cross_fault(Pandas)
    check_inferred_types()
    samples.check_types(session, samples=SAMPLES)
    check_frames()
    check_new_table()
    accounts.check_accounts(session)
    view = pandas.read_sql_table(CITIES, ENGINE).sort_values("total")
    expect("the view as a table", [("Lima", 2, 50), (None, 2, 70), ("Oslo", 2, 100)], tuples(view))


main()
