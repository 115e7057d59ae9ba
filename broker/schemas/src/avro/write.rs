//! Encodes values in Avro's binary encoding.

use std::borrow::Cow;

use logmill_text::json::{Kind, Scanner, Token, members};
use logmill_text::numbers::to_signed_bytes;
use logmill_text::{Conventions, timestamps};
use logmill_types::varint;

use super::{Meaning, RecordType, Schema, Type, TypeId};
use crate::binary::TOO_DEEP;
use crate::limits::{MAX_DEPTH, MAX_TRIALS};
use crate::source::Source;
use crate::{Cell, Fault, scalars};

pub(super) fn put_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    varint::write_signed(out, bytes.len() as i64);
    out.extend_from_slice(bytes);
}

struct Writer<'a> {
    schema: &'a Schema,
    conventions: &'a Conventions,
    out: &'a mut Vec<u8>,
    failed_trials: usize,
}

impl Schema {
    pub fn write(&self, value: &Source<'_>, conventions: &Conventions, out: &mut Vec<u8>) -> Result<(), Fault> {
        Writer { schema: self, conventions, out, failed_trials: 0 }.value(self.root, value, 0)
    }
}

/// Whether JSON would print a value of this type as this kind of token.
fn is_natural(branch: &Type, token: &Token<'_>) -> bool {
    let is_boolean = matches!(token.text, b"true" | b"false");
    let is_number = token.kind == Kind::Plain && !is_boolean;
    match branch {
        Type::Null => token.kind == Kind::Null,
        Type::Boolean => token.kind == Kind::Plain && is_boolean,
        Type::Int(Meaning::Plain) | Type::Long(Meaning::Plain) | Type::Float | Type::Double => is_number,
        Type::Bytes(Meaning::Decimal { .. } | Meaning::AnyDecimal) => is_number,
        Type::Fixed { meaning: Meaning::Decimal { .. }, .. } => is_number,
        Type::Record(of) if of.is_decimal => is_number,
        Type::Array(_) | Type::Map(_) | Type::Record(_) => token.kind == Kind::Nested,
        _ => token.is_string(),
    }
}

/// Ranks a union branch for a token. Lower ranks are tried first, so no digit is lost if a branch could keep it.
fn preference(branch: &Type, token: &Token<'_>) -> u8 {
    match branch {
        _ if !is_natural(branch, token) => 3,
        Type::Float => 2,
        Type::Double => 1,
        _ => 0,
    }
}

