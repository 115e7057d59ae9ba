//! Parses and validates `WITH (name = value, …)`.

use datafusion::sql::sqlparser::tokenizer::Token;
use logmill_types::units::excerpt;
use logmill_types::{Error, Result};

use super::Words;
use crate::error::did_you_mean;

#[derive(Clone, Default)]
pub(crate) struct Options(Vec<(String, String)>);

impl Options {
    /// Fails if any option is not among the `known`.
    pub fn allow_only(&self, known: &[&str]) -> Result<()> {
        let Some((unknown, _)) = self.0.iter().find(|(name, _)| !known.contains(&name.as_str())) else { return Ok(()) };
        let all = || format!("the options here are: {}", known.join(", "));
        Err(Error::invalid(format!("`{}` is not an option", excerpt(unknown)))
            .with_help(did_you_mean(unknown, known.iter().copied()).unwrap_or_else(all)))
    }

    pub fn text(&self, name: &str) -> Option<&str> {
        self.0.iter().find(|(given, _)| given == name).map(|(_, value)| value.as_str())
    }

    pub fn parsed<T>(&self, name: &str, parse: impl FnOnce(&str) -> Result<T>) -> Result<Option<T>> {
        self.text(name).map(parse).transpose().map_err(|error| error.context(format!("option `{name}`")))
    }

    /// An option whose value is one of a few words, in any letter case.
    pub fn choice<T: Copy>(&self, name: &str, choices: &[(&str, T)]) -> Result<Option<T>> {
        self.parsed(name, |value| {
            if let Some((_, choice)) = choices.iter().find(|(word, _)| word.eq_ignore_ascii_case(value)) {
                return Ok(*choice);
            }
            let words: Vec<_> = choices.iter().map(|(word, _)| format!("'{word}'")).collect();
            Err(Error::invalid(format!("it cannot be '{}'", excerpt(value)))
                .with_help(format!("use {}", words.join(" or "))))
        })
    }
}

impl Words<'_> {
    pub(super) fn options(&mut self) -> Result<Options> {
        if self.take("WITH") { self.option_list() } else { Ok(Options::default()) }
    }

    pub(super) fn option_list(&mut self) -> Result<Options> {
        let mut options = Options::default();
        self.list(|words| {
            let name = words.option_text("the name of an option")?.to_ascii_lowercase();
            words.require_token(&Token::Eq)?;
            if options.text(&name).is_some() {
                return Err(Error::invalid(format!("option `{}` is given twice", excerpt(&name))));
            }
            options.0.push((name, words.option_text("a value")?));
            Ok(())
        })?;
        Ok(options)
    }

    pub(super) fn option_text(&mut self, what: &str) -> Result<String> {
        let text = match self.0.peek_token().token {
            Token::Word(word) => word.value,
            Token::SingleQuotedString(text) | Token::Number(text, _) => text,
            _ => return Err(self.expected(what)),
        };
        self.0.advance_token();
        Ok(text)
    }
}
