//! Regular expressions. They run in linear time, so they have no back references and no look-around.

use std::cell::RefCell;
use std::ops::Range;
use std::rc::Rc;

use logmill_formats::ColumnType;
use regex_automata::util::captures::Captures;
use regex_automata::{Anchored, Input, MatchKind, meta};

use super::check_text_size;
use super::strings::cut;
use crate::Value;
use crate::error::{Error, Result, quoted};
use crate::function::{Arguments, Library};
use crate::prepared::{Constants, Prepared, prepared};

/// Each thread keeps this many compiled patterns.
const REMEMBERED: usize = 32;

const MAX_COMPILED_BYTES: usize = 4 << 20;

pub(super) fn add_to(library: &mut Library) {
    library.add("regexp_like(string, pattern, flags?) -> boolean", |a| Ok(postgres(a, 2)?.is_match(a.text(0)).into()));
    library.add("regexp_match(string, pattern, flags?) -> string[]", |a| {
        let group = |found: &Captures, at| group(a.text(0), found, at);
        let groups =
            |found: Captures| (found.group_len().min(2) - 1..found.group_len()).map(|at| group(&found, at)).collect();
        Ok(postgres(a, 2)?.find(a.text(0), 0).map_or(Value::Null, groups))
    });
    library.add("substring(string, pattern) -> string", |a| {
        let found = postgres(a, 2)?.find(a.text(0), 0);
        Ok(found.and_then(|found| group(a.text(0), &found, found.group_len().min(2) - 1)).into())
    });
    library.add("regexp_count(string, pattern, int?, flags?) -> int", |a| {
        Ok(postgres(a, 3)?.matches(a.text(0), start(a, 2)?).count().into())
    });
    library.add("regexp_substr(string, pattern, int?, int?, flags?, int?) -> string", |a| {
        Ok(nth_match(a, 4)?.map(|span| &a.text(0)[span]).into())
    });
    library.add("regexp_instr(string, pattern, int?, int?, int?, flags?, int?) -> int", |a| {
        let choice = Some(a.integer_or(4, 0)).filter(|it| (0..=1).contains(it));
        let gives_end = choice.ok_or_else(|| Error::out_of_range("the choice of a match's start or end"))? == 1;
        let position =
            |span: Range<usize>| a.text(0)[..if gives_end { span.end } else { span.start }].chars().count() + 1;
        Ok(nth_match(a, 5)?.map_or(0, position).into())
    });
    library.add("regexp_replace(string, pattern, string, flags?) -> string", |a| replace(a, 3, Some(0), None));
    library.add("regexp_replace(string, pattern, string, int, int?, flags?) -> string", |a| {
        replace(a, 5, start(a, 3)?, a.get(4).map(Value::integer))
    });
    library.add("regexp_split_to_array(string, pattern, flags?) -> string[]", |a| {
        let (text, regex, mut parts, mut from) = (a.text(0), postgres(a, 2)?, Vec::new(), 0);
        for span in regex.matches(text, Some(0)).map(|found| whole(&found)) {
            // An empty match splits only between two characters.
            if span.start < text.len() && span.end > from {
                parts.push(&text[std::mem::replace(&mut from, span.end)..span.start]);
            }
        }
        Ok(parts.into_iter().chain([&text[from..]]).collect())
    });

    library.add("regexp(string, pattern) -> boolean", |a| Ok(java(a.text(1))?.is_match(a.text(0)).into()));
    library
        .add("regexp_extract(string, pattern, int?) -> string", |a| {
            let (found, number) = (java(a.text(1))?.find(a.text(0), 0), usize::try_from(a.integer_or(2, 0)).ok());
            Ok(found.zip(number).and_then(|(found, number)| group(a.text(0), &found, number)).into())
        })
        .prepared_by(prepare_extract);
    library.add("regexp_extract_all(string, pattern, int?) -> string[]", |a| {
        let regex = java(a.text(1))?;
        let number = usize::try_from(a.integer_or(2, 1)).ok().filter(|number| *number < regex.first.captures_len());
        let all = |number| regex.matches(a.text(0), Some(0)).map(|found| group(a.text(0), &found, number)).collect();
        Ok(number.map_or(Value::Null, all))
    });
    library
        .add("str_to_map(string, pattern?, pattern?) -> _", str_to_map)
        .typed_by(|_| Ok(ColumnType::Map(ColumnType::String.into(), ColumnType::String.into())));
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Syntax {
    Postgres,
    Java,
}

pub(super) struct Regex {
    source: (String, String, Syntax),
    /// The regex that prefers the first matching alternative, as Java does.
    first: meta::Regex,
    /// The regexes for PostgreSQL's longest match. The first finds where the match ends, and the second its groups.
    longest: Option<[meta::Regex; 2]>,
}

thread_local!(static COMPILED: RefCell<Vec<Rc<Regex>>> = const { RefCell::new(Vec::new()) });

/// Returns the Unicode equivalent of a POSIX class, because in Rust's engine those classes match only ASCII.
fn unicode_class(class: &str, ignores_case: bool) -> Option<&'static str> {
    Some(match class {
        "[:upper:]" | "[:lower:]" if ignores_case => "\\p{Alphabetic}",
        "[:upper:]" => "\\p{Uppercase}",
        "[:lower:]" => "\\p{Lowercase}",
        "[:alpha:]" => "\\p{Alphabetic}",
        "[:alnum:]" => "\\p{Alphabetic}\\d",
        "[:word:]" => "\\w",
        _ => return None,
    })
}

