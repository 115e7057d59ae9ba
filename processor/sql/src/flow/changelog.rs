//! Turns the records of a keyed table into the rows that [`Changes`] describes.

use arrow::array::{Array, AsArray};
use arrow::datatypes::{DataType, Int64Type};
use logmill_formats::EventNotes;
use logmill_runtime::LatenessFilter;
use logmill_types::Result;
use logmill_types::registry::Registry;

use super::rows::{Columns, Rows};
use super::source::{SourceRows, Verdicts};
use crate::cell;
use crate::cell::columns::CellWriter;
use crate::expr::Expr;
use crate::functions::strict_cast;
use crate::plan::{Changes, Scan};
use crate::table::{KeyReader, Record};

pub(super) struct Changelog {
    scan: Scan,
    plan: Changes,
    reader: KeyReader,
    /// The keys of the records that were read last.
    keys: Vec<CellWriter>,
    /// Those of the records that have none, in order.
    keyless: Vec<usize>,
}

impl Changelog {
    pub fn new(scan: &Scan, plan: &Changes) -> Result<Self> {
        let reader = KeyReader::new(&plan.key, &scan.source.reading)?;
        Ok(Self { scan: scan.clone(), plan: plan.clone(), reader, keys: Vec::new(), keyless: Vec::new() })
    }

    /// Decodes the keys of the records, and rejects those that have none.
    pub fn read_keys(
        &mut self,
        verdicts: &mut Verdicts<'_>,
        events: &EventNotes,
        partition: u32,
        registry: &Registry,
    ) -> Result<()> {
        let decoded = self.reader.columns(verdicts.records.iter().map(|it| Record::of(it, partition)), registry)?;
        self.keys = CellWriter::all(decoded.rows.columns(), &self.plan.key.columns)?;
        self.keyless = decoded.refused.iter().map(|(record, _)| *record).collect();
        let refused = decoded.refused.into_iter().filter(|(record, _)| !events.is_truncation(*record));
        refused.for_each(|(record, reason)| verdicts.reject(record, reason));
        Ok(())
    }

    fn write_event_notes(&self, notes: &EventNotes, record: usize, out: &mut Vec<u8>) {
        cell::put_int(out, notes.made_at[record]);
        cell::put_nested(out, |out| {
            for name in notes.unchanged_in(record) {
                let is_it =
                    |value: &Expr| value.as_column().is_some_and(|at| self.scan.source.columns[at].name == name);
                let values = (0i64..).zip(&self.scan.calc.values);
                values
                    .filter(|(_, value)| value.as_ref().is_some_and(is_it))
                    .for_each(|(at, _)| cell::put_int(out, at));
            }
        });
    }

    pub fn rows(
        &mut self,
        (rows, values, events): (&SourceRows, &Columns, &EventNotes),
        (verdicts, admitted): (&Verdicts<'_>, &[bool]),
        lateness: &LatenessFilter<'_>,
    ) -> Result<Rows> {
        let times = rows.times.as_ref().filter(|_| self.plan.by_event_time);
        let times = times.map(|times| strict_cast(times, &DataType::Int64)).transpose()?;
        let times = times.as_ref().map(|times| times.as_primitive::<Int64Type>());
        let nanos_per_unit =
            self.scan.source.columns.first().map_or(1, |time| 1_000_000_000 / time.kind.units_per_second());
        let (keys, mut out) = (std::mem::take(&mut self.keys), Rows::default());
        for (at, (input, is_admitted)) in verdicts.records.iter().zip(admitted).enumerate() {
            // Which of a view's passing rows are ever written depends on batching, so none may outlive one that fails.
            let takes_row_away =
                self.plan.key.from_record && lateness.has_passed(input) && self.keyless.binary_search(&at).is_err();
            if !is_admitted && !takes_row_away {
                continue;
            }
            // A delete has no event time, so it takes effect at its record's timestamp.
            let time = times.map_or(0, |times| match times.is_valid(at) {
                true => i128::from(times.value(at)) * i128::from(nanos_per_unit),
                false => i128::from(input.record.timestamp) * 1_000_000,
            });
            out.push_with(1, |out| {
                keys.iter().for_each(|key| key.write(at, out));
                let version = [time, input.stored_at.into(), lateness.partition().into(), input.record.offset.into()];
                version.into_iter().for_each(|part| cell::put_int(out, part));
                if self.scan.source.reading.follows_events {
                    self.write_event_notes(events, at, out);
                }
                if let Some(row) = rows.origins.binary_search(&at).ok().filter(|_| *is_admitted) {
                    values.write(0..values.width(), row, out);
                }
            });
        }
        Ok(out)
    }
}
