//! Parses the body of CREATE TABLE: the columns, the primary key and the watermark.

use datafusion::sql::sqlparser::ast::{BinaryOperator, Expr};
use datafusion::sql::sqlparser::tokenizer::Token;
use logmill_formats::{Column, ColumnType};
use logmill_types::names::fold_case;
use logmill_types::time::Millis;
use logmill_types::units::excerpt;
use logmill_types::{Error, ErrorCode, Result};

use super::keywords::is_word;
use super::{Words, interval};
use crate::error::SqlResult;

/// The most columns that a table can have, since each record's fields are matched against them.
pub(crate) const MAX_COLUMNS: usize = 1000;

pub(super) const TYPES: &str = "the types are BOOLEAN, TINYINT, SMALLINT, INT, BIGINT, FLOAT, DOUBLE, DECIMAL(p,s) up to 38 \
    digits, STRING, BYTES, JSON, UUID, DATE, TIME, TIMESTAMP(0 to 9), INTERVAL, ARRAY<…>, MAP<…, …> and ROW<name type, …>";

const UNSUPPORTED_CLAUSES: [&str; 5] = ["DEFAULT", "UNIQUE", "CHECK", "REFERENCES", "GENERATED"];

#[derive(Clone)]
pub(crate) enum Declared {
    Field(Column),
    /// A metadata column, with the name of the metadata that it reads.
    Metadata(Column, String),
    Computed(Box<Expr>),
}

#[derive(Clone, Default)]
pub(crate) struct TableBody {
    pub columns: Vec<(String, Declared)>,
    pub primary_key: Vec<String>,
    /// The event time's column, and the delay.
    pub watermark: Option<(String, Millis)>,
    /// The name and the comment of each column that has one.
    pub comments: Vec<(String, String)>,
}

impl TableBody {
    fn set_primary_key(&mut self, columns: Vec<String>) -> Result<()> {
        if !self.primary_key.is_empty() {
            return Err(
                Error::invalid("a table has only one primary key").with_help("write PRIMARY KEY (a, b) NOT ENFORCED")
            );
        }
        self.primary_key = columns;
        Ok(())
    }
}

