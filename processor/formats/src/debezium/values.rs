//! Converts Kafka Connect's JSON encodings, such as numbers for dates and base64 for decimals, to their logical values.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use logmill_schemas::{Datum, Fault};
use logmill_text::EpochUnit::{Micros, Millis};
use logmill_text::json::{self, Kind, Member, Token};
use logmill_text::{numbers, timestamps};

use super::infinity;
use super::meaning::Meaning;
use crate::{Conventions, DecimalHandling};

const NO_UNIT: &str = "does not say its unit: state it in the table's source_units, as in 'COLUMN=ms' or 'COLUMN=us'";

/// The start of the placeholder that Debezium writes for a large value that an update did not change. The forms are
/// text, base64, an array of UUIDs and an array of numbers.
const PLACEHOLDERS: [&[u8]; 4] = [
    b"__debezium_unavailable_value",
    b"X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ==",
    b"b68a35a7-17ad-35b3-af2a-ae46edb4545a",
    b"95,95,100,101,98,101,122,105,117,109,95,117,110,",
];

pub(super) fn is_placeholder(text: &[u8]) -> bool {
    if !text.starts_with(b"[") && !text.starts_with(b"{") {
        return PLACEHOLDERS.contains(&text);
    }
    let inside = text.iter().filter(|byte| !br#"[{\" "#.contains(byte));
    PLACEHOLDERS.iter().any(|known| inside.clone().take(known.len()).eq(*known))
}

pub(super) struct Reading {
    pub conventions: Conventions,
    pub decimals: Option<DecimalHandling>,
}

fn count(token: &Token<'_>) -> Option<i64> {
    token.to_str().filter(|_| token.kind == Kind::Plain)?.parse().ok()
}

fn base64(token: &Token<'_>) -> Option<Vec<u8>> {
    BASE64_STANDARD.decode(&*token.to_str().filter(|text| token.is_string() && !text.is_empty())?).ok()
}

fn decimal(bytes: &[u8], scale: i32) -> Datum<'static> {
    let unscaled = numbers::from_signed_bytes(bytes);
    unscaled.map_or(Datum::Invalid("has more than 38 digits"), |unscaled| Datum::Decimal { unscaled, scale })
}

