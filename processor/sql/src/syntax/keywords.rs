//! Matches keywords as plain words, so that ours need not be in sqlparser's list of keywords.

use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::Token;

pub(super) fn is_word(token: &Token, text: &str) -> bool {
    matches!(token, Token::Word(word) if word.quote_style.is_none() && word.value.eq_ignore_ascii_case(text))
}

/// Whether the space-separated `phrase` comes next.
pub(super) fn sees_words(parser: &Parser, phrase: &str) -> bool {
    phrase.split(' ').enumerate().all(|(at, word)| is_word(&parser.peek_nth_token_ref(at).token, word))
}

pub(super) fn take_words(parser: &mut Parser, phrase: &str) -> bool {
    let found = sees_words(parser, phrase);
    phrase.split(' ').filter(|_| found).for_each(|_| parser.advance_token());
    found
}
