//! The CSV format: one row per record, with no header. A nested value is written as JSON.

use logmill_schemas::Fault;
use logmill_text::csv::{read_row, write_field};
use logmill_text::json::{self, Kind, Member, Token};
use logmill_types::units::counted;

use crate::json::convert;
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

pub(crate) fn write(members: &[Member<'_>], delimiter: u8, names: &[String], conventions: &Conventions) -> Vec<u8> {
    let (mut row, mut scratch) = (Vec::new(), Vec::new());
    for (at, name) in names.iter().enumerate() {
        row.extend((at > 0).then_some(delimiter));
        let in_place = members.get(at).filter(|(own, _)| own.text == name.as_bytes()).map(|(_, value)| *value);
        let value = in_place.or_else(|| json::find(members, name)).unwrap_or(Token::NULL);
        match (value.kind, conventions.decimal_separator) {
            (Kind::Null, _) => {}
            (Kind::Plain, Some(separator)) => {
                let text: Vec<_> =
                    value.text.iter().map(|byte| if *byte == b'.' { separator } else { *byte }).collect();
                write_field(&mut row, &text, delimiter);
            }
            _ => write_field(&mut row, value.unescaped(&mut scratch).unwrap_or_default(), delimiter),
        }
    }
    row
}