/// The pattern in the syntax of Rust's engine. In both dialects `\d` means the ASCII digits.
fn translated(pattern: &str, syntax: Syntax, ignores_case: bool) -> Result<String> {
    let (mut characters, mut regex, mut class_start) = (pattern.chars().peekable(), String::new(), None);
    while let Some(character) = characters.next() {
        match (character, syntax, class_start) {
            ('\\', ..) => match (characters.next(), syntax) {
                (Some('d'), _) => regex += "[0-9]",
                (Some('D'), _) => regex += "[^0-9]",
                (Some('w'), Syntax::Java) => regex += "[[:word:]]",
                (Some('W'), Syntax::Java) => regex += "[[:^word:]]",
                (Some('b' | 'B'), Syntax::Postgres) => {
                    return Err(Error::misuse("in PostgreSQL's patterns `\\b` is no edge of a word. Write `\\y`"));
                }
                (Some('y'), Syntax::Postgres) => regex += "\\b",
                (Some('Y'), Syntax::Postgres) => regex += "\\B",
                (Some('m'), Syntax::Postgres) => regex += "\\b{start}",
                (Some('M'), Syntax::Postgres) => regex += "\\b{end}",
                (Some('Z'), Syntax::Postgres) => regex += "\\z",
                (Some(plain), _) if plain == '<' || plain == '>' || !plain.is_ascii() => regex.push(plain),
                (other, _) => regex.extend(['\\'].into_iter().chain(other)),
            },
            ('[', _, None) => {
                regex.extend(['['].into_iter().chain(characters.next_if_eq(&'^')));
                class_start = Some(regex.len());
            }
            ('[', _, Some(_)) if characters.peek() == Some(&':') => {
                let class = format!("[{}]", characters.by_ref().take_while(|it| *it != ']').collect::<String>());
                regex += unicode_class(&class, ignores_case).unwrap_or(&class);
            }
            (']', _, Some(start)) if start < regex.len() => {
                regex.push(']');
                class_start = None;
            }
            ('[' | '&' | '~', Syntax::Postgres, Some(_)) => regex.extend(['\\', character]),
            ('{', Syntax::Postgres, None) if !characters.peek().is_some_and(char::is_ascii_digit) => regex += "\\{",
            (plain, ..) => regex.push(plain),
        }
    }
    Ok(regex)
}

/// Converts PostgreSQL's flags to an inline prefix for the pattern. Without flags, `.` also matches a newline.
fn inline_flags(flags: &str) -> Result<String> {
    let inline = |flag| match flag {
        'i' => Ok("(?i)"),
        'c' => Ok("(?-i)"),
        'm' | 'n' => Ok("(?m-s)"),
        'p' => Ok("(?-ms)"),
        'w' => Ok("(?ms)"),
        's' => Ok("(?s-m)"),
        'x' => Ok("(?x)"),
        'g' => Err(Error::misuse("only regexp_replace takes the flag 'g'")),
        other => Err(Error::misuse(format!("'{other}' is not a flag of a regular expression"))),
    };
    "s".chars().chain(flags.chars()).map(inline).collect()
}

