//! Parses ALTER and COMMENT ON.

use datafusion::sql::sqlparser::tokenizer::Token;
use logmill_types::Result;

use super::{Kind, Options, Statement, TableBody, Words};

/// `ALTER … SET`, `ALTER … RESET`, `ALTER … OWNER TO` or `COMMENT ON`. The last two set the options of those names.
#[derive(Clone)]
pub(crate) struct SetOptions {
    pub table: String,
    pub column: Option<String>,
    /// An option that is reset has an empty value.
    pub options: Options,
    pub is_comment: bool,
}

impl Words<'_> {
    pub(super) fn alter(&mut self) -> Result<Statement> {
        let Some(kind @ (Kind::Table | Kind::MaterializedView | Kind::View)) = self.kind() else {
            return Err(self.expected("TABLE, VIEW or MATERIALIZED VIEW"));
        };
        let table = self.name()?;
        if self.take("RENAME TO") {
            return Ok(Statement::Rename { kind, from: table, to: self.name()? });
        } else if kind != Kind::Table && self.take("SWAP WITH") {
            return Ok(Statement::Swap { view: table, with: self.name()?, is_forced: self.take("FORCE") });
        } else if kind == Kind::Table && self.take("ADD") {
            return self.add_columns(table);
        }
        let column = (self.take("ALTER COLUMN") || self.take("ALTER")).then(|| self.name()).transpose()?;
        let options = if self.take("SET") {
            self.option_list()?
        } else if self.take("RESET") {
            self.list(Self::option_name)?.into_iter().map(|name| (name, String::new())).collect()
        } else if self.take("OWNER TO") {
            Options::from_iter([("owner".to_owned(), self.option_text("the owner")?)])
        } else if kind == Kind::Table {
            let help = "for any other change, create another table over its topic";
            return Err(self.expected("ADD, SET, RESET, ALTER COLUMN, OWNER TO or RENAME TO").with_help(help));
        } else {
            let help = "CREATE OR REPLACE changes a view's query";
            return Err(self.expected("SET, RESET, ALTER COLUMN, OWNER TO, RENAME TO or SWAP WITH").with_help(help));
        };
        Ok(Statement::SetOptions(SetOptions { table, column, options, is_comment: false }))
    }

    fn add_columns(&mut self, table: String) -> Result<Statement> {
        self.take("COLUMN");
        let (if_not_exists, mut body) = (self.take("IF NOT EXISTS"), TableBody::default());
        if self.parser.peek_token().token == Token::LParen {
            body = self.table_body()?;
        } else {
            self.column(&mut body)?;
        }
        Ok(Statement::AddColumns { table, if_not_exists, body })
    }

    pub(super) fn comment(&mut self) -> Result<Statement> {
        let is_column = self.take("COLUMN");
        if !is_column && !matches!(self.kind(), Some(Kind::Table | Kind::MaterializedView | Kind::View)) {
            return Err(self.expected("TABLE, VIEW, MATERIALIZED VIEW or COLUMN"));
        }
        let (table, column) = self.table_and_column()?;
        if is_column != column.is_some() {
            return Err(self.expected(if is_column { "a name such as table.column" } else { "a name without `.`" }));
        }
        self.require("IS")?;
        let comment = if self.take("NULL") { String::new() } else { self.quoted_text("a comment in quotes, or NULL")? };
        let options = Options::from_iter([("comment".to_owned(), comment)]);
        Ok(Statement::SetOptions(SetOptions { table, column, options, is_comment: true }))
    }

    /// Parses `table` or `table.column`.
    pub(super) fn table_and_column(&mut self) -> Result<(String, Option<String>)> {
        self.skip_schema();
        let table = self.word()?;
        Ok((table, self.parser.consume_token(&Token::Period).then(|| self.name()).transpose()?))
    }
}
