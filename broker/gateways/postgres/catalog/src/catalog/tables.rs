//! The definitions of the system tables, and a builder for their rows.

use std::sync::LazyLock;

use crate::Oid;
use crate::convert::parse;
use crate::names::{QualifiedName, data_lines};
use crate::types::type_named;
use crate::value::{Row, Value};

pub struct SystemTable {
    pub schema: &'static str,
    pub name: &'static str,
    pub oid: Oid,
    pub is_view: bool,
    pub columns: Vec<(&'static str, Oid)>,
    /// The value of each column in a row that does not set it.
    defaults: Vec<Value>,
}

pub static SYSTEM_TABLES: LazyLock<Vec<SystemTable>> =
    LazyLock::new(|| read_tables(include_str!("tables.txt")).expect("tables.txt is well formed"));

fn read_tables(file: &'static str) -> Option<Vec<SystemTable>> {
    let mut tables: Vec<SystemTable> = Vec::new();
    for line in data_lines(file) {
        let mut words = line.split_whitespace();
        if !line.starts_with(' ') {
            let (schema, name) = words.next()?.split_once('.')?;
            let (oid, is_view) = (words.next()?.parse().ok()?, words.next()? == "v");
            tables.push(SystemTable { schema, name, oid, is_view, columns: Vec::new(), defaults: Vec::new() });
        }
        let table = tables.last_mut()?;
        for word in words {
            let mut parts = word.split([':', '=']);
            let (name, kind) = (parts.next()?, type_named(&format!("pg_catalog.{}", parts.next()?))?);
            table.columns.push((name, kind));
            table.defaults.push(parts.next().map_or(Ok(Value::Null), |text| parse(text, kind, None)).ok()?);
        }
    }
    Some(tables)
}

impl SystemTable {
    pub fn named(name: &QualifiedName) -> Option<&'static Self> {
        SYSTEM_TABLES.iter().find(|table| table.name == name.name && name.can_be_in(table.schema))
    }
}

pub struct RowBuilder {
    pub table: &'static SystemTable,
    pub rows: Vec<Row>,
}

impl RowBuilder {
    pub fn add<const N: usize>(&mut self, values: [(&str, Value); N]) {
        let mut row = self.table.defaults.clone();
        for (name, value) in values {
            let position = self.table.columns.iter().position(|(column, _)| *column == name);
            row[position.expect("tables.txt has the column")] = value;
        }
        self.rows.push(row.into());
    }
}

/// Adds a row to a [`RowBuilder`], given the columns that differ from their defaults.
macro_rules! add_row {
    ($rows:expr, $($column:ident: $value:expr),* $(,)?) => {
        $rows.add([$((stringify!($column), $crate::value::Value::from($value))),*])
    };
}
pub(super) use add_row;
