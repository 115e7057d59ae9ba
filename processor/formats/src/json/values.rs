//! Converts one JSON value, with everything nested in it, to its column's type.

use logmill_schemas::Fault;
use logmill_text::json::{Kind, Likeness, Token, members};

use crate::ColumnType;
use crate::column::ColumnBuilder;
use crate::names::column_for;
use crate::rows::Context;

/// Adds a token's value to `builder`. On failure, the caller must truncate the builder.
#[inline]
pub(crate) fn convert(
    token: &Token<'_>,
    required: bool,
    builder: &mut ColumnBuilder,
    context: &mut Context,
) -> Result<(), Fault> {
    let pushed = match token.kind {
        Kind::Null if required => return Err(Fault::missing()),
        Kind::Null => {
            builder.push_null();
            return Ok(());
        }
        _ if builder.kind().is_nested() => return convert_nested(token, builder, context),
        _ if matches!(builder.kind(), ColumnType::Json) => {
            builder.push(&super::embedded::read(token), &context.conventions)
        }
        Kind::Nested if *builder.kind() != ColumnType::String => Err(format!("is not {}", builder.kind())),
        _ => match token.unescaped(&mut context.scratch) {
            Some(text) if token.is_string() => builder.push_text(text, &context.conventions),
            Some(text) => builder.push(text, &context.conventions),
            None => Err("is not valid Unicode".to_owned()),
        },
    };
    pushed.map_err(|problem| Fault::of(token, problem))
}

/// Converts an array, a map or a row. It may also arrive as JSON inside a string, as it does in a record's key.
#[inline(never)]
fn convert_nested(token: &Token<'_>, builder: &mut ColumnBuilder, context: &mut Context) -> Result<(), Fault> {
    let mut unescaped = Vec::new();
    builder.push_nested(|kind, parts| {
        let members =
            token.unescaped(&mut unescaped).and_then(|text| members(text, !matches!(kind, ColumnType::Array(_))));
        let members = members.ok_or_else(|| Fault::of(token, format!("is not {kind}")))?;
        let ColumnType::Row(fields) = kind else {
            return members.iter().zip(1..).try_for_each(|((name, value), number)| {
                context.count_item(parts)?;
                let mut tokens = [value, name].into_iter().zip(parts.iter_mut().rev());
                let converted = tokens.try_for_each(|(token, part)| convert(token, false, part, context));
                converted.map_err(|fault| fault.in_item(number))
            });
        };
        let mut found = vec![(&Token::NULL, Likeness::Loose); fields.len()];
        for (name, value) in &members {
            let Some(name) = name.to_str() else { continue };
            if let Some((at, likeness)) = column_for(&name, fields, context.names.as_ref())
                && likeness >= found[at].1
            {
                found[at] = (value, likeness);
            }
        }
        fields.iter().zip(found).zip(parts).try_for_each(|((field, (value, _)), part)| {
            convert(value, field.required, part, context).map_err(|fault| fault.in_field(&field.name))
        })
    })
}
