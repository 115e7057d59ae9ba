//! Parses CREATE SINK and CREATE SECRET.

use std::collections::BTreeMap;

use datafusion::sql::sqlparser::tokenizer::Token;
use logmill_connectors::Setting;
use logmill_types::units::excerpt;
use logmill_types::{Error, Result};

use super::{Statement, Words};

pub(crate) struct CreateSink {
    pub name: String,
    pub if_not_exists: bool,
    pub or_replace: bool,
    pub table: String,
    pub options: BTreeMap<String, Setting>,
}

/// The error that replaces any syntax error in a statement about a secret, since that could quote the secret.
pub(super) fn secret_usage() -> Error {
    Error::invalid("syntax error in a statement about a secret")
        .with_help("write CREATE [OR REPLACE] SECRET name AS 'value', or DROP SECRET name")
}

impl Words<'_> {
    pub(super) fn secret(&mut self, replaces: bool) -> Result<Statement> {
        let (if_not_exists, name) = (self.take("IF NOT EXISTS"), self.name()?);
        self.require("AS")?;
        Ok(Statement::CreateSecret { name, value: self.quoted_text("its value")?, if_not_exists, replaces })
    }

    pub(super) fn sink(&mut self, or_replace: bool) -> Result<CreateSink> {
        let (if_not_exists, name) = (self.if_not_exists(or_replace)?, self.name()?);
        self.require("FROM")?;
        let (table, mut options) = (self.name()?, BTreeMap::new());
        self.require("WITH")?;
        self.list(|words| {
            let option = words.option_text("the name of an option")?.to_ascii_lowercase();
            words.require_token(&Token::Eq)?;
            let value = match words.take("SECRET") {
                true => Setting::Secret(words.name()?),
                false => Setting::Text(words.option_text("a value")?),
            };
            let twice = |_| Err(Error::invalid(format!("option `{}` is given twice", excerpt(&option))));
            options.insert(option.clone(), value).map_or(Ok(()), twice)
        })?;
        Ok(CreateSink { name, if_not_exists, or_replace, table, options })
    }
}
