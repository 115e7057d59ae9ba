//! Tables, views and indexes as PostgreSQL sees them.

use std::collections::HashSet;

use logmill_engine::connection::{TableKind, TableSchema};
use sqlparser::dialect::PostgreSqlDialect;
use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::{Token, Tokenizer};

use super::tables::{SYSTEM_TABLES, SystemTable};
use crate::Oid;
use crate::names::quote;
use crate::types::type_of;

/// An entry of `pg_class`.
pub struct Relation<'a> {
    pub oid: Oid,
    pub schema: &'static str,
    pub name: String,
    pub columns: Vec<Attribute<'a>>,
    pub kind: RelationKind<'a>,
}

#[derive(Clone, Copy)]
pub struct Attribute<'a> {
    pub name: &'a str,
    pub kind: Oid,
    pub modifier: i32,
    pub is_required: bool,
}

pub enum RelationKind<'a> {
    System(&'static SystemTable),
    User(&'a TableSchema),
    Index(Index<'a>),
}

pub struct Index<'a> {
    pub table: &'a TableSchema,
    pub table_oid: Oid,
    /// The positions of its columns in the table, from 0.
    pub positions: &'a [usize],
    /// The id of its constraint, if it is a primary key.
    pub constraint: Option<Oid>,
}

/// Derives an id from a name, so that it is the same on every node and after a restart.
pub fn derived_oid(kind: &str, name: &str) -> Oid {
    const FIRST_USER_OID: Oid = 16_384;
    // This is FNV-1a. The range leaves the top bit clear, since some drivers read an id as a signed integer.
    let bytes = kind.bytes().chain(name.bytes());
    let hash = bytes.fold(0x811c_9dc5, |hash: u32, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193));
    FIRST_USER_OID + hash % 2_000_000_000
}

/// Returns the system tables, then the user's tables and views, and then their indexes.
pub fn relations(tables: &[TableSchema]) -> Vec<Relation<'_>> {
    let mut taken = HashSet::new();
    let mut new_oid = |kind: &str, name: &str| {
        let mut oid = derived_oid(kind, name);
        while !taken.insert(oid) {
            oid += 1;
        }
        oid
    };
    let mut relations: Vec<_> = SYSTEM_TABLES.iter().map(system_relation).collect();
    let mut indexes = Vec::new();
    for table in tables {
        let oid = new_oid("table", &table.name);
        let columns = attributes(table);
        let key = (!table.primary_key.is_empty()).then(|| (format!("{}_pkey", table.name), &table.primary_key, true));
        let others = table.indexes.iter().map(|(name, positions)| (name.clone(), positions, false));
        for (name, positions, is_primary) in key.into_iter().chain(others) {
            let constraint = is_primary.then(|| new_oid("constraint", &name));
            let indexed = positions.iter().filter_map(|position| columns.get(*position));
            indexes.push(Relation {
                oid: new_oid("index", &name),
                schema: "public",
                name,
                columns: indexed.map(|column| Attribute { is_required: false, ..*column }).collect(),
                kind: RelationKind::Index(Index { table, table_oid: oid, positions, constraint }),
            });
        }
        let name = table.name.clone();
        relations.push(Relation { oid, schema: "public", name, columns, kind: RelationKind::User(table) });
    }
    relations.extend(indexes);
    relations
}

fn attributes(table: &TableSchema) -> Vec<Attribute<'_>> {
    let columns = table.columns.iter().enumerate().map(|(position, column)| {
        let (kind, modifier) = type_of(&column.kind);
        Attribute { name: &column.name, kind, modifier, is_required: table.required.contains(&position) }
    });
    columns.collect()
}

fn system_relation<'a>(table: &'static SystemTable) -> Relation<'a> {
    let columns = table.columns.iter().map(|&(name, kind)| Attribute { name, kind, modifier: -1, is_required: false });
    let (oid, schema, name) = (table.oid, table.schema, table.name.to_owned());
    Relation { oid, schema, name, columns: columns.collect(), kind: RelationKind::System(table) }
}

impl<'a> Relation<'a> {
    pub fn relkind(&self) -> char {
        match self.kind {
            RelationKind::System(table) if table.is_view => 'v',
            RelationKind::User(table) if table.kind == TableKind::View => 'v',
            RelationKind::User(table) if table.kind == TableKind::MaterializedView => 'm',
            RelationKind::System(_) | RelationKind::User(_) => 'r',
            RelationKind::Index(_) => 'i',
        }
    }

    pub fn user_table(&self) -> Option<&'a TableSchema> {
        if let RelationKind::User(table) = self.kind { Some(table) } else { None }
    }

    /// Returns the comment of the column with this number, or with 0 that of the relation.
    pub fn comment(&self, column: i64) -> Option<&'a str> {
        self.user_table()?.comments.iter().find(|(number, _)| *number as i64 == column).map(|(_, it)| it.as_str())
    }

    pub fn index(&self) -> Option<&Index<'a>> {
        if let RelationKind::Index(index) = &self.kind { Some(index) } else { None }
    }

    pub fn has_index(&self) -> bool {
        matches!(self.kind, RelationKind::User(table) if !table.primary_key.is_empty() || !table.indexes.is_empty())
    }

    /// Whether its name finds it without a schema.
    pub fn is_visible(&self) -> bool {
        match self.schema {
            "public" => !SYSTEM_TABLES.iter().any(|table| table.schema == "pg_catalog" && table.name == self.name),
            schema => schema == "pg_catalog",
        }
    }

    pub fn column_list(&self) -> String {
        self.columns.iter().map(|column| quote(column.name)).collect::<Vec<_>>().join(", ")
    }

    pub fn index_definition(&self, with_schema: bool) -> Option<String> {
        let index = self.index()?;
        let unique = if index.constraint.is_some() { "UNIQUE " } else { "" };
        let schema = if with_schema { "public." } else { "" };
        let (name, table) = (quote(&self.name), quote(&index.table.name));
        Some(format!("CREATE {unique}INDEX {name} ON {schema}{table} USING btree ({})", self.column_list()))
    }

    /// Returns a view's query, which is what follows AS in its statement.
    pub fn view_definition(&self) -> Option<&'a str> {
        let RelationKind::User(TableSchema { statement: Some(statement), .. }) = self.kind else { return None };
        let mut tokens = Vec::new();
        // The tokens before an error are enough, since only the query can have syntax that PostgreSQL lacks.
        let _ = Tokenizer::new(&PostgreSqlDialect {}, statement).tokenize_with_location_into_buf(&mut tokens);
        let mut depth = 0;
        let keyword = tokens.iter().find(|token| {
            depth += i32::from(token.token == Token::LParen) - i32::from(token.token == Token::RParen);
            depth == 0 && matches!(&token.token, Token::Word(word) if word.keyword == Keyword::AS)
        });
        let start = keyword.map_or(0, |keyword| {
            let (line, column) = (keyword.span.end.line as usize, keyword.span.end.column as usize);
            let line_start: usize = statement.split_inclusive('\n').take(line - 1).map(str::len).sum();
            line_start + statement[line_start..].chars().take(column - 1).map(char::len_utf8).sum::<usize>()
        });
        Some(statement[start..].trim())
    }
}
