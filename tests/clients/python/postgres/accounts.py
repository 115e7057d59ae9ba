"""The steps over the accounts that every driver takes: look-ups, changes, a rollback and errors."""

import contextlib

from program import ACCOUNTS, CITIES, expect, refresh_view

ROWS = [(key, f"owner {key}", ["Oslo", "Lima", None][key % 3], key * 10) for key in range(1, 31)]
INSERT = f"INSERT INTO {ACCOUNTS} VALUES ($1, $2, $3, $4)"
ALL = f"SELECT * FROM {ACCOUNTS} ORDER BY id"
LOOK_UP = f"SELECT * FROM {ACCOUNTS} WHERE id = $1"

# A short SQLSTATE is a class.
ERRORS = {
    "SELEC 1": "42601",
    "SELECT * FROM missing": "42P01",
    f"SELECT missing FROM {ACCOUNTS}": "42703",
    f"SELECT missing(id) FROM {ACCOUNTS}": "42883",
    f"INSERT INTO {ACCOUNTS} VALUES (99, NULL, 'Oslo', 0)": "23502",
    f"SELECT 1 / (balance - 10) FROM {ACCOUNTS}": "22",
}


class ChangeOfMind(Exception):
    pass


def check_accounts(session):
    """The table must hold ROWS."""
    check_look_ups(session)
    check_errors(session)
    check_rollback(session)
    check_changes(session)


def check_look_ups(session):
    # Some drivers prepare a statement only once it has run five times.
    for row in ROWS[:8]:
        expect("a look-up", [row], session.query(LOOK_UP, row[0]))
    expect("a missing key", [], session.query(LOOK_UP, 2**40))
    expect("a NULL key", [], session.query(LOOK_UP, None))
    some = f"SELECT id FROM {ACCOUNTS} WHERE"
    expect("a list of keys", [(2,), (9,)], session.query(f"{some} id = ANY($1) ORDER BY id", [9, 2, 77]))
    expect("a range", [(19,), (18,)], session.query(f"{some} id < $1 ORDER BY id DESC LIMIT $2", 20, 2))
    in_lima = [(row[0],) for row in ROWS if row[2] == "Lima"]
    expect("an indexed column", in_lima, session.query(f"{some} city = $1 ORDER BY id", "Lima"))


def check_errors(session):
    for statement, state in ERRORS.items():
        expect(statement, state, session.failure_of(session.execute, statement)[: len(state)])
    with contextlib.suppress(ChangeOfMind), session.transaction():
        session.failure_of(session.execute, "SELECT * FROM missing")
        expect("a statement in a failed transaction", "25P02", session.failure_of(session.query, LOOK_UP, 1))
        raise ChangeOfMind


def check_rollback(session):
    with contextlib.suppress(ChangeOfMind), session.transaction():
        expect("rows deleted", 29, session.execute(f"DELETE FROM {ACCOUNTS} WHERE id > $1", 1))
        session.execute(INSERT, 31, "new", None, 0)
        expect("the transaction's own rows", [ROWS[0], (31, "new", None, 0)], session.query(ALL))
        raise ChangeOfMind
    expect("the rows after a rollback", ROWS, session.query(ALL))


def check_changes(session):
    update = f"UPDATE {ACCOUNTS} SET balance = balance + $1 WHERE city = $2"
    expect("rows updated", 10, session.execute(update, 5, "Oslo"))
    expect("rows updated", 0, session.execute(update, 5, "Rome"))
    with session.transaction():
        expect("rows deleted", 24, session.execute(f"DELETE FROM {ACCOUNTS} WHERE id > $1", 6))
        expect("rows deleted", 0, session.execute(f"DELETE FROM {ACCOUNTS} WHERE id = $1", 7))
    refresh_view(session)
    cities = [("Lima", 2, 50), ("Oslo", 2, 100), (None, 2, 70)]
    expect("the view", cities, session.query(f"SELECT * FROM {CITIES} ORDER BY city"))
    expect("a look-up in the view", [(100,)], session.query(f"SELECT total FROM {CITIES} WHERE city = $1", "Oslo"))
