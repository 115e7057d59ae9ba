//! PostgreSQL's keywords, and its rules for reading and quoting names.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use sqlparser::ast::{Ident, ObjectName};
use sqlparser::dialect::PostgreSqlDialect;
use sqlparser::parser::Parser;
use sqlparser::tokenizer::Token;

/// Each keyword, with its category. The category `U` is for those that are not reserved at all.
pub static KEYWORDS: LazyLock<BTreeMap<&str, &str>> = LazyLock::new(|| {
    let lines = data_lines(include_str!("keywords.txt")).filter_map(|line| line.split_once(' '));
    lines.flat_map(|(category, words)| words.split(' ').map(move |word| (word, category))).collect()
});

/// Returns the lines of one of the crate's data files, without its comments.
pub fn data_lines(file: &str) -> impl Iterator<Item = &str> {
    file.lines().filter(|line| !line.is_empty() && !line.starts_with('#'))
}

/// Puts a name in double quotes if it needs them.
pub fn quote(name: &str) -> String {
    let is_plain = name.starts_with(|first: char| !first.is_ascii_digit())
        && name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_'))
        && KEYWORDS.get(name).is_none_or(|category| *category == "U");
    if is_plain { name.to_owned() } else { format!("\"{}\"", name.replace('"', "\"\"")) }
}

/// Returns the name that an identifier stands for, which is in lower case unless it was quoted.
pub fn fold(identifier: &Ident) -> String {
    if identifier.quote_style.is_some() { identifier.value.clone() } else { identifier.value.to_ascii_lowercase() }
}

/// A name with the schema that qualifies it, if any.
pub struct QualifiedName {
    pub schema: Option<String>,
    pub name: String,
}

impl QualifiedName {
    pub fn new(name: &ObjectName) -> Self {
        let parts = name.0.iter().map(|part| part.as_ident().map_or_else(|| part.to_string(), fold));
        Self::from_parts(parts.collect())
    }

    /// Any qualifier other than this database's name stays in `schema`, where it matches nothing.
    pub fn from_parts(mut parts: Vec<String>) -> Self {
        let name = parts.pop().unwrap_or_default();
        if parts.len() == 2 && parts[0] == crate::DATABASE {
            parts.remove(0);
        }
        Self { schema: (!parts.is_empty()).then(|| parts.join(".")), name }
    }

    /// Reads a name that is given as a string, as in `'public."Orders"'::regclass`.
    pub fn parse(text: &str) -> Option<Self> {
        const MAX_BYTES: usize = 2_000;
        if text.len() > MAX_BYTES {
            return None;
        }
        let mut parser = Parser::new(&PostgreSqlDialect {}).try_with_sql(text).ok()?;
        let name = parser.parse_object_name(false).ok()?;
        (parser.peek_token().token == Token::EOF).then(|| Self::new(&name))
    }

    /// Whether the name can mean something in `schema`, given that `pg_catalog` and `public` are searched.
    pub fn can_be_in(&self, schema: &str) -> bool {
        self.schema.as_deref().map_or(matches!(schema, "pg_catalog" | "public"), |own| own == schema)
    }

    pub fn has_system_schema(&self) -> bool {
        matches!(self.schema.as_deref(), Some("pg_catalog" | "information_schema"))
    }
}

impl std::fmt::Display for QualifiedName {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &self.schema {
            Some(schema) => write!(formatter, "{schema}.{}", self.name),
            None => formatter.write_str(&self.name),
        }
    }
}
