"""The program for asyncpg, which has the server infer each parameter's type, and sends and reads only binary."""

import asyncio
import contextlib
import json

import asyncpg

import accounts
import samples
from program import ACCOUNTS, ARRAYS, CONNECTION_FAILURE, ENDLESS_QUERY, SCALARS, URL, Session, expect
from traffic import cross_fault

run = asyncio.new_event_loop().run_until_complete


class Asyncpg(Session):
    def __init__(self):
        self.connection = run(asyncpg.connect(URL))
        self.close = self.connection.terminate

    def query(self, statement, *values):
        return [tuple(row) for row in run(self.connection.fetch(statement, *values))]

    def execute(self, statement, *values):
        count = run(self.connection.execute(statement, *values)).split()[-1]
        return int(count) if count.isdigit() else None

    @contextlib.contextmanager
    def transaction(self):
        transaction = self.connection.transaction()
        run(transaction.start())
        try:
            yield
        except Exception:
            if not self.connection.is_closed():
                run(transaction.rollback())
            raise
        run(transaction.commit())

    def to_parameter(self, column, sample):
        return json.dumps(sample) if column in samples.JSON_COLUMNS else sample

    def from_result(self, column, value):
        return json.loads(value) if column in samples.JSON_COLUMNS else value

    @staticmethod
    def state_of(error):
        is_closed = isinstance(error, asyncpg.InterfaceError) and "closed" in str(error)
        return CONNECTION_FAILURE if is_closed or isinstance(error, OSError) else getattr(error, "sqlstate", None)


async def check_batch_and_cursor(connection):
    with contextlib.suppress(asyncpg.NotNullViolationError):
        await connection.executemany(accounts.INSERT, [accounts.ROWS[0], (2, None, None, 0)])
    expect("the rows of a batch that failed", [], await connection.fetch(accounts.ALL))
    await connection.executemany(accounts.INSERT, accounts.ROWS)
    # The cursor below finds the rows unchanged.
    with contextlib.suppress(asyncpg.DataError):
        await connection.executemany(f"UPDATE {ACCOUNTS} SET balance = 100 / $1::int", [(1,), (0,)])
    statement = await connection.prepare(f"SELECT owner, balance FROM {ACCOUNTS} WHERE id = $1 AND city = $2")
    expect("the parameters", ["int8", "text"], [it.name for it in statement.get_parameters()])
    columns = [(it.name, it.type.name) for it in statement.get_attributes()]
    expect("the columns", [("owner", "text"), ("balance", "int4")], columns)
    async with connection.transaction():
        rows = [tuple(row) async for row in connection.cursor(accounts.ALL, prefetch=7)]
        expect("the cursor's rows", accounts.ROWS, rows)


def check_copy(session):
    for table in (SCALARS, ARRAYS):
        rows = dict(enumerate(samples.rows_of(table), 20))
        records = [(key, *samples.parameters(session, table, row).values()) for key, row in rows.items()]
        expect("the tag", f"COPY {len(rows)}", run(session.connection.copy_records_to_table(table, records=records)))
        copied = session.query(f"SELECT * FROM {table} WHERE id >= 20 ORDER BY id")
        for row, found in zip(rows.values(), copied, strict=True):
            samples.expect_row(session, table, row, found)


async def check_pool_and_timeout():
    """A timeout cancels the query. The pool resets each connection that is given back."""
    async with asyncpg.create_pool(URL, min_size=1, max_size=1) as pool:
        async with pool.acquire() as connection:
            # The driver cancels only once, which does nothing unless the query has begun. So it is prepared first.
            endless = await connection.prepare(ENDLESS_QUERY)
            with contextlib.suppress(TimeoutError):
                raise AssertionError(f"the query ended with {await endless.fetchval(timeout=2)}")
        expect("a look-up after the timeout", accounts.ROWS[0], tuple(await pool.fetchrow(accounts.LOOK_UP, 1)))


def main():
    session = cross_fault(Asyncpg)
    samples.check_types(session)
    check_copy(session)
    run(check_batch_and_cursor(session.connection))
    accounts.check_accounts(session)
    run(check_pool_and_timeout())


main()
