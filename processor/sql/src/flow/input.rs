//! One topic of a job, with each scan that the query makes of it. A record counts for all of them, or for none.

use arrow::array::{Array, AsArray};
use arrow::datatypes::{DataType, Int64Type};
use logmill_formats::{Column, EventNotes};
use logmill_runtime::{InputRecord, LatenessFilter, StepBuilder};
use logmill_types::Result;

use super::cell::{self, NULL};
use super::columns::CellWriter;
use super::rows::Rows;
use crate::expr::Expr;
use crate::functions::{StepClock, strict_cast, text_bytes};
use crate::operators::{SourceReader, SourceRows};
use crate::plan::graph::{Changes, Graph, Op, Scan};
use crate::table::{KeyReader, Record};

struct ScanReader {
    node: usize,
    plan: Scan,
    source: SourceReader,
    keys: Option<KeyReader>,
    /// Of the values that are computed.
    computed: Vec<Column>,
}

/// The keys of a keyed table's records.
#[derive(Default)]
struct Keys {
    columns: Vec<CellWriter>,
    /// The records that have none, in order.
    missing: Vec<usize>,
}

pub(super) struct Input(Vec<ScanReader>);

impl Input {
    pub fn new(graph: &Graph, input: usize, clock: &StepClock) -> Result<Self> {
        let mut scans = Vec::new();
        for (id, node) in graph.nodes.iter().enumerate() {
            let Op::Scan(scan) = &node.op else { continue };
            if scan.input != input {
                continue;
            }
            let columns = &node.columns[node.columns.len() - scan.calc.values.len()..];
            let (values, computed): (Vec<_>, _) = scan
                .calc
                .values
                .iter()
                .zip(columns)
                .filter_map(|(value, column)| Some((value.clone()?, column.clone())))
                .unzip();
            scans.push(ScanReader {
                node: id,
                source: SourceReader::new(&scan.source, graph.options, &scan.calc.filters, &values, clock)?,
                keys: scan
                    .changes
                    .as_ref()
                    .map(|changes| KeyReader::new(&changes.key, &scan.source.reading))
                    .transpose()?,
                plan: Scan::clone(scan),
                computed,
            });
        }
        Ok(Self(scans))
    }

    /// Reads at least the first of the records. Returns each scan's node and rows.
    pub fn read<'a>(
        &mut self,
        mut records: &'a [InputRecord<'a>],
        lateness: &mut LatenessFilter<'_>,
        step: &mut StepBuilder,
    ) -> Result<Vec<(usize, Rows)>> {
        let (mut read, mut keys) = (Vec::new(), Vec::new());
        for scan in &mut self.0 {
            records = read.push_mut(scan.source.read(records, lateness.partition(), step.registry())?).records;
        }
        for (scan, rows) in self.0.iter_mut().zip(&mut read) {
            let Some((reader, changes)) = scan.keys.as_mut().zip(scan.plan.changes.as_ref()) else {
                keys.push(Keys::default());
                continue;
            };
            let decoded =
                reader.columns(records.iter().map(|input| Record::of(input, lateness.partition())), step.registry())?;
            for (record, reason) in &decoded.refused {
                if !rows.events.is_truncation(*record) {
                    rows.reject(*record, reason.clone());
                }
            }
            let columns = CellWriter::all(decoded.rows.columns(), &changes.key.columns)?;
            keys.push(Keys { columns, missing: decoded.refused.into_iter().map(|(record, _)| record).collect() });
        }
        let Some((last, others)) = read.split_last_mut() else { return Ok(Vec::new()) };
        others.iter().for_each(|other| last.share_verdicts(other));
        let admitted = last.admit(lateness, step);

        let scans = self.0.iter().zip(&read).zip(&keys).map(|((scan, rows), keys)| {
            let values = CellWriter::all(&rows.values, &scan.computed)?;
            let out = match &scan.plan.changes {
                None => scan.insertions(rows, &values, &admitted),
                Some(changes) => scan.changes(changes, rows, (keys, &values), &admitted, lateness)?,
            };
            Ok((scan.node, out))
        });
        scans.collect()
    }
}

impl ScanReader {
    #[inline]
    fn write_values(&self, values: &[CellWriter], row: usize, out: &mut Vec<u8>) {
        let mut values = values.iter();
        for value in &self.plan.calc.values {
            match value.as_ref().and_then(|_| values.next()) {
                Some(value) => value.write(row, out),
                None => out.extend_from_slice(NULL),
            }
        }
    }

    fn write_event_notes(&self, notes: &EventNotes, record: usize, out: &mut Vec<u8>) {
        cell::put_int(out, notes.made_at[record]);
        cell::put_nested(out, |out| {
            for name in notes.unchanged_in(record) {
                let is_it =
                    |value: &Expr| value.as_column().is_some_and(|at| self.plan.source.columns[at].name == name);
                let values = (0i64..).zip(&self.plan.calc.values);
                values
                    .filter(|(_, value)| value.as_ref().is_some_and(is_it))
                    .for_each(|(at, _)| cell::put_int(out, at));
            }
        });
    }

    fn insertions(&self, rows: &SourceRows<'_>, values: &[CellWriter], admitted: &[bool]) -> Rows {
        let mut out = Rows::with_capacity(text_bytes(&rows.values) + rows.origins.len() * 8 * (1 + values.len()));
        for (row, _) in rows.origins.iter().enumerate().filter(|(_, record)| admitted.get(**record) == Some(&true)) {
            out.push_with(1, |out| self.write_values(values, row, out));
        }
        out
    }

    fn changes(
        &self,
        changes: &Changes,
        rows: &SourceRows<'_>,
        (keys, values): (&Keys, &[CellWriter]),
        admitted: &[bool],
        lateness: &LatenessFilter<'_>,
    ) -> Result<Rows> {
        let times = rows.exact_times.as_ref().filter(|_| changes.by_event_time);
        let times = times.map(|times| strict_cast(times, &DataType::Int64)).transpose()?;
        let times = times.as_ref().map(|times| times.as_primitive::<Int64Type>());
        let nanos_per_unit =
            self.plan.source.columns.first().map_or(1, |time| 1_000_000_000 / time.kind.units_per_second());
        let mut out = Rows::default();
        for (at, (input, is_admitted)) in rows.records.iter().zip(admitted).enumerate() {
            // Which of a view's passing rows are ever written depends on batching, so none may outlive one that fails.
            let takes_row_away =
                changes.key.from_record && lateness.has_passed(input) && keys.missing.binary_search(&at).is_err();
            if !is_admitted && !takes_row_away {
                continue;
            }
            // A delete has no event time, so it takes effect at its record's timestamp.
            let time = times.map_or(0, |times| match times.is_valid(at) {
                true => i128::from(times.value(at)) * i128::from(nanos_per_unit),
                false => i128::from(input.record.timestamp) * 1_000_000,
            });
            out.push_with(1, |out| {
                keys.columns.iter().for_each(|key| key.write(at, out));
                let version = [time, input.stored_at.into(), lateness.partition().into(), input.record.offset.into()];
                version.into_iter().for_each(|part| cell::put_int(out, part));
                if self.plan.source.reading.follows_events {
                    self.write_event_notes(&rows.events, at, out);
                }
                if let Some(row) = rows.origins.binary_search(&at).ok().filter(|_| *is_admitted) {
                    self.write_values(values, row, out);
                }
            });
        }
        Ok(out)
    }
}
