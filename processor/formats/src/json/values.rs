//! One JSON value to its column, with all that is nested in it.

use logmill_proto::catalog::fold_case;
use logmill_proto::units::excerpt;

use super::scanner::{Kind, Scanner, Token};
use crate::column::ColumnBuilder;
use crate::{Column, ColumnType, TimeOptions};

/// Where in a column's value the fault is, such as `.items[2]`, and what it is.
type Fault = (String, String);

/// Whether two names are the same in some letter case.
pub(super) fn is_like(a: &str, b: &str) -> bool {
    if a.is_ascii() && b.is_ascii() { a.eq_ignore_ascii_case(b) } else { fold_case(a) == fold_case(b) }
}

/// On failure, the builder must be truncated.
#[inline]
pub(super) fn convert_field(
    column: &Column,
    token: &Token<'_>,
    builder: &mut ColumnBuilder,
    time: &TimeOptions,
    scratch: &mut Vec<u8>,
) -> Result<(), String> {
    convert(token, column.required, builder, time, scratch)
        .map_err(|(path, fault)| format!("`{}{path}`{fault}", column.name))
}

#[inline]
fn convert(
    token: &Token<'_>,
    required: bool,
    builder: &mut ColumnBuilder,
    time: &TimeOptions,
    scratch: &mut Vec<u8>,
) -> Result<(), Fault> {
    let problem = match token.kind {
        Kind::Null if required => return Err((String::new(), " is missing or null".to_owned())),
        Kind::Null => {
            builder.push_null();
            return Ok(());
        }
        _ if builder.kind().is_nested() => return convert_nested(token, builder, time),
        Kind::Nested if *builder.kind() != ColumnType::String => format!("is not {}", builder.kind()),
        _ => match token.unescaped(scratch).map(|text| builder.push(text, time)) {
            Some(Ok(())) => return Ok(()),
            Some(Err(problem)) => problem,
            None => "is not valid Unicode".to_owned(),
        },
    };
    Err(fault(token, &problem))
}

#[cold]
fn fault(token: &Token<'_>, problem: &str) -> Fault {
    let quote = if matches!(token.kind, Kind::String | Kind::Escaped) { "\"" } else { "" };
    let text = excerpt(&String::from_utf8_lossy(&token.text[..token.text.len().min(256)]));
    (String::new(), format!(": {quote}{text}{quote} {problem}"))
}

/// The values of an array, or those of an object with their names. `None` if the text is neither as asked.
fn members(text: &[u8], of_object: bool) -> Option<Vec<(Token<'_>, Token<'_>)>> {
    let (mut scanner, mut members) = (Scanner::new(text), Vec::new());
    let [opener, closer] = if of_object { *b"{}" } else { *b"[]" };
    let mut more = scanner.take(opener).then(|| !scanner.take(closer))?;
    while more {
        members.push((if of_object { scanner.name().ok()? } else { Token::NULL }, scanner.value(1).ok()?));
        more = scanner.has_more(closer).ok()?;
    }
    scanner.finish().ok().map(|()| members)
}

/// The value may also come as its JSON in a string, as it does in a record's key.
#[inline(never)]
fn convert_nested(token: &Token<'_>, builder: &mut ColumnBuilder, time: &TimeOptions) -> Result<(), Fault> {
    let (mut unescaped, scratch) = (Vec::new(), &mut Vec::new());
    builder.push_nested(|kind, parts| {
        let members =
            token.unescaped(&mut unescaped).and_then(|text| members(text, !matches!(kind, ColumnType::Array(_))));
        let members = members.ok_or_else(|| fault(token, &format!("is not {kind}")))?;
        let within = |step: String, (path, fault): Fault| (step + &path, fault);
        let ColumnType::Row(fields) = kind else {
            return members.iter().zip(1..).try_for_each(|((name, value), number)| {
                let mut tokens = [value, name].into_iter().zip(parts.iter_mut().rev());
                let converted = tokens.try_for_each(|(token, part)| convert(token, false, part, time, scratch));
                converted.map_err(|fault| within(format!("[{number}]"), fault))
            });
        };
        let mut found = vec![(&Token::NULL, false); fields.len()];
        for (name, value) in &members {
            let Some(name) = name.unescaped(scratch).and_then(|name| str::from_utf8(name).ok()) else { continue };
            if let Some(at) = fields
                .iter()
                .position(|field| is_like(&field.name, name))
                .filter(|at| !found[*at].1 || fields[*at].name == name)
            {
                found[at] = (value, fields[at].name == name);
            }
        }
        fields.iter().zip(found).zip(parts).try_for_each(|((field, (value, _)), part)| {
            convert(value, field.required, part, time, scratch)
                .map_err(|fault| within(format!(".{}", field.name), fault))
        })
    })
}
