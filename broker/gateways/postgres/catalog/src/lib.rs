//! Answers the queries with which PostgreSQL's tools and drivers learn what exists.
//!
//! Those queries use correlated subqueries, recursion and casts such as `regclass`, which the SQL engine cannot run.
//! The catalog is small, so this crate has an evaluator of its own. `routing` picks out the statements that are for it,
//! `bind` makes a `plan`, and `eval` runs that on the rows that `catalog` builds.

mod bind;
mod catalog;
mod convert;
mod error;
mod eval;
mod functions;
mod limits;
mod names;
mod plan;
mod routing;
mod syntax;
mod types;
mod value;

use std::collections::BTreeMap;

use logmill_engine::connection::{SqlValue, TableSchema, TextValue};
use logmill_types::{ErrorKind, Result};

use self::catalog::Catalog;
use self::plan::Plan;
pub use self::types::type_of;

/// The name of the only database.
const DATABASE: &str = "logmill";

/// The PostgreSQL release whose catalog this imitates.
pub const SERVER_VERSION: &str = "15.0";

/// The id of a PostgreSQL type.
pub type Oid = u32;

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
    plan: Plan,
}

impl CatalogQuery {
    /// Returns `None` if the statement is not a catalog query. In `declared`, 0 means that the client gave no type.
    pub fn prepare(text: &str, declared: &[Oid]) -> Option<Result<Self>> {
        let routed = match routing::route(text)? {
            Ok(routed) => routed,
            Err(error) => return Some(Err(error)),
        };
        match bind::bind(&routed.query, declared) {
            Ok(plan) => {
                Some(Ok(Self { parameters: plan.parameters.clone(), columns: plan.query.columns.clone(), plan }))
            }
            // In `WITH t AS (SELECT … FROM t)`, only binding shows that the inner name is a user's table.
            Err(error) if error.kind() == ErrorKind::NotFound && !routed.reads_system_tables => None,
            Err(error) => Some(Err(error)),
        }
    }

    /// Runs the query. An `oid` is an `Integer`. A `name`, a `"char"`, a `regclass` and an `int2vector` are `Text`.
    ///
    /// A query that reaches the limit on work takes seconds, so call this where the thread may block.
    pub fn run(&self, context: &Context, parameters: &[TextValue]) -> Result<Vec<Vec<SqlValue>>> {
        eval::run(&self.plan, &Catalog::new(context), parameters)
    }
}