impl Words<'_> {
    pub(super) fn table_body(&mut self) -> Result<TableBody> {
        let mut body = TableBody::default();
        self.list(|words| {
            // A column can have the name `constraint`, but then no bracket follows its PRIMARY KEY.
            let [third, fifth] = [2, 4].map(|at| words.parser.peek_nth_token(at).token);
            if is_word(&third, "PRIMARY") && fifth == Token::LParen && words.take("CONSTRAINT") {
                words.name()?;
            }
            if words.take("PRIMARY KEY") {
                body.set_primary_key(words.list(Self::name)?)?;
                words.take("NOT ENFORCED");
            } else if words.take("WATERMARK FOR") {
                if body.watermark.replace(words.watermark()?).is_some() {
                    return Err(Error::invalid("a table has only one watermark"));
                }
            } else {
                words.column(&mut body)?;
            }
            Ok(())
        })?;
        Ok(body)
    }

    pub(super) fn column(&mut self, body: &mut TableBody) -> Result<()> {
        let is_quoted = matches!(self.parser.peek_token().token, Token::Word(word) if word.quote_style.is_some());
        let name = self.name()?;
        if body.columns.iter().any(|(known, _)| *known == name || !is_quoted && fold_case(known) == fold_case(&name)) {
            return Err(Error::invalid(format!("column `{name}` is declared twice"))
                .with_help("names match in any letter case. Put two that differ only in case in double quotes"));
        }
        if body.columns.len() == MAX_COLUMNS {
            return Err(Error::invalid(format!("a table has at most {MAX_COLUMNS} columns")));
        }
        if self.take("AS") {
            body.columns.push((name, Declared::Computed(Box::new(self.parser.parse_expr().sql()?))));
            return Ok(());
        }
        let (mut column, mut metadata) = (Column::new(name.clone(), self.column_type(0)?), None);
        loop {
            if self.take("NOT NULL") {
                column.required = true;
            } else if self.take("PRIMARY KEY") {
                body.set_primary_key(vec![column.name.clone()])?;
                self.take("NOT ENFORCED");
            } else if self.take("COMMENT") {
                body.comments.push((name.clone(), self.parser.parse_literal_string().sql()?));
            } else if self.take("METADATA") {
                metadata =
                    Some(if self.take("FROM") { self.parser.parse_literal_string().sql()? } else { name.clone() });
                self.take("VIRTUAL");
            } else if let Some(clause) = UNSUPPORTED_CLAUSES.into_iter().find(|clause| self.sees(clause)) {
                return Err(Error::invalid(format!("column `{name}` cannot have {clause}"))
                    .with_code(ErrorCode::Unsupported)
                    .with_help("leave it out. Any producer can write the table's topic, so it could not be enforced"));
            } else if !self.take("NULL") {
                let declared =
                    metadata.map_or(Declared::Field(column.clone()), |from| Declared::Metadata(column, from));
                body.columns.push((name, declared));
                return Ok(());
            }
        }
    }

    /// Parses `<item, …>` or `(item, …)`.
    fn type_parameters<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        if !self.parser.consume_token(&Token::Lt) {
            return self.list(item);
        }
        let mut items = vec![item(self)?];
        while self.parser.consume_token(&Token::Comma) {
            items.push(item(self)?);
        }
        self.require_token(&Token::Gt).map(|()| items)
    }

    fn row_field(&mut self, depth: usize) -> Result<Column> {
        let column = Column::new(self.name()?, self.column_type(depth)?);
        Ok(Column { required: self.take("NOT NULL"), ..column })
    }

    fn nested_type(&mut self, name: &str, depth: usize) -> Result<ColumnType> {
        if depth > ColumnType::MAX_DEPTH {
            return Err(Error::invalid(format!("a type is nested at most {} deep", ColumnType::MAX_DEPTH)));
        }
        if name == "ROW" {
            let fields = self.type_parameters(|words| words.row_field(depth))?;
            let names: std::collections::BTreeSet<_> = fields.iter().map(|field| fold_case(&field.name)).collect();
            if names.len() < fields.len() || names.len() > MAX_COLUMNS {
                let rule = format!("a ROW has up to {MAX_COLUMNS} fields, whose names differ by more than letter case");
                return Err(Error::invalid(rule));
            }
            return Ok(ColumnType::Row(fields.into()));
        }
        match (name, &self.type_parameters(|words| words.column_type(depth))?[..]) {
            ("ARRAY", [item]) => Ok(ColumnType::Array(item.clone().into())),
            ("MAP", [key, value]) if !key.is_nested() => Ok(ColumnType::Map(key.clone().into(), value.clone().into())),
            _ => Err(Error::invalid(format!("`{name}` does not take these types"))
                .with_help("write ARRAY<INT>, or MAP<STRING, INT> with a key that is not nested")),
        }
    }

    /// Parses a column type. `depth` is the number of types that enclose it.
    pub(super) fn column_type(&mut self, depth: usize) -> Result<ColumnType> {
        let mut kind = self.named_type(depth)?;
        while self.parser.consume_tokens(&[Token::LBracket, Token::RBracket]) {
            kind = ColumnType::Array(kind.into());
            if ColumnType::holding(&kind.arrow()).is_none() {
                return Err(Error::invalid(format!("a type is nested at most {} deep", ColumnType::MAX_DEPTH)));
            }
        }
        Ok(kind)
    }

    fn named_type(&mut self, depth: usize) -> Result<ColumnType> {
        let unknown = self.expected("a type").with_help(TYPES);
        let Token::Word(word) = self.parser.next_token().token else { return Err(unknown) };
        let name = word.value.to_ascii_uppercase();
        if ["ARRAY", "MAP", "ROW"].contains(&name.as_str()) {
            return self.nested_type(&name, depth + 1);
        }
        if !["BOOLEAN", "INT", "STRING"].contains(&name.as_str()) {
            let _ = self.take("PRECISION") || self.take("VARYING");
        }
        let has_sizes = self.parser.peek_token().token == Token::LParen;
        let sizes = if has_sizes { self.list(|words| words.parser.parse_literal_uint().sql())? } else { Vec::new() };
        let decimal =
            |precision: u64, scale: u64| ColumnType::Decimal { precision: precision as u8, scale: scale as u8 };
        Ok(match (name.as_str(), &sizes[..]) {
            ("BOOLEAN" | "BOOL", []) => ColumnType::Boolean,
            ("TINYINT", []) => ColumnType::TinyInt,
            ("SMALLINT" | "INT2", []) => ColumnType::SmallInt,
            ("INT" | "INTEGER" | "INT4", []) => ColumnType::Int,
            ("BIGINT" | "INT8", []) => ColumnType::BigInt,
            ("FLOAT" | "REAL" | "FLOAT4", []) => ColumnType::Float,
            ("FLOAT", [1..=24]) => ColumnType::Float,
            ("DOUBLE" | "FLOAT8", []) | ("FLOAT", [25..=53]) => ColumnType::Double,
            ("DECIMAL" | "NUMERIC" | "DEC", []) => decimal(38, 10),
            ("DECIMAL" | "NUMERIC" | "DEC", [precision @ 1..=38]) => decimal(*precision, 0),
            ("DECIMAL" | "NUMERIC" | "DEC", [precision @ 1..=38, scale]) if scale <= precision => {
                decimal(*precision, *scale)
            }
            ("STRING" | "TEXT" | "VARCHAR" | "CHAR" | "CHARACTER", [] | [_]) => ColumnType::String,
            ("BYTES" | "BYTEA" | "VARBINARY", []) => ColumnType::Bytes,
            ("JSON" | "JSONB", []) => ColumnType::Json,
            ("UUID", []) => ColumnType::Uuid,
            ("INTERVAL", []) => ColumnType::Interval,
            ("DATE", []) => ColumnType::Date,
            ("TIME", [] | [0..=9]) => {
                self.take("WITHOUT TIME ZONE");
                ColumnType::Time
            }
            ("TIMESTAMP" | "TIMESTAMP_LTZ" | "TIMESTAMPTZ" | "DATETIME", [] | [0..=9]) => {
                let _ =
                    ["WITH TIME ZONE", "WITH LOCAL TIME ZONE", "WITHOUT TIME ZONE"].iter().any(|zone| self.take(zone));
                ColumnType::Timestamp { digits: sizes.first().map_or(6, |digits| *digits as u8) }
            }
            _ => return Err(unknown),
        })
    }

    fn watermark(&mut self) -> Result<(String, Millis)> {
        let column = self.name()?;
        self.require("AS")?;
        let mut expr = self.parser.parse_expr().sql()?;
        while let Expr::Nested(inner) = expr {
            expr = *inner;
        }
        let is_column =
            |expr: &Expr| matches!(expr, Expr::Identifier(name) if fold_case(&name.value) == fold_case(&column));
        let delay = match &expr {
            Expr::BinaryOp { left, op: BinaryOperator::Minus, right } if is_column(left) => {
                Some(interval::to_millis(right)?)
            }
            plain => is_column(plain).then_some(0),
        };
        match delay.filter(|delay| *delay >= 0) {
            Some(delay) => Ok((column, delay)),
            None => Err(Error::invalid(format!("`{}` cannot be a watermark", excerpt(&expr.to_string())))
                .with_help(format!("write WATERMARK FOR {column} AS {column} - INTERVAL '30' SECOND"))),
        }
    }
}
