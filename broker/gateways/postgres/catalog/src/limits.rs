//! The limits on a catalog query's size, work and memory.

use logmill_types::Result;
use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::{Token, TokenWithSpan};

use crate::error::too_large;

pub const MAX_TEXT_BYTES: usize = 1 << 20;
/// How deeply expressions and queries can nest. A chain of AND, OR or UNION counts as one level.
pub const MAX_DEPTH: usize = 100;
pub const MAX_JOINED_TABLES: usize = 64;
/// The most columns in one FROM clause or select list.
pub const MAX_COLUMNS: usize = 2_000;
/// The most columns in all of a query's FROM clauses and select lists together.
pub const MAX_TOTAL_COLUMNS: usize = 100_000;
/// The most bytes in a value that a function can make much larger than its arguments.
pub const MAX_VALUE_BYTES: usize = 16 << 20;

const MAX_TOKENS: usize = 100_000;
const MAX_NAME_BYTES: usize = 256;
const MAX_BRACKETS: usize = 32;
const MAX_TREE_HEIGHT: usize = 4_000;
const MAX_STEPS: usize = 50_000_000;
const MAX_BYTES: usize = 256 << 20;

/// What a running query has used. Memory is never given back, so the count is an upper bound.
#[derive(Default)]
pub struct Budget {
    steps: usize,
    bytes: usize,
}

impl Budget {
    /// Counts work. A step is about one operator on one row.
    pub fn work(&mut self, steps: usize) -> Result<()> {
        self.steps = self.steps.saturating_add(steps);
        if self.steps > MAX_STEPS {
            return Err(too_large(format_args!("takes more than {MAX_STEPS} steps")));
        }
        Ok(())
    }

    pub fn allocate(&mut self, bytes: usize) -> Result<()> {
        self.bytes = self.bytes.saturating_add(bytes);
        if self.bytes > MAX_BYTES {
            return Err(too_large(format_args!("needs more than {} MiB", MAX_BYTES >> 20)));
        }
        Ok(())
    }
}

pub fn check_value_size(bytes: usize) -> Result<()> {
    if bytes > MAX_VALUE_BYTES {
        return Err(too_large(format_args!("makes a value of more than {} MiB", MAX_VALUE_BYTES >> 20)));
    }
    Ok(())
}

/// An upper bound on the height of the syntax tree between a pair of brackets, or between CASE and END.
#[derive(Default)]
struct Height {
    is_case: bool,
    set_operations: usize,
    /// The joins in the present SELECT. The parser can nest each one in the one before.
    joins: usize,
    /// The tokens in the present item of a list.
    item: usize,
    tallest_item: usize,
    tallest_child: usize,
}

impl Height {
    fn total(&self) -> usize {
        self.set_operations + self.item.max(self.tallest_item) + self.tallest_child
    }
}

/// Refuses a statement whose syntax tree could be too large.
///
/// The parser limits its own recursion, but reads `1 + 1 + …` in a loop. Dropping that tree could overflow the stack.
pub fn check_tokens(tokens: &[TokenWithSpan]) -> Result<()> {
    if tokens.len() > MAX_TOKENS {
        return Err(too_large(format_args!("has more than {MAX_TOKENS} tokens")));
    }
    let mut outer: Vec<Height> = Vec::new();
    let mut height = Height::default();
    for TokenWithSpan { token, .. } in tokens {
        let keyword = match token {
            Token::Word(word) if word.value.len() > MAX_NAME_BYTES => {
                return Err(too_large(format_args!("has a name of more than {MAX_NAME_BYTES} bytes")));
            }
            Token::Word(word) => word.keyword,
            _ => Keyword::NoKeyword,
        };
        match (token, keyword) {
            (Token::LParen | Token::LBracket, _) | (_, Keyword::CASE) => {
                // Each `[]` nests a type, and printing a type takes much more stack than dropping it.
                height.item += if *token == Token::LBracket { 40 } else { 1 };
                let inner = Height { is_case: keyword == Keyword::CASE, ..Height::default() };
                outer.push(std::mem::replace(&mut height, inner));
            }
            (_, Keyword::END) if !height.is_case => height.item += 1,
            (Token::RParen | Token::RBracket, _) | (_, Keyword::END) => {
                if let Some(parent) = outer.pop() {
                    height = Height { tallest_child: parent.tallest_child.max(height.total()), ..parent };
                }
            }
            (Token::Comma, _) | (_, Keyword::WHEN) => {
                height.tallest_item = height.tallest_item.max(std::mem::take(&mut height.item));
            }
            (_, Keyword::UNION | Keyword::EXCEPT | Keyword::INTERSECT | Keyword::MINUS) => {
                height.set_operations += 1;
                height.joins = 0;
            }
            (_, Keyword::JOIN) => height.joins += 1,
            _ => height.item += 1,
        }
        if height.joins + outer.iter().map(|parent| parent.joins).sum::<usize>() >= MAX_JOINED_TABLES {
            return Err(too_large(format_args!("joins more than {MAX_JOINED_TABLES} tables")));
        }
        if outer.len() > MAX_BRACKETS {
            return Err(too_large(format_args!("nests more than {MAX_BRACKETS} brackets")));
        }
        if height.total() + outer.iter().map(|parent| parent.item).sum::<usize>() > MAX_TREE_HEIGHT {
            return Err(too_large(format_args!("has an expression of more than {MAX_TREE_HEIGHT} tokens")));
        }
    }
    Ok(())
}
