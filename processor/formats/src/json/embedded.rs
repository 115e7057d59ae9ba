//! Handles JSON embedded in a string, as in a loaded CSV field. A JSON column reads the embedded JSON, not the string.
//!
//! A value that really is such a string is written with its first character escaped, so it reads back as a string.

use logmill_text::json::Token;

const ESCAPES: [(&[u8], &[u8]); 2] = [(b"{", br"\u007b"), (b"[", br"\u005b")];

/// Returns the JSON object or array that a string holds, if it holds one.
fn inner_json(token: &Token<'_>) -> Option<String> {
    let text = token.to_str().filter(|_| token.is_string() && matches!(token.text, [b'{' | b'[', ..]))?;
    Token::parse(text.as_bytes()).is_some().then(|| text.into_owned())
}

/// The JSON text of a JSON column's value.
pub(super) fn read(token: &Token<'_>) -> Vec<u8> {
    let mut json = Vec::new();
    token.write(&mut json);
    let unescaped = |(plain, escape): (&[u8], &[u8])| Some([b"\"", plain, json[1..].strip_prefix(escape)?].concat());
    inner_json(token).map(String::into_bytes).or_else(|| ESCAPES.into_iter().find_map(unescaped)).unwrap_or(json)
}

pub(super) fn write(json: &[u8], out: &mut Vec<u8>) {
    let escape = ESCAPES.into_iter().find(|(plain, _)| json.starts_with(b"\"") && json[1..].starts_with(plain));
    match escape.filter(|_| Token::parse(json).as_ref().and_then(inner_json).is_some()) {
        Some((_, escape)) => out.extend([b"\"", escape, &json[2..]].concat()),
        None => out.extend_from_slice(json),
    }
}