/// Parses a variable-scale decimal such as `{"scale":2,"value":"MDk="}`.
fn variable_decimal(token: &Token<'_>) -> Option<Datum<'static>> {
    let members = json::members(token.text, true)?;
    Some(decimal(&base64(&json::find(&members, "value")?)?, json::find(&members, "scale")?.to_str()?.parse().ok()?))
}

impl Reading {
    pub fn write_row<'a>(
        &self,
        members: &[Member<'_>],
        names: impl Iterator<Item = &'a str>,
        meaning: &Meaning,
        out: &mut Vec<u8>,
    ) -> Result<(), Fault> {
        out.push(b'{');
        for (at, (name, value)) in names.filter_map(|name| Some((name, json::find_field(members, name)?))).enumerate() {
            out.extend((at > 0).then_some(b','));
            json::write_string(out, name);
            out.push(b':');
            self.write(&value, meaning.of_field(name), out).map_err(|fault| fault.in_field(name))?;
        }
        out.push(b'}');
        Ok(())
    }

    pub fn write(&self, token: &Token<'_>, meaning: &Meaning, out: &mut Vec<u8>) -> Result<(), Fault> {
        let members = |of_object| json::members(token.text, of_object).filter(|_| token.kind == Kind::Nested);
        match meaning {
            _ if is_placeholder(token.text) => {
                return Err(Fault::new(
                    "is left out by the source: read it from a view of the table, or give the source REPLICA IDENTITY FULL",
                ));
            }
            Meaning::Json if token.is_string() => {
                let text = token.to_str().unwrap_or_default();
                Token::parse(text.as_bytes()).ok_or_else(|| Fault::of(token, "is not JSON"))?.write(out);
            }
            Meaning::Duration if let Some(micros) = count(token) => {
                out.push(b'"');
                numbers::write_decimal(out, micros.into(), 6);
                out.extend(b" seconds\"");
            }
            Meaning::Row(fields) if let Some(members) = members(true) => {
                self.write_row(&members, fields.iter().map(|(name, _)| name.as_str()), meaning, out)?;
            }
            Meaning::Array(item) if let Some(items) = members(false) => {
                out.push(b'[');
                for ((_, value), number) in items.iter().zip(1..) {
                    out.extend((number > 1).then_some(b','));
                    self.write(value, item, out).map_err(|fault| fault.in_item(number))?;
                }
                out.push(b']');
            }
            _ => match self.datum(token, meaning).map_err(|problem| Fault::of(token, problem))? {
                Some(datum) => infinity::bounded(datum).write_json(out)?,
                None => token.write(out),
            },
        }
        Ok(())
    }

    /// Converts a token to its logical value. Returns `None` if it needs no conversion.
    fn datum(&self, token: &Token<'_>, meaning: &Meaning) -> Result<Option<Datum<'static>>, String> {
        Ok(match (meaning, count(token)) {
            (Meaning::Date | Meaning::Local(_) | Meaning::IsoLocal | Meaning::Zoned, count)
                if let Some(is_late) = infinity::sign_of(token.text, count) =>
            {
                Some(infinity::bound(is_late, matches!(meaning, Meaning::Date)))
            }
            (Meaning::IsoLocal, None) if token.is_string() => {
                Some(Datum::Local(timestamps::parse_instant(token.text, &self.conventions)?))
            }
            (Meaning::Date, Some(days)) => Some(Datum::Date(days)),
            (Meaning::Time(unit), Some(count)) => {
                // Debezium uses microseconds unless the source is less precise. This range is over a day in millis.
                let is_micros = count == 0 || (86_400_001..=86_400_000_000).contains(&count);
                let unit = unit
                    .or(self.conventions.epoch_unit.filter(|unit| *unit != Millis || !is_micros))
                    .or(is_micros.then_some(Micros));
                Some(Datum::time(count, unit.ok_or(NO_UNIT)?.nanos()))
            }
            (Meaning::Local(Some(unit)), Some(count)) => Some(Datum::Local(unit.instant(count))),
            // A count this small would be taken for seconds, which Debezium never writes.
            (Meaning::Local(None), Some(0..10_000_000_000)) if self.conventions.epoch_unit.is_none() => {
                return Err(NO_UNIT.to_owned());
            }
            (Meaning::Local(None), Some(_)) => {
                Some(Datum::Local(timestamps::parse_instant(token.text, &self.conventions)?))
            }
            (Meaning::Instant, Some(count)) => Some(Datum::Instant(Millis.instant(count))),
            (Meaning::Decimal { scale }, _) => base64(token).map(|bytes| decimal(&bytes, *scale)),
            // `Infinity` is also valid base64, so it must be matched first.
            (Meaning::Number { scale: None }, _) if token.text == b"Infinity" => None,
            (Meaning::Number { .. }, _) if token.kind == Kind::Nested => variable_decimal(token),
            (Meaning::Number { scale }, _) if let Some(bytes) = base64(token) => match (self.decimals, scale) {
                (Some(DecimalHandling::String), _) => None,
                (Some(DecimalHandling::Precise), Some(scale)) => Some(decimal(&bytes, *scale)),
                (Some(DecimalHandling::Precise), None) => {
                    return Err(
                        "is a decimal in base64 without its scale: state the source's in the table's source_scales, \
                        as in 'COLUMN=2'"
                            .to_owned(),
                    );
                }
                (None, _) => {
                    return Err(
                        "may be a decimal in base64: set the table's decimal_handling to 'string' if the connector's \
                        decimal.handling.mode is that. Otherwise state the source's scale in source_scales, as in 'COLUMN=2'"
                            .to_owned(),
                    );
                }
            },
            _ => None,
        })
    }
}