impl Writer<'_> {
    fn value(&mut self, id: TypeId, value: &Source<'_>, depth: usize) -> Result<(), Fault> {
        let mut kind = self.schema.get(id);
        if let Type::Union(branches) = kind
            && let Some(at) = self.only_branch(branches, value)
        {
            varint::write_signed(self.out, at as i64);
            kind = self.schema.get(branches[at]);
        }
        match kind {
            _ if depth > MAX_DEPTH => return Err(TOO_DEEP.into()),
            Type::Null if value.is_null() => {}
            Type::Null => return Err(value.fault("is not null")),
            Type::Boolean => self.out.push(scalars::boolean(value)?.into()),
            Type::Int(meaning) => self.number(value, *meaning, true)?,
            Type::Long(meaning) => self.number(value, *meaning, false)?,
            Type::Float => self.out.extend((scalars::float(value, true)? as f32).to_le_bytes()),
            Type::Double => self.out.extend(scalars::float(value, false)?.to_le_bytes()),
            Type::String(_) => put_bytes(self.out, scalars::text(value)?.as_bytes()),
            Type::Bytes(meaning) => put_bytes(self.out, &binary(value, *meaning)?),
            Type::Fixed { size, meaning, .. } => {
                let bytes = binary(value, *meaning)?;
                let may_be_shorter = matches!(meaning, Meaning::Decimal { .. }) && *size <= 1024;
                let padding = (*size as usize).checked_sub(bytes.len()).filter(|it| *it == 0 || may_be_shorter);
                let padding = padding.ok_or_else(|| value.fault(format!("does not fit {size} bytes exactly")))?;
                let sign = if bytes.first().is_some_and(|first| *first >= 0x80) { 0xff } else { 0 };
                self.out.extend(std::iter::repeat_n(sign, padding).chain(bytes.iter().copied()));
            }
            Type::Enum { name, symbols, .. } => {
                let text = scalars::text(value)?;
                let unknown = || value.fault(format!("is not a symbol of `{}`", name.full));
                let at = symbols.iter().position(|symbol| *symbol == text).ok_or_else(unknown)?;
                varint::write_signed(self.out, at as i64);
            }
            Type::Array(item) => self.items(*item, value, false, depth)?,
            Type::Map(item) => self.items(*item, value, true, depth)?,
            Type::Union(branches) => value.with_token(|token| self.branch(branches, token, depth))?,
            Type::Record(of) if of.is_decimal => {
                let (unscaled, scale) = scalars::any_decimal(value)?;
                varint::write_signed(self.out, scale.into());
                put_bytes(self.out, &to_signed_bytes(unscaled));
            }
            Type::Record(of) => self.record(of, value, depth)?,
        }
        Ok(())
    }

    #[inline(always)]
    fn number(&mut self, value: &Source<'_>, meaning: Meaning, is_int: bool) -> Result<(), Fault> {
        let conventions = self.conventions;
        let number = match meaning {
            Meaning::Date if value.is_string() => scalars::date(value, conventions)?.into(),
            Meaning::Time(unit) if value.is_string() => scalars::time(value)? / unit.nanos(),
            Meaning::Instant(unit) | Meaning::Local(unit) if value.is_string() => {
                let instant = scalars::instant(value, &Conventions { epoch_unit: Some(unit), ..*conventions })?;
                let is_local = meaning == Meaning::Local(unit);
                let count = unit.count(if is_local { timestamps::to_local(instant, conventions) } else { instant });
                count.ok_or_else(|| value.fault("does not fit a long"))?
            }
            _ if is_int => scalars::integer(value, scalars::INT, "an int")? as i64,
            _ => scalars::integer(value, scalars::LONG, "a long")? as i64,
        };
        varint::write_signed(self.out, number);
        Ok(())
    }

    fn items(&mut self, item: TypeId, value: &Source<'_>, is_map: bool, depth: usize) -> Result<(), Fault> {
        value.with_items(is_map, |items| {
            if items.count() > 0 {
                varint::write_signed(self.out, items.count() as i64);
            }
            for at in 0..items.count() {
                if is_map {
                    put_bytes(self.out, scalars::text(&items.key(at))?.as_bytes());
                }
                self.value(item, &items.value(at), depth + 1).map_err(|fault| fault.in_item(at + 1))?;
            }
            self.out.push(0);
            Ok(())
        })
    }

    /// Returns the branch for a cell if no other could be tried. That is so if the union has only one besides `null`,
    /// the cell is not NULL, and its JSON cannot be a tagged value.
    #[inline]
    fn only_branch(&self, branches: &[TypeId], value: &Source<'_>) -> Option<usize> {
        let needs_json = match value {
            Source::Json(_) | Source::Cell(Cell::Null | Cell::Other | Cell::Map { count: 1, .. }, ..) => true,
            Source::Cell(Cell::Row(names), ..) => names.count() == 1,
            Source::Cell(..) => false,
        };
        let is_null = |branch: TypeId| matches!(self.schema.get(branch), Type::Null);
        match *branches {
            [first, second] if !needs_json && is_null(first) != is_null(second) => Some(is_null(first).into()),
            _ => None,
        }
    }

    /// Recognizes a tagged union value such as `{"long": 5}`, unless the object could be a map or record branch.
    fn named_branch<'t>(&self, branches: &[TypeId], text: &'t [u8]) -> Option<(usize, Token<'t>)> {
        let kinds = || branches.iter().map(|branch| self.schema.get(*branch));
        let mut scanner = Scanner::new(text);
        let name = scanner.take(b'{').then(|| scanner.name().ok()?.to_str())??;
        let at = kinds().position(|kind| kind.label() == name)?;
        let could_be_it = |kind: &Type| match kind {
            Type::Record(of) => of.record.position(&name).is_some(),
            other => matches!(other, Type::Map(_)),
        };
        let [(_, inner)] = members(text, true)?[..] else { return None };
        (self.schema.has_several_records(branches) || !kinds().any(could_be_it)).then_some((at, inner))
    }

    /// Writes the first union branch that the value fits. Branches that match its JSON type are tried first.
    fn branch(&mut self, branches: &[TypeId], token: &Token<'_>, depth: usize) -> Result<(), Fault> {
        // A column holds a tagged value as text only if its union has several types. Any other text is just text.
        let has_several = || branches.iter().filter(|it| !matches!(self.schema.get(**it), Type::Null)).count() > 1;
        let may_be_tagged = token.text.starts_with(b"{") && (!token.is_string() || has_several());
        let text = if may_be_tagged { token.to_str().unwrap_or_default() } else { "".into() };
        if let Some((at, inner)) = self.named_branch(branches, text.as_bytes()) {
            varint::write_signed(self.out, at as i64);
            return self.value(branches[at], &Source::Json(inner), depth + 1);
        }
        let (start, mut first_fault) = (self.out.len(), None);
        for turn in 0..4 {
            for (at, branch) in (0..).zip(branches) {
                let kind = self.schema.get(*branch);
                if preference(kind, token) != turn || matches!(kind, Type::Null) != (token.kind == Kind::Null) {
                    continue;
                }
                if let Type::Record(of) = kind
                    && self.schema.has_several_records(branches)
                {
                    let problem = format!(r#"does not name its record, as {{"{}": …}} would"#, of.name.full);
                    first_fault.get_or_insert_with(|| Fault::of(token, problem));
                    continue;
                }
                varint::write_signed(self.out, at);
                let Err(fault) = self.value(*branch, &Source::Json(*token), depth) else { return Ok(()) };
                self.failed_trials += 1 + token.text.len() / 64;
                if self.failed_trials > 4 * MAX_TRIALS {
                    return Err(fault);
                }
                first_fault.get_or_insert(fault);
                self.out.truncate(start);
            }
        }
        let unfit = || if token.kind == Kind::Null { Fault::missing() } else { Fault::of(token, "is not null") };
        Err(first_fault.unwrap_or_else(unfit))
    }

    fn record(&mut self, of: &RecordType, value: &Source<'_>, depth: usize) -> Result<(), Fault> {
        value.with_fields(&of.record, |fields| {
            for at in 0..of.record.fields.len() {
                match (&fields.get(at), &of.defaults[at]) {
                    (None, Some(Ok(default))) => self.out.extend_from_slice(default),
                    (None, Some(Err(problem))) => {
                        let problem = format!("is missing, and {problem}: give it a value, or correct the schema");
                        return Err(Fault::new(problem).in_field(&of.record.fields[at].name));
                    }
                    (value, _) => self
                        .value(of.types[at], value.as_ref().unwrap_or(&Source::NULL), depth + 1)
                        .map_err(|fault| fault.in_field(&of.record.fields[at].name))?,
                }
            }
            Ok(())
        })
    }
}

fn binary<'a>(value: &Source<'a>, meaning: Meaning) -> Result<Cow<'a, [u8]>, Fault> {
    Ok(Cow::Owned(match meaning {
        Meaning::Decimal { precision, scale } => to_signed_bytes(scalars::decimal(value, precision, scale as u64)?),
        Meaning::AnyDecimal => {
            let ((unscaled, scale), mut bytes) = (scalars::any_decimal(value)?, Vec::new());
            put_bytes(&mut bytes, &to_signed_bytes(unscaled));
            varint::write_signed(&mut bytes, scale.into());
            bytes
        }
        Meaning::Uuid => {
            let digits = scalars::text(value)?.replace('-', "");
            let uuid = u128::from_str_radix(&digits, 16).ok().filter(|_| digits.len() == 32 && !digits.contains('+'));
            uuid.ok_or_else(|| value.fault("is not a UUID"))?.to_be_bytes().into()
        }
        _ => return scalars::bytes(value),
    }))
}
