//! Reads and writes JSON as raw tokens, so that numbers keep all their digits.

mod scanner;
mod strings;

pub use self::scanner::{Hint, Kind, MAX_DEPTH, Scanned, Scanner, Token};
pub use self::strings::is_plain;

/// A name and a value. In an array, the name is [`Token::NULL`].
pub type Member<'a> = (Token<'a>, Token<'a>);

/// Returns the members of an object if `of_object` is set, or else of an array. Returns `None` for any other text.
pub fn members(text: &[u8], of_object: bool) -> Option<Vec<Member<'_>>> {
    let (mut scanner, mut members) = (Scanner::new(text), Vec::new());
    let [opener, closer] = if of_object { *b"{}" } else { *b"[]" };
    let mut more = scanner.take(opener).then(|| !scanner.take(closer))?;
    while more {
        members.push((if of_object { scanner.name().ok()? } else { Token::NULL }, scanner.value(1).ok()?));
        more = scanner.has_more(closer).ok()?;
    }
    scanner.finish().ok().map(|()| members)
}

/// Appends valid JSON without the white space between its tokens.
pub fn write_compact(out: &mut Vec<u8>, json: &[u8]) {
    let (mut in_string, mut is_escaped) = (false, false);
    out.extend(json.iter().filter(|byte| {
        in_string ^= **byte == b'"' && !is_escaped;
        is_escaped = **byte == b'\\' && !is_escaped;
        in_string || !byte.is_ascii_whitespace()
    }));
}

/// Whether two names are equal, ignoring case.
pub fn is_like(a: &str, b: &str) -> bool {
    if a.is_ascii() && b.is_ascii() { a.eq_ignore_ascii_case(b) } else { a.to_lowercase() == b.to_lowercase() }
}

/// How closely a field's name matches a column's name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Likeness {
    /// The names match if case, spaces, hyphens and underscores are ignored.
    Loose,
    OtherCase,
    Exact,
}

/// Returns the name in lower case, without its spaces, hyphens and underscores.
pub fn loose_name(name: &str) -> String {
    name.replace([' ', '-', '_'], "").to_lowercase()
}

pub fn likeness(a: &str, b: &str) -> Option<Likeness> {
    fn letters(name: &str) -> impl Iterator<Item = char> {
        name.chars().filter(|it| !matches!(it, ' ' | '-' | '_')).flat_map(char::to_lowercase)
    }
    match is_like(a, b) {
        true => Some(if a == b { Likeness::Exact } else { Likeness::OtherCase }),
        false => letters(a).eq(letters(b)).then_some(Likeness::Loose),
    }
}

/// Returns the value of the member whose name best matches `column`. Among equal matches, the last one wins.
pub fn find_field<'a>(members: &[Member<'a>], column: &str) -> Option<Token<'a>> {
    let loosely = || members.iter().rfind(|(own, _)| own.to_str().is_some_and(|own| likeness(&own, column).is_some()));
    find(members, column).or_else(|| Some(loosely()?.1))
}

/// Returns the value of the last member with exactly this name, or else of the last that matches ignoring case.
pub fn find<'a>(members: &[Member<'a>], name: &str) -> Option<Token<'a>> {
    let last = |matches: fn(&str, &str) -> bool| {
        members.iter().rfind(|(own, _)| own.to_str().is_some_and(|own| matches(&own, name)))
    };
    last(|own, name| own == name).or_else(|| last(is_like)).map(|(_, value)| *value)
}

#[inline]
pub fn write_string(out: &mut Vec<u8>, text: &str) {
    if !is_plain(text.as_bytes()) {
        return serde_json::to_writer(out, text).expect("a Vec takes any write");
    }
    out.push(b'"');
    out.extend_from_slice(text.as_bytes());
    out.push(b'"');
}

/// Appends an object.
pub fn write_members<'a>(out: &mut Vec<u8>, members: impl IntoIterator<Item = Member<'a>>) {
    out.push(b'{');
    for (at, (name, value)) in members.into_iter().enumerate() {
        out.extend((at > 0).then_some(b','));
        name.write(out);
        out.push(b':');
        value.write(out);
    }
    out.push(b'}');
}

/// Builds a JSON object that has one member.
pub fn object_of(name: &str, value: Token<'_>) -> Vec<u8> {
    let mut object = vec![b'{'];
    write_string(&mut object, name);
    object.push(b':');
    value.write(&mut object);
    object.push(b'}');
    object
}
