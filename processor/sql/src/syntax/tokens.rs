//! Tokenizes a statement, checks it against the limits, and rewrites Flink's clauses into a form that sqlparser reads.

use datafusion::sql::sqlparser::parser::ParserError;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer, Whitespace};
use logmill_types::limits::MAX_STATEMENT_BYTES;
use logmill_types::units::format_size;
use logmill_types::{Error, ErrorKind, Result};

use super::dialect::LogmillDialect;
use super::keywords::is_word;
use super::windows::{self, PARTITION_BY};
use crate::error::SqlResult;

/// The depth limit. A chain such as `a + b + c …` makes a tree as deep as it is long, and trees are walked recursively.
const MAX_DEPTH: usize = 400;

const CHAINING_WORDS: [&str; 17] = [
    "AND", "OR", "XOR", "NOT", "IS", "IN", "LIKE", "ILIKE", "RLIKE", "REGEXP", "SIMILAR", "BETWEEN", "AT", "DIV",
    "COLLATE", "OVERLAPS", "NOTNULL",
];

/// The keywords that deepen the plan wherever they appear, even if commas separate them.
const PLAN_WORDS: [&str; 6] = ["SELECT", "VALUES", "UNION", "INTERSECT", "EXCEPT", "JOIN"];

/// The names that `respell` uses when it rewrites Flink's clauses.
pub(crate) const AS_OF: &str = "as of";
pub(crate) const SUBQUERY: &str = "in brackets";
pub(crate) const WITHIN: &str = "within the time";

fn is_any(token: &Token, words: &[&str]) -> bool {
    words.iter().any(|word| is_word(token, word))
}

fn is_window(token: &Token) -> bool {
    windows::FUNCTIONS.iter().any(|(name, ..)| is_word(token, name))
}

/// Whether `tokens` begin with `word`, and go on with a kind of join.
fn is_before_join(tokens: &[TokenWithSpan], word: &str) -> bool {
    let kinds = ["JOIN", "INNER", "LEFT", "RIGHT", "FULL", "CROSS", "SEMI", "ANTI", "NATURAL"];
    matches!(tokens, [first, next, ..] if is_word(&first.token, word) && is_any(&next.token, &kinds))
}

