"""The program for SQLAlchemy: reflection, and then its expressions and its ORM over the reflected tables."""

import sqlalchemy
from sqlalchemy import orm
from sqlalchemy.ext.automap import automap_base

import accounts
import samples
from alchemy import ENGINE, Alchemy, reflected
from program import ACCOUNTS, ARRAYS, CITIES, COUNTERS, PREFIX, SCALARS, expect
from traffic import cross_fault

TYPES = ["BOOLEAN", "SMALLINT", "INTEGER", "BIGINT", "REAL", "DOUBLE PRECISION", "NUMERIC(38, 10)", "TEXT", "BYTEA"]
TYPES += ["JSON", "UUID", "DATE", "TIME WITHOUT TIME ZONE", "TIMESTAMP WITH TIME ZONE", "INTERVAL"]


class Expressions(Alchemy):
    """SQLAlchemy writes these statements, and casts their parameters to the types that it has reflected."""

    def store(self, table, row):
        with ENGINE.begin() as connection:
            connection.execute(reflected(table).insert(), row)

    def load(self, table, key):
        with ENGINE.connect() as connection:
            return connection.execute(reflected(table).select().filter_by(id=key)).all()

    def find(self, table, row):
        with ENGINE.connect() as connection:
            return connection.execute(sqlalchemy.select(reflected(table).c.id).filter_by(**row)).all()


def check_inspector():
    inspector = sqlalchemy.inspect(ENGINE)

    def own(names):
        return sorted(name for name in names if name.startswith(PREFIX))

    def types(table):
        return [column["type"].compile(ENGINE.dialect) for column in inspector.get_columns(table)]

    expect("the schema", "public", inspector.default_schema_name)
    expect("the schemas", ["information_schema", "public"], inspector.get_schema_names())
    expect("the tables", [ACCOUNTS, ARRAYS, COUNTERS, SCALARS], own(inspector.get_table_names()))
    expect("the views", [CITIES], own(inspector.get_materialized_view_names()))
    expect("whether tables exist", [True, False], [inspector.has_table(name) for name in (ACCOUNTS, "missing")])
    expect("the scalars' types", ["INTEGER", *TYPES, "SMALLINT", "JSON", "JSON", "JSON"], types(SCALARS))
    expect("the arrays' types", ["INTEGER", *(f"{name}[]" for name in TYPES)], types(ARRAYS))
    expect("the view's types", ["TEXT", "BIGINT", "BIGINT"], types(CITIES))
    nullable = [(column["name"], column["nullable"]) for column in inspector.get_columns(ACCOUNTS)]
    expect("the columns", [("id", False), ("owner", False), ("city", True), ("balance", True)], nullable)
    key = inspector.get_pk_constraint(ACCOUNTS)
    expect("the key", (f"{ACCOUNTS}_pkey", ["id"]), (key["name"], key["constrained_columns"]))
    indexes = [(index["name"], index["column_names"], index["unique"]) for index in inspector.get_indexes(ACCOUNTS)]
    expect("the indexes", [(f"{ACCOUNTS}_city_idx", ["city"], False)], indexes)
    expect("the foreign keys", [], inspector.get_foreign_keys(ACCOUNTS))


def check_orm():
    """Leaves the table with the rows that the common steps begin from."""
    base = automap_base()
    base.prepare(autoload_with=ENGINE, reflection_options={"only": lambda name, _: name.startswith(PREFIX)})
    account = base.classes[ACCOUNTS]
    with orm.Session(ENGINE) as session:
        for key, owner, city, balance in [(1, "wrong", "Rome", 0), *accounts.ROWS[1:], (31, "extra", None, 0)]:
            session.add(account(id=key, owner=owner, city=city, balance=balance))
        session.commit()
        first = session.get(account, 1)
        _, first.owner, first.city, first.balance = accounts.ROWS[0]
        session.delete(session.get(account, 31))
        with session.begin_nested() as savepoint:
            session.execute(sqlalchemy.delete(account).where(account.city == "Oslo"))
            savepoint.rollback()
        session.commit()
        page = sqlalchemy.select(account.id).where(account.city.in_(["Oslo", "Rome"])).order_by(account.id)
        expect("a page", [6, 9], session.scalars(page.limit(2).offset(1)).all())


def main():
    session = cross_fault(Expressions)
    check_inspector()
    samples.check_types(session)
    check_orm()
    accounts.check_accounts(session)


main()
