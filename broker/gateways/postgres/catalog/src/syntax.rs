//! Parses a query's tokens.

use std::thread;

use logmill_types::{Error, Result};
use sqlparser::ast::Query;
use sqlparser::dialect::PostgreSqlDialect;
use sqlparser::keywords::Keyword;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::{Token, TokenWithSpan};

use crate::catalog::COLLATIONS;
use crate::error::{syntax, too_large};
use crate::limits::{MAX_DEPTH, check_tokens};
use crate::names::fold;

/// The parser does not check its stack between nested joins, and without optimisation its frames are very large. So it
/// runs on a stack that holds any statement within the limits.
const PARSER_STACK_BYTES: usize = 32 << 20;

pub fn parse(tokens: &[TokenWithSpan]) -> Result<Box<Query>> {
    check_tokens(tokens)?;
    thread::scope(|scope| {
        let parser = thread::Builder::new().stack_size(PARSER_STACK_BYTES).spawn_scoped(scope, || parse_query(tokens));
        let parser =
            parser.map_err(|error| Error::unavailable("cannot start the parser's thread").with_cause(error))?;
        parser.join().map_err(|_| Error::internal("the parser failed"))?
    })
}

fn parse_query(tokens: &[TokenWithSpan]) -> Result<Box<Query>> {
    let mut parser = Parser::new(&PostgreSqlDialect {})
        .with_recursion_limit(MAX_DEPTH)
        .with_tokens_with_locations(without_collations(tokens));
    let parsed = parser.parse_query().and_then(|query| {
        while parser.consume_token(&Token::SemiColon) {}
        parser.expect_token(&Token::EOF).map(|_| query)
    });
    parsed.map_err(|error| match error {
        ParserError::RecursionLimitExceeded => too_large(format_args!("nests more than {MAX_DEPTH} levels deep")),
        ParserError::ParserError(message) | ParserError::TokenizerError(message) => syntax(message),
    })
}

/// Drops each COLLATE that names a known collation. They all compare alike, and the parser refuses one after a cast.
fn without_collations(mut tokens: &[TokenWithSpan]) -> Vec<TokenWithSpan> {
    let mut kept = Vec::new();
    while let [first, rest @ ..] = tokens {
        tokens = rest;
        if is_keyword(first, &[Keyword::COLLATE]) {
            let unqualified = match rest {
                [schema, period, name @ ..]
                    if name_in(schema).is_some_and(|name| name == "pg_catalog") && period.token == Token::Period =>
                {
                    name
                }
                name => name,
            };
            if let [name, after @ ..] = unqualified
                && let Some(name) = name_in(name)
                && COLLATIONS.iter().any(|(_, known)| *known == name)
            {
                tokens = after;
                continue;
            }
        }
        kept.push(first.clone());
    }
    kept
}

/// Returns the name that a token stands for, if it is a word.
pub fn name_in(token: &TokenWithSpan) -> Option<String> {
    if let Token::Word(word) = &token.token { Some(fold(&word.to_ident(token.span))) } else { None }
}

pub fn is_keyword(token: &TokenWithSpan, keywords: &[Keyword]) -> bool {
    matches!(&token.token, Token::Word(word) if keywords.contains(&word.keyword))
}
