//! One topic of a job, with each scan that the query makes of it. A record counts for all of them, or for none.

use logmill_engine::Stop;
use logmill_formats::{Column, Decoded};
use logmill_runtime::{InputRecord, LatenessFilter, StepBuilder};
use logmill_types::Result;

use super::changelog::Changelog;
use super::rows::{Columns, Rows};
use super::source::{SourceReader, SourceRows, Verdicts};
use super::writer::Writer;
use crate::cell::columns::CellWriter;
use crate::functions::{StepClock, text_bytes};
use crate::plan::{Op, Plan, Source};
use crate::table::{Record, RecordDecoder, include_column};

struct ScanReader {
    node: usize,
    /// Its position among the input's decoders.
    decoder: usize,
    source: SourceReader,
    changelog: Option<Changelog>,
    /// The column of each value, unless the value is pruned.
    values: Vec<Option<Column>>,
}

/// What a scan has made of some records.
pub(super) enum Scanned {
    Insertions(Columns),
    Changes(Rows),
}

pub(super) struct Input {
    /// The scans of one table share a decoder.
    decoders: Vec<RecordDecoder>,
    scans: Vec<ScanReader>,
    /// Falls while records make too much text, and rises again.
    records_at_once: usize,
}

/// Some records, with the decoders' columns and each scan's rows.
struct Read<'a> {
    verdicts: Verdicts<'a>,
    decoded: Vec<Decoded>,
    rows: Vec<SourceRows>,
}

impl Input {
    pub fn new(plan: &Plan, input: usize, clock: &StepClock) -> Result<Self> {
        let (mut tables, mut scans) = (Vec::<(&Source, Vec<Column>)>::new(), Vec::new());
        for (id, node) in plan.nodes.iter().enumerate() {
            let Op::Scan(scan) = &node.op else { continue };
            if scan.input != input {
                continue;
            }
            let source = &scan.source;
            let is_alike = |(other, _): &(&Source, _)| other.table == source.table && other.reading == source.reading;
            let decoder = tables.iter().position(is_alike).unwrap_or(tables.len());
            tables.resize(tables.len().max(decoder + 1), (source, Vec::new()));
            let decoded = source.columns.iter().map(|column| include_column(&mut tables[decoder].1, column)).collect();

            let columns = &node.columns[node.columns.len() - scan.calc.values.len()..];
            let values = scan.calc.values.iter().zip(columns).map(|(value, it)| value.as_ref().map(|_| it.clone()));
            let exprs: Vec<_> = scan.calc.values.iter().flatten().cloned().collect();
            scans.push(ScanReader {
                node: id,
                decoder,
                source: SourceReader::new((source, decoded), plan.options, &scan.calc.filters, &exprs, clock)?,
                changelog: scan.changes.as_ref().map(|changes| Changelog::new(scan, changes)).transpose()?,
                values: values.collect(),
            });
        }
        let decoders = tables.into_iter().map(|(source, columns)| RecordDecoder::new(&source.reading, columns));
        Ok(Self { decoders: decoders.collect::<Result<_>>()?, scans, records_at_once: usize::MAX })
    }

    /// Reads at least the first of the records.
    fn read<'a>(&mut self, records: &'a [InputRecord<'a>], partition: u32, step: &StepBuilder) -> Result<Read<'a>> {
        loop {
            let mut verdicts = Verdicts::new(&records[..records.len().min(self.records_at_once)]);
            let records = verdicts.records.iter().map(|input| Record::of(input, partition));
            let decoded = self.decoders.iter_mut().map(|decoder| decoder.decode(records.clone(), step.registry()));
            let decoded = decoded.collect::<Result<Vec<_>>>()?;
            let rows = self.scans.iter().map(|scan| scan.source.read(&decoded[scan.decoder], &mut verdicts));
            if let Some(rows) = rows.collect::<Result<_>>()? {
                self.records_at_once = self.records_at_once.saturating_add(1 + self.records_at_once / 4);
                return Ok(Read { verdicts, decoded, rows });
            }
            self.records_at_once = verdicts.records.len() / 2;
        }
    }

    /// Reads at least the first of the records. Returns each scan's node and rows.
    pub fn scan<'a>(
        &mut self,
        records: &'a [InputRecord<'a>],
        lateness: &mut LatenessFilter<'_>,
        step: &mut StepBuilder,
    ) -> Result<Vec<(usize, Scanned)>> {
        let Read { mut verdicts, decoded, rows } = self.read(records, lateness.partition(), step)?;
        for scan in &mut self.scans {
            let Some(changelog) = &mut scan.changelog else { continue };
            changelog.read_keys(&mut verdicts, &decoded[scan.decoder].events, lateness.partition(), step.registry())?;
        }
        let admitted = verdicts.admit(lateness, step);
        let scanned = self.scans.iter_mut().zip(rows).map(|(scan, rows)| {
            let mut arrays = rows.values.iter();
            let writer = |column: &Option<Column>| {
                column.as_ref().and_then(|it| Some(CellWriter::new(arrays.next()?, &it.kind)))
            };
            let values = scan.values.iter().map(writer).map(Option::transpose).collect::<Result<_>>()?;
            let kept = (0..rows.origins.len()).filter(|row| admitted[rows.origins[*row]]).collect();
            let columns = Columns { values, rows: kept, text_bytes: text_bytes(&rows.values) };
            let events = &decoded[scan.decoder].events;
            Ok(match &mut scan.changelog {
                None => (scan.node, Scanned::Insertions(columns)),
                Some(it) => {
                    (scan.node, Scanned::Changes(it.rows((&rows, &columns, events), (&verdicts, &admitted), lateness)?))
                }
            })
        });
        scanned.collect()
    }

    /// Does the whole work of a job that only reads and writes, for at least the first of the records. Rows stay in
    /// columns and in their record's partition, and a row that cannot be written has its record rejected.
    pub fn copy<'a>(
        &mut self,
        records: &'a [InputRecord<'a>],
        writer: &Writer,
        lateness: &mut LatenessFilter<'_>,
        step: &mut StepBuilder,
    ) -> Result<(), Stop> {
        let Read { mut verdicts, mut rows, .. } = self.read(records, lateness.partition(), step)?;
        let Some(SourceRows { values, origins, .. }) = rows.pop().filter(|rows| !rows.origins.is_empty()) else {
            verdicts.admit(lateness, step);
            return Ok(());
        };
        let (keys, values) = writer.texts(&values, |row, reason| verdicts.reject(origins[row], reason))?;
        let admitted = verdicts.admit(lateness, step);
        for row in (0..origins.len()).filter(|row| admitted[origins[*row]]) {
            values.write((lateness.partition(), keys.as_ref().map(|keys| keys.get(row))), Some(row), false, step)?;
        }
        Ok(())
    }
}