impl Regex {
    pub fn compiled(pattern: &str, flags: &str, syntax: Syntax) -> Result<Rc<Self>> {
        let is_it =
            |known: &&Rc<Self>| (&*known.source.0, &*known.source.1, known.source.2) == (pattern, flags, syntax);
        if let Some(known) = COMPILED.with_borrow(|all| all.iter().find(is_it).cloned()) {
            return Ok(known);
        }
        let regex = Rc::new(Self::new(pattern, flags, syntax)?);
        COMPILED.with_borrow_mut(|all| {
            all.truncate(REMEMBERED - 1);
            all.insert(0, regex.clone());
        });
        Ok(regex)
    }

    fn new(pattern: &str, flags: &str, syntax: Syntax) -> Result<Self> {
        let is_postgres = syntax == Syntax::Postgres;
        let translated = translated(pattern, syntax, flags.rfind('i') > flags.rfind('c'))?;
        let text = if is_postgres { inline_flags(flags)? } else { String::new() } + &translated;
        let build = |text: &str, kind| {
            let config = meta::Config::new().match_kind(kind).nfa_size_limit(Some(MAX_COMPILED_BYTES));
            meta::Builder::new().configure(config).build(text).map_err(|error| {
                let why = error.syntax_error().map(ToString::to_string).unwrap_or_else(|| "it is too large".to_owned());
                let why = why.rsplit("error: ").next().unwrap_or_default();
                Error::misuse(format!("{} is not a regular expression that can run here: {why}", quoted(pattern)))
            })
        };
        let first = build(&text, MatchKind::LeftmostFirst)?;
        let is_lazy = ["*?", "+?", "??", "}?"].iter().any(|lazy| pattern.contains(lazy));
        let longest = match is_postgres && pattern.contains(['|', '?']) && !is_lazy {
            true => Some([build(&text, MatchKind::All)?, build(&format!("(?:{text})\\z"), MatchKind::LeftmostFirst)?]),
            false => None,
        };
        Ok(Self { source: (pattern.to_owned(), flags.to_owned(), syntax), first, longest })
    }

    pub fn is_match(&self, text: &str) -> bool {
        self.first.is_match(text)
    }

    fn find(&self, text: &str, from: usize) -> Option<Captures> {
        let mut found = self.first.create_captures();
        self.first.search_captures(&Input::new(text).range(from..), &mut found);
        let span = found.get_match()?.range();
        let Some([longest, to_end]) = &self.longest else { return Some(found) };
        let end = longest.search_half(&Input::new(text).range(span.start..).anchored(Anchored::Yes))?.offset();
        if end == span.end {
            return Some(found);
        }
        let mut longer = to_end.create_captures();
        to_end.search_captures(&Input::new(&text[..end]).range(span.start..).anchored(Anchored::Yes), &mut longer);
        Some(if longer.is_match() { longer } else { found })
    }

    /// Iterates over the matches. After an empty match, the search resumes one character later.
    fn matches(&self, text: &str, mut from: Option<usize>) -> impl Iterator<Item = Captures> {
        std::iter::from_fn(move || {
            let found = self.find(text, from?)?;
            let span = whole(&found);
            let step = if span.is_empty() { text[span.end..].chars().next().map(char::len_utf8) } else { Some(0) };
            from = step.map(|step| span.end + step);
            Some(found)
        })
    }
}

fn postgres(a: Arguments<'_>, flags_at: usize) -> Result<Rc<Regex>> {
    Regex::compiled(a.text(1), a.text_or(flags_at, ""), Syntax::Postgres)
}

fn java(pattern: &str) -> Result<Rc<Regex>> {
    Regex::compiled(pattern, "", Syntax::Java)
}

