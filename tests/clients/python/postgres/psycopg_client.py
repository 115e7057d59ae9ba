"""The program for psycopg 3."""

import re
from concurrent.futures import ThreadPoolExecutor, wait

import psycopg
from psycopg.types.json import Json

import accounts
import samples
from program import (
    ACCOUNTS,
    ARRAYS,
    CONNECTION_FAILURE,
    ENDLESS_QUERY,
    IS_LOGMILL,
    SCALARS,
    URL,
    Session,
    expect,
)
from traffic import cross_fault


class Psycopg(Session):
    """The placeholder `%s` leaves a parameter's format to the driver, `%t` asks for text, and `%b` for binary."""

    def __init__(self, placeholder="%s"):
        self.connection = psycopg.connect(URL, autocommit=True)
        self.placeholder = placeholder
        self.transaction, self.close = self.connection.transaction, self.connection.close

    def translate(self, statement):
        return re.sub(r"\$\d+", self.placeholder, statement)

    def run(self, statement, values):
        return self.connection.execute(self.translate(statement), values, binary=self.placeholder == "%b")

    def query(self, statement, *values):
        return self.run(statement, values).fetchall()

    def execute(self, statement, *values):
        return self.run(statement, values).rowcount

    def to_parameter(self, column, sample):
        return Json(sample) if column in samples.JSON_COLUMNS else sample

    @staticmethod
    def state_of(error):
        is_lost = isinstance(error, psycopg.OperationalError)
        return getattr(error, "sqlstate", None) or (CONNECTION_FAILURE if is_lost else None)


def check_default_transactions(other):
    """Without autocommit, the driver sends BEGIN before the first statement."""
    with psycopg.connect(URL) as connection:
        cursor = connection.cursor()
        cursor.executemany(other.translate(accounts.INSERT), accounts.ROWS)
        expect("rows inserted", len(accounts.ROWS), cursor.rowcount)
        expect("another session's rows before the commit", [], other.query(accounts.ALL))
        connection.commit()
        expect("another session's rows after the commit", accounts.ROWS, other.query(accounts.ALL))
        cursor.execute(f"TRUNCATE {ACCOUNTS}")
        connection.rollback()
        with connection.cursor("named") as named:
            named.execute(f"SELECT * FROM {ACCOUNTS} WHERE id > %s ORDER BY id", [2])
            expect("the cursor's columns", ["id", "owner", "city", "balance"], [it.name for it in named.description])
            expect("the cursor's first rows", accounts.ROWS[2:9], named.fetchmany(7))
            named.itersize = 7
            expect("the cursor's other rows", accounts.ROWS[9:], list(named))


def check_copy(session, options, first_id):
    cursor = session.connection.cursor()
    for table in (SCALARS, ARRAYS):
        types = [column.type_code for column in cursor.execute(f"SELECT * FROM {table} LIMIT 0").description]
        rows = samples.rows_of(table)
        with cursor.copy(f"COPY {table} FROM STDIN {options}") as copy:
            copy.set_types(types)
            for key, row in enumerate(rows, first_id):
                copy.write_row([key, *samples.parameters(session, table, row).values()])
        expect("rows copied", len(rows), cursor.rowcount)
        with cursor.copy(
            f"COPY (SELECT * FROM {table} WHERE id >= {first_id} ORDER BY id) TO STDOUT {options}"
        ) as copy:
            copy.set_types(types)
            for row, found in zip(rows, copy.rows(), strict=True):
                samples.expect_row(session, table, row, found)


def check_cancel(session):
    with ThreadPoolExecutor() as threads:
        failure = threads.submit(session.failure_of, session.query, ENDLESS_QUERY)
        # A request that arrives before the query does nothing.
        while wait([failure], timeout=0.2).not_done:
            session.connection.cancel_safe()
    expect("a cancelled query", "57014", failure.result())
    expect("a query after the cancelled one", [(1,)], session.query("SELECT 1"))


def check_subscription(writer):
    with psycopg.connect(URL) as connection, connection.cursor("changes") as cursor:
        cursor.execute(f"SUBSCRIBE {ACCOUNTS}")
        rows = writer.query(accounts.ALL)
        first = [cursor.fetchone() for _ in range(len(rows) + 2)]
        expect("the operations", ["reset", *["snapshot"] * len(rows), "ready"], [row[0] for row in first])
        expect("the snapshot", rows, sorted(row[2:] for row in first[1:-1]))
        writer.execute(accounts.INSERT, 40, "late", "Rome", 1)
        operation, _, *row = cursor.fetchone()
        expect("a change", ("upsert", [40, "late", "Rome", 1]), (operation, row))


def main():
    session = cross_fault(Psycopg)
    samples.check_types(Psycopg("%t"), first_id=10)
    samples.check_types(Psycopg("%b"), first_id=20)
    check_copy(session, "", first_id=30)
    check_copy(session, "(FORMAT BINARY)", first_id=40)
    check_default_transactions(session)
    accounts.check_accounts(session)
    check_cancel(session)
    if IS_LOGMILL:
        check_subscription(session)


main()
