//! Decodes JSON records into Arrow columns. Only the requested columns are converted, so only they are checked.

use logmill_text::json::{Likeness, Scanned, Scanner, Token};
use logmill_types::registry::unframe;

use super::convert;
use crate::names::column_for;
use crate::rows::Rows;
use crate::{Column, Conventions, Decoded, FieldNames};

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
        let mut fields = vec![(Token::NULL, Likeness::Loose); columns.len()];
        self.rows.build(records, |record, builders, context| {
            finder.find_fields(record, &mut fields)?;
            for ((column, (token, _)), builder) in columns.iter().zip(&fields).zip(builders) {
                convert(token, column.required, builder, context).map_err(|fault| fault.in_field(&column.name))?;
            }
            Ok(())
        })
    }
}

impl Finder<'_> {
    /// Sets each column's token, and how closely the field's name matches the column's.
    fn find_fields<'a>(&mut self, record: &'a [u8], fields: &mut [(Token<'a>, Likeness)]) -> Result<(), String> {
        fields.fill((Token::NULL, Likeness::Loose));
        // Confluent's JSON Schema serializer writes plain JSON after the frame header.
        let framed = unframe(record);
        let mut scanner = Scanner::new(framed.map_or(record, |(_, body)| body));
        let scanned = scanner.take(b'{').then(|| self.scan_fields(&mut scanner, fields));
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

    fn scan_fields<'a>(&mut self, scanner: &mut Scanner<'a>, fields: &mut [(Token<'a>, Likeness)]) -> Scanned<()> {
        let (mut more, mut position) = (!scanner.take(b'}'), 0);
        while more {
            let wanted = match self.layout.get(position) {
                Some(remembered) if scanner.take_exactly(&remembered.written) => remembered.wanted,
                _ => self.learn_field(scanner, position)?,
            };
            let value = scanner.value(1)?;
            if let Some((column, likeness)) = wanted
                && likeness >= fields[column].1
            {
                fields[column] = (value, likeness);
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
