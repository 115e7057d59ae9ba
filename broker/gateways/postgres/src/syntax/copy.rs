//! Parses COPY, with its options in brackets or in the older form without them.

use logmill_types::units::excerpt;

use super::tokens::{Token, Tokens};
use super::{Command, Parsed};
use crate::DATABASE;
use crate::copy::{Argument, Options};
use crate::failure::{Failure, Outcome, state};

pub(super) fn parse(tokens: &mut Tokens<'_>) -> Outcome<Parsed> {
    if tokens.symbol('(') {
        let query = bracketed(tokens)?.to_owned();
        tokens.require("TO")?;
        return Ok(Parsed::CopyOut(query, destination_and_options(tokens, false, false)?));
    }
    let (is_binary, table) = (tokens.keywords("BINARY"), table(tokens)?);
    let columns = if tokens.symbol('(') { names(tokens)? } else { Vec::new() };
    let is_in = tokens.one_of(&["FROM", "TO"]).ok_or_else(|| tokens.expected("FROM or TO"))? == "FROM";
    let options = destination_and_options(tokens, is_in, is_binary)?;
    if is_in {
        return Ok(Parsed::Command(Command::CopyIn { table, columns, options }));
    }
    let quoted = |name: &String| format!("\"{}\"", name.replace('"', "\"\""));
    let list = if columns.is_empty() { "*".to_owned() } else { Vec::from_iter(columns.iter().map(quoted)).join(", ") };
    Ok(Parsed::CopyOut(format!("SELECT {list} FROM {}", quoted(&table)), options))
}

/// Reads up to the bracket that closes one that has been read, and returns the text between them.
fn bracketed<'a>(tokens: &mut Tokens<'a>) -> Outcome<&'a str> {
    let (start, mut depth) = (tokens.0, 1);
    while depth > 0 {
        match tokens.next() {
            Token::Symbol('(') => depth += 1,
            Token::Symbol(')') => depth -= 1,
            Token::End => return Err(tokens.expected("`)`")),
            _ => {}
        }
    }
    Ok(start[..start.len() - tokens.0.len() - 1].trim())
}

/// Reads the names after an opening bracket, and the closing bracket.
fn names(tokens: &mut Tokens<'_>) -> Outcome<Vec<String>> {
    let names = tokens.list(',', Tokens::name)?;
    tokens.require_symbol(')').map(|()| names)
}

fn table(tokens: &mut Tokens<'_>) -> Outcome<String> {
    let mut parts = tokens.list('.', Tokens::name)?;
    let (table, schema) = (parts.pop().unwrap_or_default(), parts.join("."));
    if parts.is_empty() || parts == ["public"] || parts == [DATABASE, "public"] {
        return Ok(table);
    }
    Err(Failure::new(state::INVALID_SCHEMA_NAME, format!("schema `{}` has no table to copy", excerpt(&schema)))
        .with_hint("tables are in `public`. Put a name that has a dot in double quotes"))
}

fn destination_and_options(tokens: &mut Tokens<'_>, is_in: bool, is_binary: bool) -> Outcome<Options> {
    if tokens.one_of(&["STDIN", "STDOUT"]).is_none() {
        return Err(Failure::unsupported("COPY works only with STDIN and STDOUT")
            .with_hint("psql's `\\copy` reads or writes a file on the client"));
    }
    let mut given = Vec::from_iter(is_binary.then(|| ("format".to_owned(), Argument::Value("binary".to_owned()))));
    tokens.keywords("WITH");
    if tokens.symbol('(') {
        given.extend(tokens.list(',', option)?);
        tokens.require_symbol(')')?;
    } else {
        while let Some(option) = old_option(tokens)? {
            given.push(option);
        }
    }
    if !tokens.is_at_end() {
        return Err(tokens.expected("an option of COPY"));
    }
    Options::new(given, is_in)
}

fn option(tokens: &mut Tokens<'_>) -> Outcome<(String, Argument)> {
    let name = tokens.name()?;
    let argument = match Tokens(tokens.0).next() {
        Token::Symbol(',' | ')') => Argument::Value("on".to_owned()),
        _ if tokens.symbol('*') => Argument::AllColumns,
        _ if tokens.symbol('(') => Argument::Columns(names(tokens)?),
        _ => Argument::Value(tokens.value()?),
    };
    Ok((name, argument))
}

fn old_option(tokens: &mut Tokens<'_>) -> Outcome<Option<(String, Argument)>> {
    if let Some(format) = tokens.one_of(&["BINARY", "CSV"]) {
        return Ok(Some(("format".to_owned(), Argument::Value(format.to_ascii_lowercase()))));
    }
    let (name, argument) = if tokens.keywords("HEADER") {
        ("HEADER", Argument::Value("on".to_owned()))
    } else if let Some(name) = tokens.one_of(&["DELIMITER", "NULL", "QUOTE", "ESCAPE", "ENCODING"]) {
        tokens.keywords("AS");
        (name, Argument::Value(tokens.value()?))
    } else if let Some(name) = tokens.one_of(&["FORCE QUOTE", "FORCE NOT NULL", "FORCE NULL"]) {
        (
            name,
            if tokens.symbol('*') { Argument::AllColumns } else { Argument::Columns(tokens.list(',', Tokens::name)?) },
        )
    } else {
        return Ok(None);
    };
    Ok(Some((name.to_ascii_lowercase().replace(' ', "_"), argument)))
}
