//! Decodes JSON records into Arrow columns. Only the requested columns are converted, so only they are checked.

use logmill_text::json::{Hint, Likeness, Scanned, Scanner, Token};
use logmill_types::registry::unframe;

use super::convert;
use crate::names::column_for;
use crate::rows::{Context, Rows};
use crate::{Column, ColumnBuilder, Conventions, Decoded, FieldNames};

/// Bounds what is remembered of a record's layout.
const MAX_REMEMBERED_FIELDS: usize = 256;
const MAX_REMEMBERED_NAME_BYTES: usize = 256;

/// A field's column, and how closely their names match. If several fields match one column, the closest wins.
type Match = (usize, Likeness);

/// A field of the previous record, with its name as written up to the colon. The next record most likely repeats it.
struct Remembered {
    written: Vec<u8>,
    wanted: Option<Match>,
}

/// The value that a record has for a column.
#[derive(Clone, Copy)]
struct Field<'a> {
    token: Token<'a>,
    hint: Hint,
    /// How closely the field's name matches the column's.
    likeness: Likeness,
}

impl Field<'_> {
    const ABSENT: Self = Self { token: Token::NULL, hint: Hint::None, likeness: Likeness::Loose };
}

pub struct Decoder {
    rows: Rows,
    layout: Vec<Remembered>,
    /// For each column, whether any record has had its field.
    found: Vec<bool>,
}

/// Finds the columns' fields in one record after another.
struct Finder<'a> {
    columns: &'a [Column],
    names: Option<&'a FieldNames>,
    layout: &'a mut Vec<Remembered>,
    found: &'a mut [bool],
}

impl Decoder {
    pub fn new(columns: Vec<Column>, conventions: Conventions) -> Self {
        Self { found: vec![false; columns.len()], rows: Rows::new(columns, conventions), layout: Vec::new() }
    }

    pub(crate) fn fields_found(&self) -> Vec<(&Column, bool)> {
        self.rows.columns.iter().zip(self.found.iter().copied()).collect()
    }

    pub(crate) fn with_names(self, names: Option<FieldNames>) -> Self {
        Self { rows: self.rows.with_names(names), ..self }
    }

    pub fn decode<'a>(&mut self, records: impl ExactSizeIterator<Item = Option<&'a [u8]>>) -> Decoded {
        let (columns, names) = (&self.rows.columns, self.rows.names.as_ref());
        let mut finder = Finder { columns, names, layout: &mut self.layout, found: &mut self.found };
        let mut fields = vec![Field::ABSENT; columns.len()];
        self.rows.build(records, |record, builders, context| finder.read(record, &mut fields, builders, context))
    }
}

impl Finder<'_> {
    /// Adds the record's value for each column to that column's builder.
    fn read<'a>(
        &mut self,
        record: &'a [u8],
        fields: &mut [Field<'a>],
        builders: &mut [ColumnBuilder],
        context: &mut Context,
    ) -> Result<(), String> {
        self.find_fields(record, fields)?;
        for ((column, field), builder) in self.columns.iter().zip(&*fields).zip(builders) {
            if !builder.push_hinted(field.token.text, field.hint, &context.conventions) {
                convert(&field.token, column.required, builder, context)
                    .map_err(|fault| fault.in_field(&column.name))?;
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn find_fields<'a>(&mut self, record: &'a [u8], fields: &mut [Field<'a>]) -> Result<(), String> {
        fields.fill(Field::ABSENT);
        // Confluent's JSON Schema serializer writes plain JSON after the frame header.
        let framed = unframe(record);
        let mut scanner = Scanner::new(framed.map_or(record, |(_, body)| body));
        let scanned = if scanner.take(b'{') { Some(self.scan_fields(&mut scanner, fields)) } else { None };
        match (scanned, framed) {
            (Some(Ok(())), _) => Ok(()),
            (_, Some((id, _))) => Err(format!(
                "it is not JSON, and names schema {id}: set the table's format to 'avro-confluent' or 'protobuf'"
            )),
            (None, _) => Err("it is not a JSON object".to_owned()),
            (Some(Err(expected)), _) => {
                Err(format!("it is not valid JSON: expected {expected} at byte {}", scanner.at + 1))
            }
        }
    }

    #[inline(always)]
    fn scan_fields<'a>(&mut self, scanner: &mut Scanner<'a>, fields: &mut [Field<'a>]) -> Scanned<()> {
        let (mut more, mut position) = (!scanner.take(b'}'), 0);
        while more {
            let wanted = match self.layout.get(position) {
                Some(remembered) if scanner.take_exactly(&remembered.written) => remembered.wanted,
                _ => scanner.aside(|scanner| self.learn_field(scanner, position))?,
            };
            let (token, hint) = scanner.hinted_value(1)?;
            if let Some((column, likeness)) = wanted
                && likeness >= fields[column].likeness
            {
                fields[column] = Field { token, hint, likeness };
            }
            more = scanner.has_more(b'}')?;
            position += 1;
        }
        scanner.finish()
    }

    #[inline(never)]
    fn learn_field(&mut self, scanner: &mut Scanner<'_>, position: usize) -> Scanned<Option<Match>> {
        let (start, mut scratch) = (scanner.at, Vec::new());
        let name = scanner.name()?.unescaped(&mut scratch).and_then(|name| str::from_utf8(name).ok());
        let wanted = name.and_then(|name| column_for(name, self.columns, self.names));
        wanted.iter().for_each(|(column, _)| self.found[*column] = true);

        let written = scanner.since(start);
        let is_short = written.len() <= MAX_REMEMBERED_NAME_BYTES;
        if is_short && position == self.layout.len() && position < MAX_REMEMBERED_FIELDS {
            self.layout.push(Remembered { written: written.to_vec(), wanted });
        } else if is_short && let Some(remembered) = self.layout.get_mut(position) {
            written.clone_into(&mut remembered.written);
            remembered.wanted = wanted;
        }
        Ok(wanted)
    }
}
