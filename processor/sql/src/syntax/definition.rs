//! Takes the stored text of a view, a job or a sink apart, so that it can be compared, renamed and shown.

use std::ops::Range;

use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::keywords::{ALL_KEYWORDS, RESERVED_FOR_COLUMN_ALIAS, RESERVED_FOR_TABLE_ALIAS};
use datafusion::sql::sqlparser::tokenizer::{Location, Span, Token};
use logmill_types::{Result, statements};

use super::{KINDS, Kind, Options, Words, tokens};

#[derive(Clone)]
pub(crate) struct Definition {
    pub kind: Kind,
    pub name: String,
    /// The names that a plain view gives its columns.
    pub columns: Vec<String>,
    /// The options before AS, without `rebuild`, which says how to replace a definition and is no part of it.
    pub options: Options,
    /// The rest of the statement, as it was written.
    pub body: String,
}

/// Writes a name so that the parser reads it back unchanged, in quotes only if it needs them.
pub(crate) fn quote_name(name: &str) -> String {
    let is_word = name.starts_with(|it: char| it.is_ascii_alphabetic() || it == '_')
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    let is_reserved = ALL_KEYWORDS.contains(&&*name.to_ascii_uppercase())
        && matches!(Token::make_keyword(name), Token::Word(word)
            if RESERVED_FOR_TABLE_ALIAS.iter().chain(RESERVED_FOR_COLUMN_ALIAS).any(|it| *it == word.keyword));
    let is_ours = ["if", "primary", "watermark", "constraint", "public"].iter().any(|it| it.eq_ignore_ascii_case(name));
    if is_word && !is_reserved && !is_ours { name.to_owned() } else { format!("\"{}\"", name.replace('"', "\"\"")) }
}

pub(crate) fn quote_text(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

fn offset_of(text: &str, Location { line, column }: Location) -> usize {
    let line_start: usize = text.split_inclusive('\n').take(line.saturating_sub(1) as usize).map(str::len).sum();
    line_start + text[line_start..].chars().take(column.saturating_sub(1) as usize).map(char::len_utf8).sum::<usize>()
}

pub(crate) fn range_of(text: &str, span: Span) -> Range<usize> {
    offset_of(text, span.start)..offset_of(text, span.end)
}

/// Returns the tokens in a form that ignores spacing, comments and the case of keywords.
fn normalized(text: &str) -> Option<Vec<String>> {
    let spelling = |token: Token| match token {
        Token::Word(word) if word.keyword != Keyword::NoKeyword => word.value.to_ascii_uppercase(),
        other => format!("{other:?}"),
    };
    Some(tokens::tokenize(text).ok()?.into_iter().map(|it| spelling(it.token)).collect())
}

impl Definition {
    pub fn parse(source: &str) -> Result<Self> {
        let text = statements::split(source).first().map_or(source, |statement| statement.text);
        let mut words = Words::of(text)?;
        words.require("CREATE")?;
        words.take("OR REPLACE");
        let kind = words.kind().ok_or_else(|| words.expected(KINDS))?;
        words.take("IF NOT EXISTS");
        let (name, columns, mut options) = (words.name()?, words.column_names()?, words.options()?);
        options.set("rebuild", "");
        let body = text[offset_of(text, words.parser.peek_token().span.start)..].to_owned();
        Ok(Self { kind, name, columns, options, body })
    }

    pub fn statement(&self, replaces: bool) -> String {
        let columns: Vec<_> = self.columns.iter().map(|name| quote_name(name)).collect();
        let columns = if columns.is_empty() { String::new() } else { format!(" ({})", columns.join(", ")) };
        let options = if self.options.is_empty() { String::new() } else { format!(" WITH {}", self.options) };
        let verb = if replaces { "CREATE OR REPLACE" } else { "CREATE" };
        format!("{verb} {} {}{columns}{options} {}", self.kind.phrase(), quote_name(&self.name), self.body)
    }

    /// Whether both differ at most in their names, their spacing, their comments and the case of their keywords.
    pub fn is_same(&self, other: &Self) -> bool {
        let form = |it: &Self| (it.kind, it.columns.clone(), it.options.sorted(), normalized(&it.body));
        form(self) == form(other)
    }
}
