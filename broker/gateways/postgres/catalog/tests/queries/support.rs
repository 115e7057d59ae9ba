//! The tables that the tests describe, and results as text.

use logmill_engine::connection::{ResultColumn, SqlType, SqlValue, TableSchema};
use logmill_pg_catalog::{CatalogQuery, Context};
use logmill_types::Result;

pub fn table(name: &str, columns: &[(&str, SqlType)], primary_key: &[usize]) -> TableSchema {
    let columns = columns.iter().map(|(name, kind)| ResultColumn { name: (*name).to_owned(), kind: kind.clone() });
    TableSchema {
        name: name.to_owned(),
        columns: columns.collect(),
        required: primary_key.to_vec(),
        primary_key: primary_key.to_vec(),
        ..TableSchema::default()
    }
}

/// Returns the tables that the top of `answers.txt` creates in PostgreSQL.
pub fn context() -> Context {
    use SqlType::*;
    let decimal = |precision, scale| Decimal { precision, scale };
    let odd = table("Odd Name", &[("select", Int), ("Mixed \"Case", String)], &[0]);
    let kinds = [
        ("b", Boolean),
        ("s", SmallInt),
        ("i", Int),
        ("l", BigInt),
        ("f", Float),
        ("d", Double),
        ("n", decimal(38, 0)),
        ("t", String),
        ("y", Bytes),
        ("j", Json),
        ("u", Uuid),
        ("dt", Date),
        ("tm", Time),
        ("ts", Timestamp { digits: 6 }),
        ("iv", Interval),
        ("ia", Array(Box::new(Int))),
        ("na", Array(Box::new(decimal(5, 1)))),
    ];
    let kinds = TableSchema { required: vec![2], ..table("kinds", &kinds, &[]) };
    let orders = [
        ("id", BigInt),
        ("region", String),
        ("amount", decimal(10, 2)),
        ("placed", Timestamp { digits: 3 }),
        ("tags", Array(Box::new(String))),
    ];
    let indexes = vec![("orders_placed_idx".to_owned(), vec![3]), ("by_amount".to_owned(), vec![2, 3])];
    let orders = TableSchema { indexes, ..table("orders", &orders, &[1, 0]) };
    let statement =
        "CREATE MATERIALIZED VIEW totals\nWITH ('é' = 'as') AS SELECT region, count(*) AS n FROM orders GROUP BY 1";
    let totals = TableSchema {
        kind: logmill_engine::connection::TableKind::MaterializedView,
        indexes: vec![("totals_n_idx".to_owned(), vec![1])],
        statement: Some(statement.to_owned()),
        ..table("totals", &[("region", String), ("n", BigInt)], &[])
    };
    let settings = [("standard_conforming_strings".to_owned(), "on".to_owned())].into();
    Context { tables: vec![odd, kinds, orders, totals], user: "alice".to_owned(), process_id: 7, settings }
}

pub fn prepare(text: &str) -> Result<CatalogQuery> {
    CatalogQuery::prepare(text, &[]).unwrap_or_else(|| panic!("not a catalog query: {text}"))
}

/// Runs a query without parameters, and returns each row as a line.
pub fn lines(context: &Context, text: &str) -> Result<Vec<String>> {
    Ok(prepare(text)?.run(context, &[])?.iter().map(|row| line(row, "|")).collect())
}

pub fn line(values: &[SqlValue], separator: &str) -> String {
    let texts = values.iter().map(|value| match value {
        SqlValue::Null => "NULL".to_owned(),
        SqlValue::Boolean(value) => if *value { "t" } else { "f" }.to_owned(),
        SqlValue::Integer(number) => number.to_string(),
        SqlValue::Float(number) => number.to_string(),
        SqlValue::Decimal { unscaled, scale: 0 } => unscaled.to_string(),
        SqlValue::Text(text) => text.clone(),
        SqlValue::Array(items) => format!("{{{}}}", line(items, ",")),
        other => format!("{other:?}"),
    });
    texts.collect::<Vec<_>>().join(separator)
}
