//! The tables and views that are compared, and the few values that each column takes.

pub struct Column {
    pub name: &'static str,
    pub kind: &'static str,
    /// No two are equal. They lie close together, and at the edges of their encodings.
    pub values: &'static [&'static str],
}

impl Column {
    pub fn is_integer(&self) -> bool {
        self.kind.ends_with("INT")
    }

    /// Whether its literals are written without quotes.
    pub fn is_bare(&self) -> bool {
        self.is_integer() || self.kind == "BOOLEAN" || self.kind.starts_with("DECIMAL")
    }
}

const fn column(name: &'static str, kind: &'static str, values: &'static [&'static str]) -> Column {
    Column { name, kind, values }
}

const ID: Column =
    column("id", "BIGINT", &["-9223372036854775808", "-256", "-1", "0", "1", "2", "10", "256", "9223372036854775807"]);
const WORD: Column =
    column("word", "TEXT", &["", "a", "a ", "a%", "ab", "abc", "a'b", "a\\", "B", "b", "é", "🦀", "7"]);
const PLACE: Column = column("place", "INT", &["-2147483648", "-1", "0", "3", "2147483647"]);
const BORN: Column = column("born", "DATE", &["0001-01-01", "1969-12-31", "1970-01-01", "2024-02-29"]);
const SEEN: Column = column(
    "seen",
    "TIMESTAMPTZ",
    &["1969-12-31 23:59:59.999999+00", "1970-01-01 00:00:00+00", "2024-02-29 12:00:00.5+00", "2024-02-29 13:00:00+02"],
);
const FLAG: Column = column("flag", "BOOLEAN", &["false", "true"]);
const PRICE: Column = column("price", "DECIMAL(6,2)", &["-9999.99", "-0.01", "0", "1.5", "10"]);
const TOKEN: Column = column(
    "token",
    "UUID",
    &[
        "00000000-0000-0000-0000-000000000000",
        "7fffffff-0000-0000-0000-0000000000ff",
        "ffffffff-ffff-ffff-ffff-ffffffffffff",
    ],
);
const DATA: Column = column("data", "BYTEA", &["\\x", "\\x00", "\\x0000", "\\x00ff", "\\x01", "\\xff", "\\xffff"]);
const GRADE: Column = column("grade", "SMALLINT", &["-32768", "0", "32767"]);
const RATIO: Column = column("ratio", "DOUBLE PRECISION", &["-Infinity", "-1.5", "0", "0.1", "2", "1e300"]);

pub const CITY: Column = column("city", "TEXT", &["", "a", "ab", "b", "é"]);
pub const AMOUNT: Column = column("amount", "INT", &["-2", "0", "1", "2", "300"]);
const MEMBERS: Column = column("members", "BIGINT", &["0", "1", "2", "3"]);
const TOTAL: Column = column("total", "BIGINT", &["-2", "0", "2", "300"]);

pub struct Table {
    pub name: &'static str,
    pub key: &'static [Column],
    pub others: &'static [Column],
    /// The columns of each index that it may get.
    pub indexes: &'static [&'static str],
}

const fn table(name: &'static str, key: &'static [Column]) -> Table {
    Table { name, key, others: &[CITY, AMOUNT], indexes: &["city", "amount", "city, amount"] }
}

pub const TABLES: &[Table] = &[
    table("by_number", &[ID]),
    table("by_word", &[WORD]),
    table("by_pair", &[WORD, PLACE]),
    table("by_time", &[BORN, SEEN, FLAG]),
    table("by_price", &[PRICE, TOKEN]),
    table("by_bytes", &[DATA, GRADE]),
    // A key with a float has no index, so this table is always scanned.
    Table { indexes: &[], ..table("by_ratio", &[RATIO]) },
];

/// The views, with their queries. Their keys can be NULL.
pub const VIEWS: &[(Table, &str)] = &[
    (
        Table { name: "cities", key: &[CITY], others: &[MEMBERS, TOTAL], indexes: &["members", "total"] },
        "SELECT city, count(*) AS members, sum(amount) AS total FROM by_word GROUP BY city",
    ),
    (
        Table { name: "amounts", key: &[CITY, AMOUNT], others: &[MEMBERS], indexes: &["members", "amount"] },
        "SELECT city, amount, count(*) AS members FROM by_pair GROUP BY city, amount",
    ),
];

impl Table {
    /// Returns the tables and then the views.
    pub fn all() -> impl Iterator<Item = &'static Self> {
        TABLES.iter().chain(VIEWS.iter().map(|(view, _)| view))
    }

    pub fn key_list(&self) -> String {
        Vec::from_iter(self.key.iter().map(|column| column.name)).join(", ")
    }

    pub fn create(&self) -> String {
        let columns = self.key.iter().chain(self.others).map(|column| format!("{} {}", column.name, column.kind));
        format!(
            "CREATE TABLE {} ({}, PRIMARY KEY ({}))",
            self.name,
            Vec::from_iter(columns).join(", "),
            self.key_list()
        )
    }
}
