//! The CSV format: one row per record, with no header. A nested value is written as JSON.

use logmill_schemas::Fault;
use logmill_text::csv::{quote_field, read_row};
use logmill_text::json::{self, Kind, Member, Token};
use logmill_types::units::counted;

use crate::json::{ColumnWriter, Unwritable, convert};
use crate::rows::Rows;
use crate::{ColumnType, Conventions, Decoded};

pub(crate) struct Decoder {
    rows: Rows,
    delimiter: u8,
    field_count: usize,
    /// The CSV field index of each column.
    positions: Vec<Option<usize>>,
}

impl Decoder {
    pub fn new(rows: Rows, delimiter: u8, fields: &[String]) -> Self {
        let positions = rows.columns.iter().map(|column| fields.iter().position(|it| *it == column.name)).collect();
        Self { rows, delimiter, field_count: fields.len(), positions }
    }

    pub fn decode<'a>(&self, records: impl ExactSizeIterator<Item = Option<&'a [u8]>>) -> Decoded {
        let mut fields = Vec::new();
        self.rows.build(records, |record, builders, context| {
            let split = read_row(record, self.delimiter, self.field_count, &mut fields);
            split
                .and_then(|()| check_count(fields.len(), self.field_count))
                .map_err(|reason| explain(record, reason))?;
            for ((column, position), builder) in self.rows.columns.iter().zip(&self.positions).zip(builders) {
                let text = position.and_then(|at| fields[at].as_deref());
                // A field holds a JSON column's text, and is not itself a JSON string.
                let kind = if matches!(column.kind, ColumnType::Json) { Kind::Plain } else { Kind::String };
                let token = text.map_or(Token::NULL, |text| Token { kind, text });
                convert(&token, column.required, builder, context).map_err(|fault| fault.in_field(&column.name))?;
            }
            Ok(())
        })
    }
}

#[cold]
fn explain(record: &[u8], reason: String) -> String {
    match json::members(record, true) {
        Some(_) => "it is JSON, as `logmill produce` makes of a CSV file: use format = 'json'".to_owned(),
        None => reason,
    }
}

fn check_count(found: usize, wanted: usize) -> Result<(), String> {
    let has = match found.cmp(&wanted) {
        std::cmp::Ordering::Equal => return Ok(()),
        std::cmp::Ordering::Less => counted(found as u64, "field"),
        std::cmp::Ordering::Greater => "more fields".to_owned(),
    };
    Err(format!("it has {has}, for {}: check the table's columns and its delimiter", counted(wanted as u64, "column")))
}

pub(crate) fn to_object(row: &[u8], delimiter: u8, names: &[String]) -> Result<Vec<u8>, String> {
    let (mut fields, mut object) = (Vec::new(), serde_json::Map::new());
    read_row(row, delimiter, names.len(), &mut fields)?;
    check_count(fields.len(), names.len())?;
    for (name, field) in names.iter().zip(&fields) {
        let text = field.as_deref().map(str::from_utf8).transpose();
        object.insert(name.clone(), text.map_err(|_| Fault::new("is not UTF-8").in_field(name))?.into());
    }
    Ok(serde_json::Value::Object(object).to_string().into_bytes())
}

/// Appends a row from the members of its JSON.
pub(crate) fn write(
    members: &[Member<'_>],
    delimiter: u8,
    names: &[String],
    conventions: &Conventions,
    out: &mut Vec<u8>,
) {
    let mut scratch = Vec::new();
    for (at, name) in names.iter().enumerate() {
        out.extend((at > 0).then_some(delimiter));
        let in_place = members.get(at).filter(|(own, _)| own.text == name.as_bytes()).map(|(_, value)| *value);
        if let Some(value) = in_place.or_else(|| json::find(members, name)).filter(|value| value.kind != Kind::Null) {
            let start = out.len();
            out.extend_from_slice(value.unescaped(&mut scratch).unwrap_or_default());
            finish_field(out, start, value.kind == Kind::Plain, delimiter, conventions);
        }
    }
}

/// For each of `fields`, returns the column that `write` takes its value from.
pub(crate) fn positions(fields: &[String], columns: &[&str]) -> Vec<Option<usize>> {
    let position = |(at, field): (usize, &String)| {
        let in_place = columns.get(at).filter(|own| *own == field && json::is_plain(own.as_bytes())).map(|_| at);
        let last = |matches: fn(&str, &str) -> bool| columns.iter().rposition(|own| matches(own, field));
        in_place.or_else(|| last(|own, field| own == field)).or_else(|| last(json::is_like))
    };
    fields.iter().enumerate().map(position).collect()
}

/// Appends a row from the column of each of its fields.
pub(crate) fn write_columns<'a>(
    columns: impl Iterator<Item = Option<&'a ColumnWriter>>,
    row: usize,
    delimiter: u8,
    conventions: &Conventions,
    out: &mut Vec<u8>,
) -> Result<(), Unwritable> {
    for (at, column) in columns.enumerate() {
        out.extend((at > 0).then_some(delimiter));
        if let Some(column) = column.filter(|column| !column.is_null(row)) {
            let start = out.len();
            column.write_text(row, out)?;
            finish_field(out, start, column.has_fractions(), delimiter, conventions);
        }
    }
    Ok(())
}

/// Turns the text from `start` on into a field.
#[inline]
fn finish_field(out: &mut Vec<u8>, start: usize, is_number: bool, delimiter: u8, conventions: &Conventions) {
    if let Some(separator) = conventions.decimal_separator.filter(|_| is_number) {
        out[start..].iter_mut().filter(|byte| **byte == b'.').for_each(|point| *point = separator);
    }
    quote_field(out, start, delimiter);
}
