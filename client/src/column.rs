//! The columns of a query or a subscription.

use logmill_types::admin as wire;

/// One column of a statement's rows.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SqlColumn {
    /// The name of its field in each row.
    pub name: String,
    /// Such as `BIGINT` or `DECIMAL(20,2)`.
    pub sql_type: String,
    /// Whether it is part of the key of a subscription's rows. It is never set for a query.
    pub is_key: bool,
}

pub(crate) fn column(wire::SqlColumn { name, sql_type, is_key }: wire::SqlColumn) -> SqlColumn {
    SqlColumn { name, sql_type, is_key }
}
