//! Answers the queries with which PostgreSQL's tools and drivers learn what exists.

use std::collections::BTreeMap;

use logmill_engine::connection::{SqlType, SqlValue, TableSchema, TextValue};
use logmill_types::{Error, Result};

/// The PostgreSQL release whose catalog this imitates.
pub const SERVER_VERSION: &str = "15.0";

/// The id of a PostgreSQL type.
pub type Oid = u32;

/// Returns the id and the modifier of the PostgreSQL type that stands for `kind`.
pub fn type_of(_kind: &SqlType) -> (Oid, i32) {
    (25, -1)
}

/// What a catalog query can see.
pub struct Context {
    pub tables: Vec<TableSchema>,
    pub user: String,
    pub process_id: i32,
    /// The session's settings, by their names in lower case.
    pub settings: BTreeMap<String, String>,
}

/// A query over `pg_catalog` or `information_schema`, or one that only calls functions such as `version()`.
pub struct CatalogQuery {
    /// The type of each parameter.
    pub parameters: Vec<Oid>,
    /// The name and type of each of the result's columns.
    pub columns: Vec<(String, Oid)>,
}

impl CatalogQuery {
    /// Returns `None` if the statement is not a catalog query. In `declared`, 0 means that the client gave no type.
    pub fn prepare(_text: &str, _declared: &[Oid]) -> Option<Result<Self>> {
        None
    }

    /// Runs the query. An `oid` is an `Integer`. A `name`, a `"char"`, a `regclass` and an `int2vector` are `Text`.
    pub fn run(&self, _context: &Context, _parameters: &[TextValue]) -> Result<Vec<Vec<SqlValue>>> {
        Err(Error::internal("not written"))
    }
}
