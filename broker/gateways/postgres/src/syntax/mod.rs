//! Parses the statements that the gateway answers itself. Any other statement goes on as text.

mod copy;
mod tokens;

use self::tokens::{Token, Tokens};
use crate::copy::Options;
use crate::failure::{Failure, Outcome, state};
use crate::settings;

pub(crate) enum Parsed {
    Command(Command),
    Declare(Cursor, String),
    CopyOut(String, Options),
    /// A statement for the catalog or the engine.
    Other,
}

/// The name of a setting, and its value. `None` stands for the default.
pub(crate) type Assignment = (String, Option<String>);

pub(crate) enum Command {
    Empty,
    /// The modes, such as READ ONLY, are settings that last until the transaction ends.
    Begin {
        tag: &'static str,
        modes: Vec<Assignment>,
    },
    End {
        commits: bool,
        chains: bool,
    },
    Savepoint(String),
    Release(String),
    RollbackTo(String),
    Set {
        tag: &'static str,
        assignments: Vec<Assignment>,
        is_local: bool,
    },
    ResetAll,
    Show(&'static str),
    ShowAll,
    DiscardAll,
    /// It clears something that a session here never has, such as temporary tables. The text is its tag.
    Nothing(&'static str),
    /// `None` stands for ALL, here and in `Close`.
    Deallocate(Option<String>),
    Close(Option<String>),
    Fetch {
        cursor: String,
        count: u64,
        is_move: bool,
    },
    CopyIn {
        table: String,
        columns: Vec<String>,
        options: Options,
    },
}

pub(crate) struct Cursor {
    pub name: String,
    pub is_binary: bool,
    /// Whether it outlives its transaction.
    pub is_held: bool,
}

pub(crate) fn parse(text: &str) -> Outcome<Parsed> {
    let mut tokens = Tokens(text);
    let Token::Word(first) = tokens.next() else { return Ok(Parsed::Other) };
    let tokens = &mut tokens;
    let command = match first.to_ascii_uppercase().as_str() {
        "BEGIN" => {
            tokens.one_of(&["WORK", "TRANSACTION"]);
            Command::Begin { tag: "BEGIN", modes: modes(tokens, "")? }
        }
        "START" if tokens.keywords("TRANSACTION") => {
            Command::Begin { tag: "START TRANSACTION", modes: modes(tokens, "")? }
        }
        "COMMIT" | "END" => end(tokens, true)?,
        "ROLLBACK" | "ABORT" => end(tokens, false)?,
        "SAVEPOINT" => Command::Savepoint(tokens.name()?),
        "RELEASE" => Command::Release(name_after(tokens, "SAVEPOINT")?),
        "SET" => set(tokens)?,
        "RESET" if tokens.keywords("ALL") => Command::ResetAll,
        "RESET" => Command::Set { tag: "RESET", assignments: vec![(setting(tokens)?, None)], is_local: false },
        "SHOW" if tokens.keywords("ALL") => Command::ShowAll,
        "SHOW" => match setting(tokens).ok().and_then(|name| settings::spelling(&name)) {
            Some(name) => Command::Show(name),
            None => return Ok(Parsed::Other),
        },
        "DISCARD" => match tokens.one_of(&["ALL", "PLANS", "SEQUENCES", "TEMP", "TEMPORARY"]) {
            Some("ALL") => Command::DiscardAll,
            Some("PLANS") => Command::Nothing("DISCARD PLANS"),
            Some("SEQUENCES") => Command::Nothing("DISCARD SEQUENCES"),
            Some(_) => Command::Nothing("DISCARD TEMP"),
            None => return Err(tokens.expected("ALL, PLANS, SEQUENCES or TEMP")),
        },
        "UNLISTEN" => {
            if !tokens.symbol('*') {
                tokens.name()?;
            }
            Command::Nothing("UNLISTEN")
        }
        "LISTEN" | "NOTIFY" => {
            return Err(Failure::unsupported("LISTEN and NOTIFY are not supported").with_hint("use SUBSCRIBE"));
        }
        "PREPARE" | "EXECUTE" => {
            return Err(Failure::unsupported("PREPARE and EXECUTE are not supported as statements")
                .with_hint("use the driver's prepared statements"));
        }
        "DEALLOCATE" if tokens.one_of(&["ALL", "PREPARE ALL"]).is_some() => Command::Deallocate(None),
        "DEALLOCATE" => Command::Deallocate(Some(name_after(tokens, "PREPARE")?)),
        "CLOSE" if tokens.keywords("ALL") => Command::Close(None),
        "CLOSE" => Command::Close(Some(tokens.name()?)),
        "FETCH" => fetch(tokens, false)?,
        "MOVE" => fetch(tokens, true)?,
        "DECLARE" => return declare(tokens),
        "COPY" => return copy::parse(tokens),
        _ => return Ok(Parsed::Other),
    };
    if tokens.is_at_end() { Ok(Parsed::Command(command)) } else { Err(tokens.expected("the end of the statement")) }
}

/// Reads a name that may follow an optional keyword, or may be that word itself.
fn name_after(tokens: &mut Tokens<'_>, keyword: &str) -> Outcome<String> {
    if tokens.keywords(keyword) && tokens.is_at_end() { Ok(keyword.to_ascii_lowercase()) } else { tokens.name() }
}

/// Reads a transaction's modes as settings, whose names get `prefix`.
fn modes(tokens: &mut Tokens<'_>, prefix: &str) -> Outcome<Vec<Assignment>> {
    let mut modes = Vec::new();
    while !tokens.is_at_end() {
        let (name, value) =
            match tokens.one_of(&["ISOLATION LEVEL", "READ ONLY", "READ WRITE", "DEFERRABLE", "NOT DEFERRABLE"]) {
                Some("ISOLATION LEVEL") => {
                    let level =
                        tokens.one_of(&["READ COMMITTED", "READ UNCOMMITTED", "REPEATABLE READ", "SERIALIZABLE"]);
                    ("isolation", level.ok_or_else(|| tokens.expected("an isolation level"))?)
                }
                Some("READ ONLY") => ("read_only", "on"),
                Some("READ WRITE") => ("read_only", "off"),
                Some("DEFERRABLE") => ("deferrable", "on"),
                Some(_) => ("deferrable", "off"),
                None => return Err(tokens.expected("ISOLATION LEVEL, READ ONLY or READ WRITE")),
            };
        modes.push((format!("{prefix}transaction_{name}"), Some(value.to_owned())));
        tokens.symbol(',');
    }
    Ok(modes)
}

fn end(tokens: &mut Tokens<'_>, commits: bool) -> Outcome<Command> {
    tokens.one_of(&["WORK", "TRANSACTION"]);
    if !commits && tokens.keywords("TO") {
        return name_after(tokens, "SAVEPOINT").map(Command::RollbackTo);
    }
    Ok(Command::End { commits, chains: tokens.one_of(&["AND CHAIN", "AND NO CHAIN"]) == Some("AND CHAIN") })
}

/// Reads the name of a setting.
fn setting(tokens: &mut Tokens<'_>) -> Outcome<String> {
    let phrases = [
        ("TIME ZONE", "timezone"),
        ("TRANSACTION ISOLATION LEVEL", "transaction_isolation"),
        ("SESSION AUTHORIZATION", "session_authorization"),
        ("NAMES", "client_encoding"),
        ("SCHEMA", "search_path"),
    ];
    match phrases.into_iter().find(|(phrase, _)| tokens.keywords(phrase)) {
        Some((_, name)) => Ok(name.to_owned()),
        None => Ok(tokens.list('.', Tokens::name)?.join(".")),
    }
}

fn set(tokens: &mut Tokens<'_>) -> Outcome<Command> {
    let command = |assignments, is_local| Command::Set { tag: "SET", assignments, is_local };
    if tokens.keywords("SESSION CHARACTERISTICS AS TRANSACTION") {
        return Ok(command(modes(tokens, "default_")?, false));
    }
    let is_scoped = !Tokens(tokens.0).keywords("SESSION AUTHORIZATION");
    let is_local = is_scoped && tokens.one_of(&["LOCAL", "SESSION"]) == Some("LOCAL");
    if tokens.keywords("TRANSACTION") {
        return Ok(command(modes(tokens, "")?, true));
    }
    let name = setting(tokens)?;
    let _ = tokens.symbol('=') || tokens.keywords("TO");
    let is_default = tokens.keywords("DEFAULT") || name == "timezone" && tokens.keywords("LOCAL");
    let value = if is_default { None } else { Some(tokens.list(',', Tokens::value)?.join(", ")) };
    Ok(command(vec![(name, value)], is_local))
}

fn forward_only() -> Failure {
    Failure::new(state::OBJECT_NOT_IN_PREREQUISITE_STATE, "a cursor can only move forward")
        .with_hint("use NEXT, ALL or a positive number of rows")
}

fn fetch(tokens: &mut Tokens<'_>, is_move: bool) -> Outcome<Command> {
    // A cursor's name may be one of the keywords, if nothing follows it.
    let mut ahead = *tokens;
    if let (Ok(cursor), true) = (ahead.name(), ahead.is_at_end()) {
        *tokens = ahead;
        return Ok(Command::Fetch { cursor, count: 1, is_move });
    }
    if tokens.one_of(&["PRIOR", "FIRST", "LAST", "ABSOLUTE", "RELATIVE", "BACKWARD"]).is_some() || tokens.symbol('-') {
        return Err(forward_only());
    }
    tokens.one_of(&["NEXT", "FORWARD"]);
    let number = tokens.take(|token| if let Token::Number(number) = token { number.parse().ok() } else { None });
    let count = match number {
        Some(0) => return Err(forward_only()),
        Some(count) => count,
        None if tokens.keywords("ALL") => u64::MAX,
        None => 1,
    };
    tokens.one_of(&["FROM", "IN"]);
    Ok(Command::Fetch { cursor: tokens.name()?, count, is_move })
}

fn declare(tokens: &mut Tokens<'_>) -> Outcome<Parsed> {
    let (name, mut is_binary) = (tokens.name()?, false);
    while let Some(option) = tokens.one_of(&["BINARY", "ASENSITIVE", "INSENSITIVE", "NO SCROLL", "SCROLL"]) {
        if option == "SCROLL" {
            return Err(Failure::unsupported("a cursor can only move forward").with_hint("leave out SCROLL"));
        }
        is_binary |= option == "BINARY";
    }
    tokens.require("CURSOR")?;
    let is_held = tokens.one_of(&["WITH HOLD", "WITHOUT HOLD"]) == Some("WITH HOLD");
    tokens.require("FOR")?;
    Ok(Parsed::Declare(Cursor { name, is_binary, is_held }, tokens.0.trim().to_owned()))
}
