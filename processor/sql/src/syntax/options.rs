//! Parses and validates `WITH (name = value, …)`.

use datafusion::sql::sqlparser::tokenizer::Token;
use logmill_types::units::excerpt;
use logmill_types::{Error, Result};

use super::{Words, quote_name, quote_text};
use crate::error::did_you_mean;

#[derive(Clone, Default)]
pub(crate) struct Options(Vec<(String, String)>);

impl FromIterator<(String, String)> for Options {
    fn from_iter<T: IntoIterator<Item = (String, String)>>(options: T) -> Self {
        Self(options.into_iter().collect())
    }
}

impl std::fmt::Display for Options {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let is_number = |value: &str| value.parse::<u64>().is_ok_and(|number| number.to_string() == value);
        let value = |value: &str| if is_number(value) { value.to_owned() } else { quote_text(value) };
        let name = |name: &str| if name.contains('.') { quote_name(name) } else { name.to_owned() };
        let all: Vec<_> = self.iter().map(|(option, text)| format!("{} = {}", name(option), value(text))).collect();
        write!(f, "({})", all.join(", "))
    }
}

impl Options {
    pub fn iter(&self) -> impl Iterator<Item = &(String, String)> {
        self.0.iter()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn sorted(&self) -> std::collections::BTreeMap<String, String> {
        self.iter().cloned().collect()
    }

    pub fn without(&self, is_left_out: impl Fn(&str) -> bool) -> Self {
        self.iter().filter(|(name, _)| !is_left_out(name)).cloned().collect()
    }

    /// Sets an option, or removes it if `value` is empty.
    pub fn set(&mut self, name: &str, value: &str) {
        self.0.retain(|(given, _)| given != name);
        self.0.extend((!value.is_empty()).then(|| (name.to_owned(), value.to_owned())));
    }

    /// Fails if any option is not among the `known`.
    pub fn allow_only(&self, known: &[&str]) -> Result<()> {
        let Some((unknown, _)) = self.0.iter().find(|(name, _)| !known.contains(&name.as_str())) else { return Ok(()) };
        let all = || {
            if known.is_empty() {
                "leave WITH out".to_owned()
            } else {
                format!("the options here are: {}", known.join(", "))
            }
        };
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
            let name = words.option_name()?;
            words.require_token(&Token::Eq)?;
            if options.text(&name).is_some() {
                return Err(Error::invalid(format!("option `{}` is given twice", excerpt(&name))));
            }
            options.0.push((name, words.option_text("a value")?));
            Ok(())
        })?;
        Ok(options)
    }

    /// Parses a name such as `grace`, or `retention.ms` with or without quotes.
    pub(super) fn option_name(&mut self) -> Result<String> {
        let mut name = self.option_text("the name of an option")?;
        while self.parser.consume_token(&Token::Period) {
            name = format!("{name}.{}", self.word()?);
        }
        Ok(name.to_ascii_lowercase())
    }

    pub(super) fn option_text(&mut self, what: &str) -> Result<String> {
        if matches!(self.parser.peek_nth_token(1).token, Token::Number(..)) && self.parser.consume_token(&Token::Minus)
        {
            return Ok(format!("-{}", self.option_text(what)?));
        }
        let text = match self.parser.peek_token().token {
            Token::Word(word) => word.value,
            Token::SingleQuotedString(text) | Token::Number(text, _) => text,
            _ => return Err(self.expected(what)),
        };
        self.parser.advance_token();
        Ok(text)
    }
}
