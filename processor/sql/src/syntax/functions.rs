//! `CREATE FUNCTION name(parameter TYPE, …) RETURNS TYPE [VOLATILE] LANGUAGE WASM [AS export] USING FILE 'path'`.

use datafusion::sql::sqlparser::tokenizer::Token;
use logmill_formats::{Column, ColumnType};
use logmill_types::Result;

use super::Words;

pub(crate) struct CreateFunction {
    pub name: String,
    pub if_not_exists: bool,
    pub parameters: Vec<Column>,
    pub returns: ColumnType,
    pub is_volatile: bool,
    pub export: String,
    pub file: String,
}

impl Words<'_> {
    pub(super) fn function(&mut self) -> Result<CreateFunction> {
        let (if_not_exists, name) = (self.take("IF NOT EXISTS"), self.name()?);
        let parameters = match self.parser.consume_tokens(&[Token::LParen, Token::RParen]) {
            true => Vec::new(),
            false => self.list(|words| Ok(Column::new(words.name()?, words.column_type(0)?)))?,
        };
        self.require("RETURNS")?;
        let (returns, is_volatile) = (self.column_type(0)?, self.take("VOLATILE"));
        self.require("LANGUAGE WASM")?;
        let export = if self.take("AS") { self.name()? } else { name.clone() };
        self.require("USING FILE")?;
        let file = self.quoted_text("the path of a .wasm file, in single quotes")?;
        Ok(CreateFunction { name, if_not_exists, parameters, returns, is_volatile, export, file })
    }
}
