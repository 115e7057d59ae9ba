//! Decides whether a statement is for the catalog or for the SQL engine.

use std::collections::HashSet;
use std::ops::ControlFlow;

use logmill_types::{Error, ErrorCode, Result};
use sqlparser::ast::{Expr, ObjectName, Query, TableFactor, Visit, Visitor};
use sqlparser::dialect::PostgreSqlDialect;
use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer};

use crate::catalog::SystemTable;
use crate::error::not_found;
use crate::limits::MAX_TEXT_BYTES;
use crate::names::{QualifiedName, fold};
use crate::syntax::{is_keyword, name_in, parse};
use crate::{functions, types};

/// A query that reads system tables, or else reads no table and uses a system function or type.
pub struct Routed {
    pub query: Box<Query>,
    pub reads_system_tables: bool,
}

/// Returns `None` if the statement is the engine's.
pub fn route(text: &str) -> Option<Result<Routed>> {
    if text.len() > MAX_TEXT_BYTES || !may_be_query(text) || !has_system_word(text) {
        return None;
    }
    let mut tokens = Tokenizer::new(&PostgreSqlDialect {}, text).tokenize_with_location().ok()?;
    tokens.retain(|token| !matches!(token.token, Token::Whitespace(_)));
    let first = tokens.iter().find(|token| token.token != Token::LParen)?;
    if !is_keyword(first, &[Keyword::SELECT, Keyword::WITH, Keyword::VALUES]) || !has_system_token(&tokens) {
        return None;
    }
    // The engine has syntax of its own, so a statement that does not parse is usually left to it.
    let is_surely_ours = tokens.windows(2).any(names_system_table);
    let query = match parse(&tokens) {
        Ok(query) => query,
        Err(error) => return is_surely_ours.then_some(Err(error)),
    };
    let mut uses = Uses::default();
    let _ = query.visit(&mut uses);
    uses.tables.retain(|table| table.schema.is_some() || !uses.common_tables.contains(&table.name));
    let (system, other): (Vec<_>, Vec<_>) =
        uses.tables.iter().partition(|table| table.has_system_schema() || SystemTable::named(table).is_some());
    match (system.first(), other.first()) {
        (Some(_), Some(other)) if other.schema.is_none() && other.name.starts_with("pg_") => {
            Some(Err(not_found("system table", other)))
        }
        (Some(system), Some(other)) => Some(Err(Error::from(ErrorCode::Unsupported)
            .with_message(format!("a query cannot read both the system table {system} and {other}"))
            .with_help("read them in separate queries"))),
        (Some(_), None) => Some(Ok(Routed { query, reads_system_tables: true })),
        (None, None) if !uses.other_source && (uses.system_feature || uses.bare_user && !uses.any_source) => {
            Some(Ok(Routed { query, reads_system_tables: false }))
        }
        (None, _) => None,
    }
}

/// Whether the statement starts like a query, or with a comment or a bracket that could come before one.
fn may_be_query(text: &str) -> bool {
    let text = text.trim_start().as_bytes();
    ["select", "with", "values", "(", "--", "/*"].iter().any(|start| starts_with(text, start))
}

/// Whether any word, even in a string, could name a system table, function or type. This allocates nothing.
fn has_system_word(text: &str) -> bool {
    const PREFIXES: [&str; 6] = ["pg_", "current_", "to_reg", "information_schema", "has_database_", "has_schema_"];
    const WORDS: [&str; 14] = [
        "version",
        "user",
        "session_user",
        "set_config",
        "format_type",
        "obj_description",
        "col_description",
        "shobj_description",
        "oid",
        "regclass",
        "regtype",
        "regproc",
        "regnamespace",
        "regrole",
    ];
    text.as_bytes().split(|byte| !byte.is_ascii_alphanumeric() && *byte != b'_').filter(|word| word.len() >= 3).any(
        |word| {
            PREFIXES.iter().any(|prefix| starts_with(word, prefix))
                || WORDS.iter().any(|known| word.eq_ignore_ascii_case(known.as_bytes()))
        },
    )
}