pub(super) fn tokenize(text: &str) -> Result<Vec<TokenWithSpan>> {
    if text.len() > MAX_STATEMENT_BYTES {
        let limit = format_size(MAX_STATEMENT_BYTES as u64);
        return Err(Error::new(ErrorKind::TooLarge, format!("the statement is longer than {limit}"))
            .with_help("load data with `logmill produce`"));
    }
    let mut tokens = Tokenizer::new(&LogmillDialect, text).tokenize_with_location().map_err(ParserError::from).sql()?;
    let mut after_select = false;
    tokens.retain(|TokenWithSpan { token, .. }| match token {
        Token::Whitespace(Whitespace::MultiLineComment(hint)) => after_select && hint.starts_with('+'),
        Token::Whitespace(_) => false,
        other => {
            after_select = is_word(other, "SELECT");
            true
        }
    });
    check_depth(&tokens)?;
    if (0..tokens.len()).any(|at| is_before_join(&tokens[at..], "GLOBAL")) {
        return Err(Error::invalid("GLOBAL JOIN is not supported").with_code(logmill_types::ErrorCode::Unsupported));
    }
    Ok(respell(&tokens))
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

/// Whether `tokens` begin with a subquery in brackets that MATCH_RECOGNIZE follows, after any alias.
fn is_searched(tokens: &[TokenWithSpan]) -> bool {
    let mut depth = 0;
    let is_closed = |token: &TokenWithSpan| {
        depth += i32::from(token.token == Token::LParen) - i32::from(token.token == Token::RParen);
        depth == 0
    };
    let is_query = tokens.get(1).is_some_and(|first| is_any(&first.token, &["SELECT", "WITH"]));
    let Some(end) = is_query.then(|| tokens.iter().position(is_closed)).flatten() else { return false };
    let after = tokens[end + 1..].iter().map(|token| &token.token).filter(|token| !is_word(token, "AS"));
    after
        .take(2)
        .take_while(|token| matches!(token, Token::Word(_)) && !is_word(token, "JOIN"))
        .any(|token| is_word(token, "MATCH_RECOGNIZE"))
}

/// What an open bracket belongs to.
#[derive(Clone, Copy, PartialEq)]
enum Bracket {
    /// `TABLE(` around a window.
    Wrapper,
    Window,
    Pattern,
    /// A subquery that a pattern reads.
    Searched,
    Other,
}

/// | Flink's | becomes |
/// | --- | --- |
/// | `TABLE(SESSION(TABLE t PARTITION BY k, …))` | `SESSION(t, "partition by" => k, …)` |
/// | `t FOR SYSTEM_TIME AS OF x.at` | `t("as of" => x.at)` |
/// | `(SELECT …) MATCH_RECOGNIZE` | `"in brackets"((SELECT …)) MATCH_RECOGNIZE` |
/// | `WITHIN INTERVAL '1' HOUR DEFINE` | `DEFINE "within the time" AS INTERVAL '1' HOUR,` |
/// | `ASOF LEFT JOIN`, which is DuckDB's | `GLOBAL LEFT JOIN` |
fn respell(tokens: &[TokenWithSpan]) -> Vec<TokenWithSpan> {
    let at = |at: usize| tokens.get(at).map_or(&Token::EOF, |token| &token.token);
    let sees =
        |from: usize, phrase: &str| phrase.split(' ').zip(from..).all(|(word, position)| is_word(at(position), word));
    let quoted = |name| Token::make_word(name, Some('"'));
    let is_query = tokens.iter().any(|token| is_word(&token.token, "SELECT"));
    let (mut out, mut brackets, mut position) = (Vec::new(), Vec::new(), 0);
    while let Some(TokenWithSpan { token, span }) = tokens.get(position) {
        let (before, inside) = (at(position.wrapping_sub(1)), brackets.last().copied());
        let copied = |range: std::ops::Range<usize>| range.map(|position| at(position).clone());
        let (new, taken): (Vec<Token>, usize) = match token {
            _ if sees(position, "TABLE")
                && *at(position + 1) == Token::LParen
                && is_window(at(position + 2))
                && *at(position + 3) == Token::LParen =>
            {
                brackets.push(Bracket::Wrapper);
                (Vec::new(), 2)
            }
            Token::LParen if is_searched(&tokens[position..]) => {
                brackets.push(Bracket::Searched);
                (vec![quoted(SUBQUERY), Token::LParen, Token::LParen], 1)
            }
            Token::LParen => {
                let kind = if is_window(before) { Bracket::Window } else { Bracket::Other };
                brackets.push(if is_word(before, "MATCH_RECOGNIZE") { Bracket::Pattern } else { kind });
                (vec![Token::LParen], 1)
            }
            Token::RParen => match brackets.pop() {
                Some(Bracket::Wrapper) => (Vec::new(), 1),
                Some(Bracket::Searched) => (vec![Token::RParen; 2], 1),
                _ => (vec![Token::RParen], 1),
            },
            _ if inside == Some(Bracket::Window)
                && sees(position, "TABLE")
                && matches!(at(position + 1), Token::Word(_) | Token::LParen) =>
            {
                (Vec::new(), 1)
            }
            _ if inside == Some(Bracket::Window) && sees(position, "PARTITION BY") => {
                (vec![Token::Comma, quoted(PARTITION_BY), Token::RArrow], 2)
            }
            _ if sees(position, "FOR SYSTEM_TIME AS OF") => {
                let time = position + 4;
                let end = time + if matches!(at(time + 1), Token::Period | Token::LParen) { 3 } else { 1 };
                let head = [Token::LParen, quoted(AS_OF), Token::RArrow];
                (head.into_iter().chain(copied(time..end)).chain([Token::RParen]).collect(), end - position)
            }
            _ if inside == Some(Bracket::Pattern)
                && *before == Token::RParen
                && sees(position, "WITHIN INTERVAL")
                && let Some(define) = (position + 3..position + 6).find(|define| sees(*define, "DEFINE")) =>
            {
                let head = [at(define).clone(), quoted(WITHIN), Token::make_keyword("AS")];
                let clause = head.into_iter().chain(copied(position + 1..define)).chain([Token::Comma]);
                (clause.collect(), define + 1 - position)
            }
            _ if is_before_join(&tokens[position..], "ASOF") => (vec![Token::make_keyword("GLOBAL")], 1),
            // In a column or function definition, `>>` closes two nested types.
            Token::ShiftRight
                if ["CREATE TABLE", "ALTER TABLE", "CREATE FUNCTION"].iter().any(|it| sees(0, it)) && !is_query =>
            {
                (vec![Token::Gt, Token::Gt], 1)
            }
            other => (vec![other.clone()], 1),
        };
        out.extend(new.into_iter().map(|token| TokenWithSpan { token, span: *span }));
        position += taken;
    }
    out
}
