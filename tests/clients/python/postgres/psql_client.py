"""The program for psql. Its samples are the very text that PostgreSQL prints."""

import contextlib
import re
import signal
import subprocess
import tempfile

import accounts
import samples
from program import (
    ACCOUNTS,
    ARRAYS,
    CITIES,
    CONNECTION_FAILURE,
    COUNTERS,
    DEADLINE,
    IS_LOGMILL,
    PREFIX,
    SCALARS,
    URL,
    Session,
    check,
    expect,
)
from traffic import cross_fault

PSQL = ["psql", "--no-psqlrc", "--quiet", "--no-align", "--tuples-only", URL]
END, NULL, FIELD, RECORD = "<end>", "<null>", "\x1f", "\x1e"

# The first value of each column is the one that the schema's INSERT gives.
SAMPLES = {
    "flag": ["t", "f"],
    "small": ["12", "-32768", "32767"],
    "medium": ["123456", "-2147483648", "2147483647"],
    "big": ["1234567890123", "-9223372036854775808", "9223372036854775807"],
    "single": ["1.5", "1e-45", "3.4028235e+38", "-0", "-Infinity", "NaN"],
    "wide": ["0.1", "5e-324", "1.7976931348623157e+308", "1e+15", "Infinity", "NaN"],
    "amount": ["12345.6789000000", f"-{'9' * 28}.{'9' * 10}", "0.0000000000", "0.0000000001"],
    "label": ["héllo", "", "NULL", "'a' \"b\" \\N {c,d} $1;", " tab\tline\nend ", "日本語🦀"],
    "data": ["\\x00ff10", "\\x"],
    "doc": ['{"a":[1,"b"]}', "{}", '"é\\""', "9223372036854775808"],
    "token": ["123e4567-e89b-12d3-a456-426614174000", "ffffffff-ffff-ffff-ffff-ffffffffffff"],
    "birthday": ["2024-02-29", "0001-01-01", "9999-12-31", "1969-12-31"],
    "clock": ["12:34:56.789012", "00:00:00", "23:59:59.999999", "01:02:03.4"],
    "instant": ["2024-02-29 12:34:56.789012+00", "0001-01-01 00:00:00+00", "9999-12-31 23:59:59.999999+00"],
    "span": ["3 days 04:05:06.789012", "00:00:00", "-00:00:00.000001", "1 year 2 mons -3 days +100:00:00"],
    "tiny": ["7", "-128", "127"],
    "tags": ['{"a":1}', "{}"],
    "person": ['{"name":"Ann","age":30}'],
    "grid": ["[[1,2],[3]]", "[]"],
}


class Failure(Exception):
    """Its argument is a SQLSTATE."""


def text_of(value):
    """Writes an array as PostgreSQL prints one."""
    if not isinstance(value, list):
        return str(value)

    def element(item):
        needs_quotes = item in ("", "NULL") or re.search(r'[{},"\\\s]', item)
        return '"' + re.sub(r'(["\\])', r"\\\1", item) + '"' if needs_quotes else item

    return "{" + ",".join("NULL" if item is None else element(str(item)) for item in value) + "}"


class Psql(Session):
    """A psql that reads its input from this program. Parameters go through its variables."""

    def __init__(self):
        options = [f"--pset=null={NULL}", f"--field-separator={FIELD}", f"--record-separator={RECORD}"]
        pipe = subprocess.PIPE
        self.process = subprocess.Popen([*PSQL, *options], stdin=pipe, stdout=pipe, encoding="utf-8")

    def send(self, lines):
        """Returns the rows as text, and the count of rows."""
        output = ""
        with contextlib.suppress(BrokenPipeError):
            print(f"{lines}\n\\echo {END} :SQLSTATE :ROW_COUNT", file=self.process.stdin, flush=True)
        while not (line := self.process.stdout.readline()).startswith(END):
            if not line:
                raise Failure(CONNECTION_FAILURE)
            output += line
        _, state, count = line.split()
        if state != "00000":
            raise Failure(state)
        records = output.removesuffix("\n").split(RECORD) if output else []
        return [tuple(None if it == NULL else it for it in record.split(FIELD)) for record in records], int(count)

    def run(self, statement, values):
        lines = ""
        for number, value in enumerate(values, 1):
            escaped = text_of(value).replace("\\", "\\\\").replace("'", "''").replace("\n", "\\n")
            lines += f"\\set p{number} '{escaped}'\n"
        statement = re.sub(
            r"\$(\d+)", lambda it: "NULL" if values[int(it[1]) - 1] is None else f":'p{it[1]}'", statement
        )
        return self.send(f"{lines}{statement};")

    def query(self, statement, *values):
        return [tuple(int(it) if it and it.isdigit() else it for it in row) for row in self.run(statement, values)[0]]

    def execute(self, statement, *values):
        return self.run(statement, values)[1]

    @contextlib.contextmanager
    def transaction(self):
        self.execute("BEGIN")
        try:
            yield
        except Exception:
            self.execute("ROLLBACK")
            raise
        self.execute("COMMIT")

    def close(self):
        self.process.communicate()

    @staticmethod
    def state_of(error):
        return error.args[0] if isinstance(error, Failure) else None