fn starts_with(text: &[u8], prefix: &str) -> bool {
    text.get(..prefix.len()).is_some_and(|start| start.eq_ignore_ascii_case(prefix.as_bytes()))
}

/// A closer look than [`has_system_word`], which spares a column called `version` or `pg_rating` the cost of parsing.
fn has_system_token(tokens: &[TokenWithSpan]) -> bool {
    let has_from = tokens.iter().any(|token| is_keyword(token, &[Keyword::FROM]));
    (1..tokens.len()).any(|position| {
        let Some(name) = name_in(&tokens[position]) else { return false };
        let (before, after) = (&tokens[position - 1], tokens.get(position + 1));
        match name.as_str() {
            "user" => !has_from,
            "current_user" | "session_user" | "current_role" | "current_catalog" | "current_schema" => true,
            "oid" | "regclass" | "regtype" | "regproc" | "regnamespace" | "regrole" => {
                before.token == Token::DoubleColon || is_keyword(before, &[Keyword::AS])
            }
            _ if after.is_some_and(|after| after.token == Token::LParen) => {
                functions::is_system_function(&QualifiedName { schema: None, name })
            }
            _ => is_system_schema_or_table(name),
        }
    })
}

fn is_system_schema_or_table(name: String) -> bool {
    matches!(name.as_str(), "pg_catalog" | "information_schema")
        || SystemTable::named(&QualifiedName { schema: None, name }).is_some()
}

/// Whether two tokens are FROM or JOIN, and then a system schema or table.
fn names_system_table(pair: &[TokenWithSpan]) -> bool {
    is_keyword(&pair[0], &[Keyword::FROM, Keyword::JOIN]) && name_in(&pair[1]).is_some_and(is_system_schema_or_table)
}

/// What a query refers to.
#[derive(Default)]
struct Uses {
    tables: Vec<QualifiedName>,
    /// The names that WITH defines.
    common_tables: HashSet<String>,
    any_source: bool,
    /// Whether FROM has a table function or a clause that only the engine knows.
    other_source: bool,
    system_feature: bool,
    /// Whether it has the word `user`, which the engine allows as a column's name.
    bare_user: bool,
}

impl Uses {
    /// Notes a call, and returns whether the catalog knows the function.
    fn call(&mut self, name: &ObjectName) -> bool {
        let name = QualifiedName::new(name);
        if name.schema.is_none() && name.name == "user" {
            self.bare_user = true;
        } else {
            self.system_feature |= name.has_system_schema() || functions::is_system_function(&name);
        }
        name.has_system_schema() || functions::named(&name).next().is_some()
    }
}

impl Visitor for Uses {
    type Break = ();

    fn pre_visit_query(&mut self, query: &Query) -> ControlFlow<()> {
        let tables = query.with.iter().flat_map(|with| &with.cte_tables);
        self.common_tables.extend(tables.map(|table| fold(&table.alias.name)));
        ControlFlow::Continue(())
    }

    fn pre_visit_table_factor(&mut self, factor: &TableFactor) -> ControlFlow<()> {
        self.any_source = true;
        match factor {
            TableFactor::Table { name, args: None, .. } => self.tables.push(QualifiedName::new(name)),
            TableFactor::Table { name, .. } | TableFactor::Function { name, .. } => {
                self.other_source |= !self.call(name);
            }
            TableFactor::Derived { .. } | TableFactor::NestedJoin { .. } | TableFactor::UNNEST { .. } => {}
            _ => self.other_source = true,
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &Expr) -> ControlFlow<()> {
        match expr {
            Expr::Function(function) => _ = self.call(&function.name),
            Expr::Identifier(name) => self.system_feature |= functions::is_called_without_brackets(name),
            Expr::Cast { data_type, .. } => {
                let kind = types::type_named(&data_type.to_string());
                self.system_feature |= kind.is_some_and(types::is_object_id);
            }
            _ => {}
        }
        ControlFlow::Continue(())
    }
}
