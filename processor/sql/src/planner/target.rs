//! Fits a query's columns to the table that its job inserts into.

use logmill_formats::{Column, ColumnType};
use logmill_types::{Error, Result};

use crate::plan::explain::list;
use crate::table::BoundTable;

/// The table that a job inserts into, and the position there of each of the query's columns.
pub(crate) struct Target<'a> {
    pub table: &'a BoundTable,
    pub positions: &'a [usize],
}

/// Returns the target column for the query's column `at`. Fails if its values would need a CAST.
pub(super) fn assigned(own: &Column, is_null: bool, target: &Target<'_>, at: usize) -> Result<Column> {
    let column = &target.table.def.columns[target.positions[at]];
    let (from, to) = (own.kind.arrow(), column.kind.arrow());
    let fits = match (&own.kind, &column.kind) {
        (ColumnType::Decimal { scale: from, .. }, ColumnType::Decimal { scale: to, .. }) => from <= to,
        (ColumnType::Timestamp { .. } | ColumnType::Date, ColumnType::Timestamp { .. }) => true,
        (ColumnType::Array(_), ColumnType::Array(_))
        | (ColumnType::Map(..), ColumnType::Map(..))
        | (ColumnType::Row(_), ColumnType::Row(_)) => arrow::compute::can_cast_types(&from, &to),
        _ => is_null || from == to || from.is_integer() && to.is_numeric() || from.is_numeric() && to.is_floating(),
    };
    if !fits {
        let problem = format!("`{}` is {}, and column `{}` is {}", own.name, own.kind, column.name, column.kind);
        let help = format!("columns are matched by position. If this is meant, write CAST(… AS {})", column.kind);
        return Err(Error::invalid(problem).with_help(help));
    }
    Ok(column.clone())
}

/// The position among the outputs of each column of the target's primary key.
pub(super) fn key_positions(target: &Target<'_>, outputs: &[Column]) -> Result<Vec<usize>> {
    let position = |Column { name, .. }: &Column| {
        let missing =
            || Error::invalid(format!("the query gives no value for `{name}`, which is in the table's primary key"));
        outputs.iter().position(|output| output.name == *name).ok_or_else(missing)
    };
    target.table.def.key.iter().flat_map(|key| &key.columns).map(position).collect()
}

pub(super) fn key_mismatch<'a>(key: impl Iterator<Item = &'a Column>) -> Error {
    let names = list(key.map(|column| &column.name));
    Error::invalid(format!("the query's rows change by the key ({names}), and the table's primary key is not that"))
        .with_help("select those columns as they are, into a table that has them as its PRIMARY KEY. Or create a view")
}