fn prepare_extract(constants: Constants<'_>) -> Option<Prepared<'_>> {
    let regex = java(constants.text(1)?).ok()?;
    let mut found = regex.first.create_captures();
    prepared(move |a, _| {
        let text = a.text(0);
        Ok(match usize::try_from(a.integer_or(2, 0)) {
            Ok(0) => regex.first.find(text).map(|whole| &text[whole.range()]),
            Ok(number) => {
                regex.first.search_captures(&Input::new(text), &mut found);
                group(text, &found, number)
            }
            Err(_) => None,
        }
        .into())
    })
}

fn whole(found: &Captures) -> Range<usize> {
    found.get_match().map(|it| it.range()).unwrap_or_default()
}

fn group<'a>(text: &'a str, found: &Captures, number: usize) -> Option<&'a str> {
    Some(&text[Some(number).filter(|it| *it < found.group_len()).and_then(|it| found.get_group(it))?.range()])
}

fn at_least(a: Arguments<'_>, at: usize, least: i64) -> Result<usize> {
    let number = Some(a.integer_or(at, least)).filter(|number| *number >= least);
    number.map(|it| it as usize).ok_or_else(|| Error::new(format!("argument {} must be at least {least}", at + 1)))
}

/// Returns the byte offset at which the search begins, or `None` if the text is too short.
fn start(a: Arguments<'_>, at: usize) -> Result<Option<usize>> {
    let skipped = at_least(a, at, 1)? - 1;
    let before = cut(a.text(0), skipped as i64).0;
    Ok((before.chars().count() == skipped).then_some(before.len()))
}

/// Finds the nth match. The start and n are the arguments after the pattern, and the group number follows the flags.
fn nth_match(a: Arguments<'_>, flags_at: usize) -> Result<Option<Range<usize>>> {
    let (regex, group) = (postgres(a, flags_at)?, at_least(a, flags_at + 1, 0)?);
    let found = regex.matches(a.text(0), start(a, 2)?).nth(at_least(a, 3, 1)? - 1);
    let group = if regex.first.captures_len() == 1 && group == 1 { 0 } else { group };
    Ok(found.filter(|found| group < found.group_len()).and_then(|found| Some(found.get_group(group)?.range())))
}

/// Replaces the match with this number, or all matches for 0. Without a number, the flag `g` replaces all.
fn replace(a: Arguments<'_>, flags_at: usize, from: Option<usize>, number: Option<i64>) -> Result<Value<'_>> {
    let (text, flags) = (a.text(0), a.text_or(flags_at, ""));
    let regex = Regex::compiled(a.text(1), &flags.replace('g', ""), Syntax::Postgres)?;
    let (skipped, count) = match number.map_or(Ok(usize::from(!flags.contains('g'))), |_| at_least(a, 4, 0))? {
        0 => (0, usize::MAX),
        number => (number - 1, 1),
    };
    let (mut result, mut copied) = (String::new(), 0);
    for found in regex.matches(text, from).skip(skipped).take(count) {
        let span = whole(&found);
        result += &text[std::mem::replace(&mut copied, span.end)..span.start];
        let mut characters = a.text(2).chars().peekable();
        while let Some(character) = characters.next() {
            match characters.next_if(|next| character == '\\' && matches!(next, '1'..='9' | '&' | '\\')) {
                None | Some('\\') => result.push(character),
                Some(number) => {
                    result += group(text, &found, number.to_digit(10).unwrap_or(0) as usize).unwrap_or_default()
                }
            }
            check_text_size(result.len())?;
        }
    }
    Ok((result + &text[copied..]).into())
}

fn str_to_map(a: Arguments<'_>) -> Result<Value<'_>> {
    let (text, between, within) = (a.text(0), java(a.text_or(1, ","))?, java(a.text_or(2, "="))?);
    let mut pairs: Vec<_> = between.first.split(text).map(|span| &text[span.range()]).collect();
    while !text.is_empty() && pairs.pop_if(|last| last.is_empty()).is_some() {}
    let (mut entries, mut positions) = (Vec::new(), std::collections::HashMap::new());
    for pair in pairs {
        let (key, value) =
            within.first.find(pair).map_or((pair, None), |it| (&pair[..it.start()], Some(&pair[it.end()..])));
        match *positions.entry(key).or_insert(entries.len()) {
            new if new == entries.len() => entries.push((key.into(), value.into())),
            known => entries[known] = (key.into(), value.into()),
        }
    }
    Ok(Value::Map(entries))
}
