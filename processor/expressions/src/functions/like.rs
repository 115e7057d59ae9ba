//! LIKE, ILIKE and SIMILAR TO.

use std::rc::Rc;

use super::regex::{Regex, Syntax};
use crate::error::{Error, Result};
use crate::function::{Arguments, Library};
use crate::prepared::{Constants, prepared};

const DEFAULT_ESCAPE: &str = "\\";

pub(super) fn add_to(library: &mut Library) {
    library
        .add("is like(string, pattern, pattern?) -> boolean", |a| {
            Ok(like(a.text(0), &parts(a.text(1), escape(a)?)?).into())
        })
        .prepared_by(|constants| {
            let pattern = parts(constants.text(1)?, constant_escape(constants)?).ok()?;
            prepared(move |a, _| Ok(like(a.text(0), &pattern).into()))
        });
    library
        .add("is ilike(string, pattern, pattern?) -> boolean", |a| {
            let pattern = lower_parts(a.text(1), escape(a)?)?;
            Ok(like(in_lower_case(a.text(0), &mut String::new()), &pattern).into())
        })
        .prepared_by(|constants| {
            let pattern = lower_parts(constants.text(1)?, constant_escape(constants)?).ok()?;
            prepared(move |a, text| Ok(like(in_lower_case(a.text(0), text), &pattern).into()))
        });
    library
        .add("is similar(string, pattern, pattern?) -> boolean", |a| {
            Ok(similar(a.text(1), escape(a)?)?.is_match(a.text(0)).into())
        })
        .prepared_by(|constants| {
            let regex = similar(constants.text(1)?, constant_escape(constants)?).ok()?;
            prepared(move |a, _| Ok(regex.is_match(a.text(0)).into()))
        });
}

#[derive(Clone, Copy, PartialEq)]
enum Part {
    Character(char),
    AnyCharacter,
    AnyText,
}

fn lower_case(character: char) -> char {
    character.to_lowercase().next().unwrap_or(character)
}

/// Fills the empty `buffer` with the text in lower case.
fn in_lower_case<'a>(text: &str, buffer: &'a mut String) -> &'a str {
    if text.is_ascii() {
        buffer.push_str(text);
        buffer.make_ascii_lowercase();
    } else {
        buffer.extend(text.chars().map(lower_case));
    }
    buffer
}

fn escape(a: Arguments<'_>) -> Result<Option<char>> {
    escape_in(a.text_or(2, DEFAULT_ESCAPE))
}

fn constant_escape(constants: Constants<'_>) -> Option<Option<char>> {
    escape_in(constants.text_or(2, DEFAULT_ESCAPE)?).ok()
}

fn escape_in(text: &str) -> Result<Option<char>> {
    let mut characters = text.chars();
    let first = characters.next();
    characters.next().map_or(Ok(first), |_| Err(Error::misuse("ESCAPE takes one character, or none")))
}

fn parts(pattern: &str, escape: Option<char>) -> Result<Vec<Part>> {
    let (mut characters, mut parts) = (pattern.chars(), Vec::new());
    while let Some(character) = characters.next() {
        parts.push(match character {
            _ if Some(character) == escape => Part::Character(
                characters.next().ok_or_else(|| Error::misuse("a LIKE pattern ends with its escape character"))?,
            ),
            '%' => Part::AnyText,
            '_' => Part::AnyCharacter,
            plain => Part::Character(plain),
        });
    }
    Ok(parts)
}

fn lower_parts(pattern: &str, escape: Option<char>) -> Result<Vec<Part>> {
    let lower = |part| if let Part::Character(it) = part { Part::Character(lower_case(it)) } else { part };
    Ok(parts(pattern, escape)?.into_iter().map(lower).collect())
}

/// Matches a LIKE pattern. After a mismatch, it only needs to backtrack to the last `%`.
fn like(mut text: &str, mut pattern: &[Part]) -> bool {
    let mut retry: Option<(&str, &[Part])> = None;
    loop {
        let mut characters = text.chars();
        match (pattern.split_first(), characters.next()) {
            (None, None) => return true,
            (Some((Part::AnyText, rest)), _) => (pattern, retry) = (rest, Some((text, rest))),
            (Some((part, rest)), Some(next)) if [Part::AnyCharacter, Part::Character(next)].contains(part) => {
                (text, pattern) = (characters.as_str(), rest);
            }
            _ => {
                let Some((taken, rest)) = retry.filter(|(taken, _)| !taken.is_empty()) else { return false };
                (text, pattern) = (&taken[taken.ceil_char_boundary(1)..], rest);
                retry = Some((text, pattern));
            }
        }
    }
}

fn similar(pattern: &str, escape: Option<char>) -> Result<Rc<Regex>> {
    let (mut characters, mut regex, mut in_class) = (pattern.chars(), String::new(), false);
    while let Some(character) = characters.next() {
        match character {
            _ if Some(character) == escape => regex.extend(characters.next().into_iter().flat_map(|next| ['\\', next])),
            '\\' => regex += "\\\\",
            '%' if !in_class => regex += ".*",
            '_' if !in_class => regex.push('.'),
            '.' | '^' | '$' if !in_class => regex.extend(['\\', character]),
            plain => {
                in_class = plain == '[' || in_class && plain != ']';
                regex.push(plain);
            }
        }
    }
    Regex::compiled(&format!("^(?:{regex})$"), "", Syntax::Postgres)
}
