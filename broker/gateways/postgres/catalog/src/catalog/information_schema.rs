//! The rows of the tables in `information_schema`.
//!
//! PostgreSQL leaves materialized views out of them. Here they are listed as views, since BI tools look nowhere else.

use super::relations::RelationKind;
use super::tables::{RowBuilder, add_row};
use super::{Catalog, SCHEMAS};
use crate::types::*;

pub fn fill(catalog: &Catalog, rows: &mut RowBuilder) {
    match rows.table.name {
        "columns" => columns(catalog, rows),
        "schemata" => {
            for (_, name) in SCHEMAS {
                add_row!(rows, schema_name: name, schema_owner: &*catalog.context.user);
            }
        }
        "tables" => {
            for table in catalog.of_kind("rmv") {
                add_row!(rows,
                    table_schema: table.schema,
                    table_name: &*table.name,
                    table_type: if table.relkind() == 'r' { "BASE TABLE" } else { "VIEW" },
                    is_insertable_into: yes_or_no(is_writable(&table.kind)),
                );
            }
        }
        "views" => {
            for view in catalog.of_kind("mv").filter(|view| view.user_table().is_some()) {
                add_row!(rows, table_name: &*view.name, view_definition: view.view_definition());
            }
        }
        "table_constraints" => {
            for (key, index) in catalog.primary_keys() {
                add_row!(rows, constraint_name: &*key.name, table_name: &*index.table.name,
                    constraint_type: "PRIMARY KEY");
            }
        }
        "key_column_usage" => {
            for (key, index) in catalog.primary_keys() {
                for (position, column) in key.columns.iter().enumerate() {
                    add_row!(rows, constraint_name: &*key.name, table_name: &*index.table.name,
                        column_name: column.name, ordinal_position: position + 1);
                }
            }
        }
        "constraint_column_usage" => {
            for (key, index) in catalog.primary_keys() {
                for column in &key.columns {
                    add_row!(rows, constraint_name: &*key.name, table_name: &*index.table.name,
                        column_name: column.name);
                }
            }
        }
        _ => {}
    }
}

fn columns(catalog: &Catalog, rows: &mut RowBuilder) {
    for table in catalog.of_kind("rmv") {
        for (position, column) in table.columns.iter().enumerate() {
            let kind = &TYPES[&column.kind];
            let (precision, radix, scale) = match column.kind {
                INT2 | INT4 | INT8 => (Some(kind.length * 8), Some(2), Some(0)),
                FLOAT4 => (Some(24), Some(2), None),
                FLOAT8 => (Some(53), Some(2), None),
                NUMERIC => {
                    let (precision, scale) = precision_and_scale(column.modifier).unzip();
                    (precision, Some(10), scale)
                }
                _ => (None, None, None),
            };
            let datetime_precision = match column.kind {
                DATE => Some(0),
                TIME | TIMESTAMPTZ | INTERVAL => Some(if column.modifier < 0 { 6 } else { column.modifier }),
                _ => None,
            };
            add_row!(rows,
                table_schema: table.schema,
                table_name: &*table.name,
                column_name: column.name,
                ordinal_position: position + 1,
                is_nullable: yes_or_no(!column.is_required),
                data_type: if kind.category == 'A' { "ARRAY" } else { &kind.sql_name },
                character_octet_length: (column.kind == TEXT).then_some(1 << 30),
                numeric_precision: precision,
                numeric_precision_radix: radix,
                numeric_scale: scale,
                datetime_precision: datetime_precision,
                udt_name: &*kind.name,
                dtd_identifier: (position + 1).to_string(),
                is_updatable: yes_or_no(is_writable(&table.kind)),
            );
        }
    }
}

fn is_writable(kind: &RelationKind) -> bool {
    matches!(kind, RelationKind::User(table) if table.kind == logmill_engine::connection::TableKind::Table)
}

fn yes_or_no(condition: bool) -> &'static str {
    if condition { "YES" } else { "NO" }
}
