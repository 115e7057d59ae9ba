//! Writes the rows of COPY TO. As in PostgreSQL, each row is one message, and drivers rely on that.

use logmill_engine::connection::SqlValue;

use super::{Layout, Options, SIGNATURE};
use crate::failure::Outcome;
use crate::types::{Column, Format};

pub(crate) struct CopyWriter<'a> {
    options: &'a Options,
    columns: &'a [Column],
    force_quote: Vec<bool>,
    /// Whether the binary format's header has been written. It shares a message with whatever follows it.
    has_signature: bool,
    field: Vec<u8>,
}

impl<'a> CopyWriter<'a> {
    pub fn new(options: &'a Options, columns: &'a [Column]) -> Outcome<Self> {
        let force_quote = options.force_quote.selects(columns)?;
        Ok(Self { options, columns, force_quote, has_signature: false, field: Vec::new() })
    }

    /// Returns the line of column names, if the options ask for one.
    pub fn header(&self) -> Option<Vec<u8>> {
        let mut out = self.options.has_header.then(Vec::new)?;
        for (at, column) in self.columns.iter().enumerate() {
            out.extend((at > 0).then_some(self.options.delimiter));
            self.write_field(&mut out, column.name.as_bytes(), false);
        }
        out.push(b'\n');
        Some(out)
    }

    /// Returns the end of the binary format.
    pub fn trailer(&mut self) -> Option<Vec<u8>> {
        let mut out = (self.options.layout == Layout::Binary).then(Vec::new)?;
        self.begin_binary_row(&mut out, u16::MAX);
        Some(out)
    }

    fn begin_binary_row(&mut self, out: &mut Vec<u8>, fields: u16) {
        if !std::mem::replace(&mut self.has_signature, true) {
            out.extend_from_slice(SIGNATURE);
            out.extend([0; 8]);
        }
        out.extend(fields.to_be_bytes());
    }

    pub fn write_row(&mut self, out: &mut Vec<u8>, row: &[SqlValue]) -> Outcome {
        let mut fields = self.columns.iter().zip(row);
        if self.options.layout == Layout::Binary {
            self.begin_binary_row(out, row.len() as u16);
            return fields.try_for_each(|(column, value)| column.kind.write_field(out, value, Format::Binary));
        }
        for (at, (column, value)) in fields.enumerate() {
            out.extend((at > 0).then_some(self.options.delimiter));
            if matches!(value, SqlValue::Null) {
                out.extend_from_slice(self.options.null.as_bytes());
            } else {
                self.field.clear();
                column.kind.write(&mut self.field, value, Format::ExactText)?;
                self.write_field(out, &self.field, self.force_quote[at]);
            }
        }
        out.push(b'\n');
        Ok(())
    }

    fn write_field(&self, out: &mut Vec<u8>, text: &[u8], force_quote: bool) {
        let Options { layout, delimiter, quote, escape, .. } = *self.options;
        if layout == Layout::Text {
            for &byte in text {
                match byte {
                    8..=13 => out.extend([b'\\', b"btnvfr"[usize::from(byte - 8)]]),
                    _ if byte == b'\\' || byte == delimiter => out.extend([b'\\', byte]),
                    _ => out.push(byte),
                }
            }
            return;
        }
        let is_marker = text == self.options.null.as_bytes() || self.columns.len() == 1 && text == b"\\.";
        if !force_quote && !is_marker && !text.iter().any(|byte| [delimiter, quote, b'\n', b'\r'].contains(byte)) {
            return out.extend_from_slice(text);
        }
        out.push(quote);
        for byte in text {
            out.extend([quote, escape].contains(byte).then_some(escape));
            out.push(*byte);
        }
        out.push(quote);
    }
}
