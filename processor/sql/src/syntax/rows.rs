//! Parses the statements that change or follow rows: UPDATE, DELETE, TRUNCATE and SUBSCRIBE. And CREATE INDEX.

use datafusion::sql::sqlparser::ast::Expr;
use datafusion::sql::sqlparser::tokenizer::Token;
use logmill_types::{Error, ErrorCode, Result};

use super::{Statement, Words};
use crate::error::SqlResult;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Verb {
    Update,
    Delete,
    Truncate,
}

#[derive(Clone)]
pub(crate) struct Modify {
    pub verb: Verb,
    pub table: String,
    pub alias: Option<String>,
    pub assignments: Vec<(String, Expr)>,
    pub condition: Option<Box<Expr>>,
}

#[derive(Clone)]
pub(crate) struct CreateIndex {
    pub name: Option<String>,
    pub if_not_exists: bool,
    pub table: String,
    pub columns: Vec<String>,
}

impl Words<'_> {
    /// Parses a statement that changes rows, if one comes next.
    pub(super) fn modify(&mut self) -> Result<Option<Modify>> {
        let verbs = [("UPDATE", Verb::Update), ("DELETE FROM", Verb::Delete), ("TRUNCATE", Verb::Truncate)];
        let Some((_, verb)) = verbs.into_iter().find(|(words, _)| self.take(words)) else { return Ok(None) };
        let _ = verb == Verb::Truncate && self.take("TABLE");
        let mut modify = Modify { verb, table: self.name()?, alias: None, assignments: Vec::new(), condition: None };
        if verb == Verb::Truncate {
            return Ok(Some(modify));
        }
        let is_keyword = ["SET", "WHERE", "USING", "RETURNING"].iter().any(|word| self.sees(word));
        if self.take("AS") || !is_keyword && matches!(self.parser.peek_token().token, Token::Word(_)) {
            modify.alias = Some(self.name()?);
        }
        if verb == Verb::Update {
            self.require("SET")?;
            while modify.assignments.is_empty() || self.parser.consume_token(&Token::Comma) {
                let column = self.name()?;
                self.require_token(&Token::Eq)?;
                modify.assignments.push((column, self.parser.parse_expr().sql()?));
            }
        }
        if self.sees("FROM") || self.sees("USING") {
            return Err(Error::invalid("UPDATE and DELETE cannot join another table")
                .with_code(ErrorCode::Unsupported)
                .with_help("write a subquery in WHERE or in SET"));
        }
        modify.condition = self.take("WHERE").then(|| self.parser.parse_expr().sql().map(Box::new)).transpose()?;
        Ok(Some(modify))
    }

    pub(super) fn subscribe(&mut self) -> Result<Statement> {
        self.take("TO");
        let table = self.name()?;
        let after = self.take("AFTER").then(|| self.quoted_text("a position in quotes")).transpose()?;
        Ok(Statement::Subscribe { table, after })
    }

    pub(super) fn create_index(&mut self) -> Result<CreateIndex> {
        let if_not_exists = self.take("IF NOT EXISTS");
        let name = (!self.sees("ON")).then(|| self.name()).transpose()?;
        self.require("ON")?;
        let table = self.name()?;
        self.take("USING BTREE");
        Ok(CreateIndex { name, if_not_exists, table, columns: self.list(Self::name)? })
    }
}
