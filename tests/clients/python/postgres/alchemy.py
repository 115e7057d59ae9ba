"""A session on SQLAlchemy's engine, which the programs for SQLAlchemy and pandas share."""

import contextlib
import functools
import re

import sqlalchemy

from program import ADDRESSES, CONNECTION_FAILURE, Session

ENGINE = sqlalchemy.create_engine("postgresql+psycopg:///?" + "&".join(f"host={it}" for it in ADDRESSES))


@functools.cache
def reflected(table):
    return sqlalchemy.Table(table, sqlalchemy.MetaData(), autoload_with=ENGINE)


def translate(statement):
    return re.sub(r"\$\d+", "%s", statement)


class Alchemy(Session):
    """Outside a transaction, each statement takes a connection from the pool, which replaces those that have failed."""

    def __init__(self):
        self.connection = None

    @contextlib.contextmanager
    def transaction(self):
        with ENGINE.begin() as self.connection:
            try:
                yield
            finally:
                self.connection = None

    def connect(self):
        if self.connection:
            return contextlib.nullcontext(self.connection)
        return ENGINE.execution_options(isolation_level="AUTOCOMMIT").connect()

    def close(self):
        ENGINE.dispose()

    def query(self, statement, *values):
        with self.connect() as connection:
            return [tuple(row) for row in connection.exec_driver_sql(translate(statement), [values])]

    def execute(self, statement, *values):
        with self.connect() as connection:
            return connection.exec_driver_sql(translate(statement), [values]).rowcount

    @staticmethod
    def state_of(error):
        # pandas wraps SQLAlchemy's errors in its own.
        while error and not isinstance(error, sqlalchemy.exc.DBAPIError):
            error = error.__cause__
        is_lost = isinstance(error, sqlalchemy.exc.OperationalError)
        return error and (error.orig.sqlstate or (CONNECTION_FAILURE if is_lost else None))