def psql(*commands, stdin=""):
    """Runs another psql, which must not fail, and returns its lines."""
    arguments = [*PSQL, "--set=ON_ERROR_STOP=1", *(f"--command={command}" for command in commands)]
    done = subprocess.run(arguments, input=stdin, stdout=subprocess.PIPE, encoding="utf-8", check=True)
    return done.stdout.splitlines()


def check_types(session):
    session.execute("SET TIME ZONE 'UTC'")
    for table in (SCALARS, ARRAYS):
        rows = [{"id": key} | row for key, row in enumerate(samples.rows_of(table, SAMPLES), 1)]
        for row in rows:
            session.store(table, row)
        if table == SCALARS:
            rows.insert(0, rows[0] | {"id": 0})
        wanted = [tuple(None if value is None else text_of(value) for value in row.values()) for row in rows]
        everything = f"SELECT * FROM {table} ORDER BY id;"
        expect(table, wanted, session.send(everything)[0])
        for options in ("", "WITH (FORMAT csv, HEADER)", "WITH (FORMAT binary)"):
            with tempfile.NamedTemporaryFile() as file:
                psql(f"\\copy {table} TO '{file.name}' {options}", f"TRUNCATE {table}")
                expect("the rows after TRUNCATE", [], session.query(f"SELECT id FROM {table}"))
                psql(f"\\copy {table} FROM '{file.name}' {options}")
            expect(f"{table} after a copy {options}", wanted, session.send(everything)[0])


def check_copy():
    lines = [f"{key},{owner},{city or ''},{balance}" for key, owner, city, balance in accounts.ROWS]
    psql(f"\\copy {ACCOUNTS} FROM pstdin CSV", stdin="\n".join(lines))
    expect("CSV", lines, psql(f"\\copy ({accounts.ALL}) TO stdout CSV"))
    expect("text", ["2\towner 2\t\\N\t20"], psql(f"\\copy (SELECT * FROM {ACCOUNTS} WHERE id = 2) TO stdout"))


def check_descriptions():
    def listed(command):
        return [line.split("|")[:3] for line in psql(command) if f"|{PREFIX}" in line]

    tables = [["public", name, "table"] for name in (ACCOUNTS, ARRAYS, COUNTERS, SCALARS)]
    view = ["public", CITIES, "materialized view"]
    expect("\\dt", tables, listed("\\dt"))
    expect("\\dm", [view], listed("\\dm"))
    expect("\\d", sorted([*tables, view]), listed("\\d"))
    expect("\\dt with a pattern", tables[:2], listed(f"\\dt {PREFIX}a*"))
    wanted = [
        f'Table "public.{ACCOUNTS}"',
        "Column|Type|Collation|Nullable|Default",
        "id|bigint||not null|",
        "owner|text||not null|",
        "city|text|||",
        "balance|integer|||",
        "Indexes:",
        f'    "{ACCOUNTS}_pkey" PRIMARY KEY, btree (id)',
        f'    "{ACCOUNTS}_city_idx" btree (city)',
    ]
    expect("\\d of a table", wanted, psql("\\t off", f"\\d {ACCOUNTS}"))
    expect("\\d of a view", ["city|text|||", "accounts|bigint|||", "total|bigint|||"], psql(f"\\d {CITIES}"))


def check_subscription(writer):
    # psql would hold back what it writes to a pipe.
    command = ["stdbuf", "--output=L", *PSQL, "--set=VERBOSITY=sqlstate"]
    command.append(f"--command=COPY (SUBSCRIBE {ACCOUNTS}) TO STDOUT")
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, encoding="utf-8") as process:

        def next_row():
            operation, position, key, *_ = process.stdout.readline().split("\t")
            check((position == "\\N") == (operation in ("reset", "snapshot")), f"{operation} is at {position}")
            return operation, key

        try:
            keys = [str(key) for (key,) in writer.query(f"SELECT id FROM {ACCOUNTS}")]
            expect("the first row", ("reset", "\\N"), next_row())
            expect("the snapshot", sorted(("snapshot", key) for key in keys), sorted(next_row() for _ in keys))
            expect("the row after the snapshot", ("ready", "\\N"), next_row())
            writer.execute(accounts.INSERT, 40, "late", "Rome", 1)
            expect("an insert", ("upsert", "40"), next_row())
            writer.execute(f"DELETE FROM {ACCOUNTS} WHERE id = 40")
            expect("a delete", ("delete", "40"), next_row())
            process.send_signal(signal.SIGINT)
            complaint = process.communicate(timeout=DEADLINE)[1]
            check("57014" in complaint, f"after Ctrl-C, psql says {complaint}")
        finally:
            process.kill()


def main():
    session = cross_fault(Psql)
    check_types(session)
    check_copy()
    check_descriptions()
    accounts.check_accounts(session)
    if IS_LOGMILL:
        check_subscription(session)
    session.close()


main()
