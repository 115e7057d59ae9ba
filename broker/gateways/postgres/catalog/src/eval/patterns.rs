//! LIKE patterns and regular expressions.

use std::collections::HashMap;

use logmill_types::Result;
use regex_automata::meta::Regex;
use regex_automata::util::syntax;

use crate::error::{bad_value, too_large, unsupported};
use crate::limits::Budget;
use crate::plan::PatternSyntax;

const MAX_PATTERN_BYTES: usize = 10_000;
const MAX_COMPILED_BYTES: usize = 1 << 20;
const STEPS_TO_COMPILE: usize = 10_000;

/// The patterns that a query has compiled.
#[derive(Default)]
pub struct Patterns(HashMap<(PatternSyntax, String), Regex>);

impl Patterns {
    pub fn matches(&mut self, text: &str, pattern: &str, syntax: PatternSyntax, budget: &mut Budget) -> Result<bool> {
        let key = (syntax, pattern.to_owned());
        if !self.0.contains_key(&key) {
            let regex = compile(pattern, syntax)?;
            budget.work(STEPS_TO_COMPILE + regex.memory_usage())?;
            // A search also keeps scratch space, which grows with the pattern.
            budget.allocate(4 * regex.memory_usage())?;
            self.0.insert(key.clone(), regex);
        }
        let regex = &self.0[&key];
        // At worst, a search visits each state of the pattern for each byte.
        budget.work((1 + text.len()).saturating_mul(1 + regex.memory_usage() / 1024))?;
        Ok(regex.is_match(text))
    }
}

fn compile(pattern: &str, syntax: PatternSyntax) -> Result<Regex> {
    if pattern.len() > MAX_PATTERN_BYTES {
        return Err(too_large(format_args!("has a pattern of more than {MAX_PATTERN_BYTES} bytes")));
    }
    let (expression, ignores_case) = match syntax {
        PatternSyntax::Like { ignores_case, escape } => (like_to_regex(pattern, escape)?, ignores_case),
        PatternSyntax::Regex { ignores_case } => (checked_regex(pattern)?, ignores_case),
    };
    Regex::builder()
        .configure(Regex::config().nfa_size_limit(Some(MAX_COMPILED_BYTES)).hybrid(false).onepass(false).dfa(false))
        .syntax(syntax::Config::new().case_insensitive(ignores_case).dot_matches_new_line(true))
        .build(&expression)
        .map_err(|_| bad_value(format_args!("the pattern \"{pattern}\" is invalid, too large or not supported")))
}

/// Refuses the escapes that mean one thing to PostgreSQL and another to the library.
fn checked_regex(pattern: &str) -> Result<String> {
    let mut chars = pattern.chars();
    while let Some(character) = chars.next() {
        if character == '\\'
            && let Some(escaped @ ('b' | 'B' | '<' | '>')) = chars.next()
        {
            return Err(unsupported(format_args!("\\{escaped} in a regular expression")));
        }
    }
    Ok(pattern.to_owned())
}

fn like_to_regex(pattern: &str, escape: Option<char>) -> Result<String> {
    let literal = |character: char| format!("\\x{{{:x}}}", u32::from(character));
    let (mut expression, mut chars) = (String::from("^"), pattern.chars());
    while let Some(character) = chars.next() {
        expression += &match character {
            _ if Some(character) == escape => {
                literal(chars.next().ok_or_else(|| bad_value("a LIKE pattern cannot end with its escape character"))?)
            }
            '%' => ".*".to_owned(),
            '_' => ".".to_owned(),
            _ => literal(character),
        };
    }
    Ok(expression + "$")
}
