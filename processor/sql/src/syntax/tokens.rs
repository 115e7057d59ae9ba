//! A statement's tokens: checked against the limits, and with Flink's spelling of windows made into the short one.

use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::parser::ParserError;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer};
use logmill_proto::limits::MAX_STATEMENT_BYTES;
use logmill_proto::units::format_size;
use logmill_proto::{Error, ErrorKind, Result};

use crate::error::SqlResult;

/// A chain such as `a + b + c …` makes a tree as deep as it is long, and trees are walked by recursion.
const MAX_DEPTH: usize = 400;

const CHAINING_WORDS: [&str; 17] = [
    "AND", "OR", "XOR", "NOT", "IS", "IN", "LIKE", "ILIKE", "RLIKE", "REGEXP", "SIMILAR", "BETWEEN", "AT", "DIV",
    "COLLATE", "OVERLAPS", "NOTNULL",
];

/// These deepen the plan wherever they stand, whatever commas come between.
const PLAN_WORDS: [&str; 6] = ["SELECT", "VALUES", "UNION", "INTERSECT", "EXCEPT", "JOIN"];

const WINDOW_FUNCTIONS: [&str; 2] = ["TUMBLE", "HOP"];

pub(super) fn is_word(token: &Token, text: &str) -> bool {
    matches!(token, Token::Word(word) if word.quote_style.is_none() && word.value.eq_ignore_ascii_case(text))
}

fn is_any(token: &Token, words: &[&str]) -> bool {
    words.iter().any(|word| is_word(token, word))
}

/// Says so before the parser does, which would only point at a word.
fn refuse_unbuilt_syntax(tokens: &[TokenWithSpan]) -> Result<()> {
    for three in tokens.windows(3) {
        let (before, first, second) = (&three[0].token, &three[1].token, &three[2].token);
        let is_call = *second == Token::LParen && !is_any(before, &["TABLE", "INTO", "EXISTS"]);
        if is_call && is_any(first, &["SESSION", "CUMULATE", "MATCH_RECOGNIZE"]) {
            return Err(Error::invalid(format!("{first} is not supported")).with_help("the windows are TUMBLE and HOP"));
        }
        if is_word(first, "FOR") && is_word(second, "SYSTEM_TIME") {
            return Err(Error::invalid("temporal joins (FOR SYSTEM_TIME AS OF) are not supported"));
        }
    }
    Ok(())
}

pub(super) fn tokenize(text: &str) -> Result<Vec<TokenWithSpan>> {
    if text.len() > MAX_STATEMENT_BYTES {
        let limit = format_size(MAX_STATEMENT_BYTES as u64);
        return Err(Error::new(ErrorKind::TooLarge, format!("the statement is longer than {limit}"))
            .with_help("load data with `logmill produce`"));
    }
    let mut tokens = Tokenizer::new(&GenericDialect, text).tokenize_with_location().map_err(ParserError::from).sql()?;
    tokens.retain(|token| !matches!(token.token, Token::Whitespace(_)));
    check_depth(&tokens)?;
    refuse_unbuilt_syntax(&tokens)?;
    Ok(shorten_windows(tokens))
}

/// Bounds the depth of the tree before it is built, by counting the operators of each list item, brackets included.
fn check_depth(tokens: &[TokenWithSpan]) -> Result<()> {
    #[derive(Clone, Copy, Default)]
    struct Level {
        operators: usize,
        deepest_inside: usize,
        deepest_item: usize,
    }
    let (mut outer, mut level, mut plan_depth) = (Vec::new(), Level::default(), 0);
    for TokenWithSpan { token, .. } in tokens {
        if matches!(token, Token::LParen | Token::LBracket) || is_word(token, "CASE") {
            level.operators += usize::from(*token == Token::LBracket);
            outer.push(std::mem::take(&mut level));
        } else if matches!(token, Token::RParen | Token::RBracket) || is_word(token, "END") {
            let inside = level.deepest_item + 1;
            level = outer.pop().unwrap_or(level);
            level.deepest_inside = level.deepest_inside.max(inside);
        } else if *token == Token::Comma || is_any(token, &["WHEN", "THEN", "ELSE"]) {
            level = Level { deepest_item: level.deepest_item, ..Level::default() };
        } else if is_any(token, &PLAN_WORDS) {
            plan_depth += 2;
        } else if is_any(token, &CHAINING_WORDS)
            || !matches!(token, Token::Word(_) | Token::Number(..) | Token::SingleQuotedString(_))
        {
            level.operators += 1;
        }
        level.deepest_item = level.deepest_item.max(level.operators + level.deepest_inside);
        if level.deepest_item + outer.len() + plan_depth > MAX_DEPTH {
            return Err(Error::new(
                ErrorKind::TooLarge,
                format!("the statement is nested too deeply: it has more than {MAX_DEPTH} operators and levels in one expression"),
            )
            .with_help("use IN (…) for a list of values, or split the query into views"));
        }
    }
    Ok(())
}

/// `TABLE(TUMBLE(TABLE t, …))` becomes `TUMBLE(t, …)`, which the parser can read.
fn shorten_windows(tokens: Vec<TokenWithSpan>) -> Vec<TokenWithSpan> {
    let at = |at: usize| tokens.get(at).map_or(&Token::EOF, |token| &token.token);
    let mut keep = vec![true; tokens.len()];
    // For each open bracket: whether it is the wrapper's, and whether it is a window function's.
    let mut brackets: Vec<(bool, bool)> = Vec::new();
    for position in 0..tokens.len() {
        let before = at(position.wrapping_sub(1));
        match at(position) {
            Token::LParen => {
                let wraps = is_word(before, "TABLE")
                    && is_any(at(position + 1), &WINDOW_FUNCTIONS)
                    && *at(position + 2) == Token::LParen;
                if wraps {
                    keep[position - 1..=position].fill(false);
                }
                brackets.push((wraps, is_any(before, &WINDOW_FUNCTIONS)));
            }
            Token::RParen => keep[position] = !brackets.pop().is_some_and(|(wraps, _)| wraps),
            token if is_word(token, "TABLE") && matches!(at(position + 1), Token::Word(_)) => {
                keep[position] = !brackets.last().is_some_and(|(_, is_window)| *is_window);
            }
            _ => {}
        }
    }
    tokens.into_iter().zip(keep).filter_map(|(token, keep)| keep.then_some(token)).collect()
}
