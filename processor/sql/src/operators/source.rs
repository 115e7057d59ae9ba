//! A job's first stage: decodes records, gives them their windows, filters them, and computes the operator's input.

use arrow::array::{Array, ArrayRef, TimestampMillisecondArray, UInt32Array};
use arrow::compute::take;
use logmill_formats::json::Decoder;
use logmill_proto::Result;
use logmill_proto::time::Millis;
use logmill_runtime::{Effects, Gate, InputRecord, Timing};

use super::calc::{Calc, Calculated, MAX_TEXT_BYTES, text_bytes, too_much_text};
use crate::error::SqlResult;
use crate::functions::StepClock;
use crate::plan::{Expr, JobOptions, JobPlan};
use crate::window::{Bound, Window, to_millis};

pub(super) struct SourceReader {
    decoder: Decoder,
    calc: Calc,
    has_event_time: bool,
    window: Option<Window>,
    row_per_window: bool,
    options: JobOptions,
    /// Falls while records make too much text, and rises again.
    records_at_once: usize,
}

/// The rows that some records gave. They count only once [`Rows::admit`] has let their records in.
pub(super) struct Rows<'a> {
    pub records: &'a [InputRecord<'a>],
    /// Empty if there is no row.
    pub values: Vec<ArrayRef>,
    /// The position in `records` of each row's record.
    pub origins: Vec<usize>,
    /// The end of each row's window, if there is a row for each window.
    pub window_ends: Vec<Millis>,
    /// For each record, if the table has an event time.
    pub times: Option<TimestampMillisecondArray>,
    /// For each record.
    rejections: Vec<Option<String>>,
    lateness: Option<(Window, Millis)>,
}

impl SourceReader {
    pub fn new(plan: &JobPlan, values: &[Expr], clock: &StepClock) -> Result<Self> {
        let source = &plan.source;
        Ok(Self {
            decoder: source.reading.decoder(source.columns.clone())?,
            calc: Calc::new(&source.row_columns(), &plan.filters, values, clock)?,
            has_event_time: source.event_time.is_some(),
            window: source.window,
            row_per_window: source.row_per_window,
            options: plan.options,
            records_at_once: usize::MAX,
        })
    }

    /// Reads at least the first of the records.
    pub fn read<'a>(&mut self, records: &'a [InputRecord<'a>]) -> Result<Rows<'a>> {
        loop {
            let count = records.len().min(self.records_at_once);
            if let Some(rows) = self.read_all(&records[..count])? {
                self.records_at_once = self.records_at_once.saturating_add(1 + self.records_at_once / 4);
                return Ok(rows);
            }
            self.records_at_once = count / 2;
        }
    }

    /// `None` if there are several records, and they make too much text.
    fn read_all<'a>(&mut self, records: &'a [InputRecord<'a>]) -> Result<Option<Rows<'a>>> {
        let decoded = self.decoder.decode(records.iter().map(|input| input.record.value));
        let mut rejections = vec![None; records.len()];
        decoded.refused.into_iter().for_each(|(record, reason)| rejections[record] = Some(reason));
        let times = self.has_event_time.then(|| to_millis(decoded.rows.column(0)));

        let usable = (0..records.len()).filter(|at| records[*at].record.value.is_some() && rejections[*at].is_none());
        let expanding = self.window.filter(|_| self.row_per_window).zip(times.as_ref());
        let (origins, ends): (Vec<_>, Vec<_>) = match expanding {
            None => (usable.collect(), Vec::new()),
            Some((window, times)) => usable
                .flat_map(|at| window.ends(times.value(at)).map(move |end| (at, end)))
                .filter(|(_, end)| self.options.writes_window(end - window.size))
                .unzip(),
        };
        let calculated = match self.calculate(decoded.rows.columns().to_vec(), records.len(), &origins, &ends)? {
            Some(calculated) => calculated,
            None if records.len() > 1 => return Ok(None),
            None => {
                rejections[0].get_or_insert_with(too_much_text);
                Calculated::default()
            }
        };
        for (row, reason) in calculated.failed {
            rejections[origins[row]].get_or_insert(reason);
        }
        Ok(Some(Rows {
            values: calculated.values,
            window_ends: calculated.kept.iter().filter_map(|row| ends.get(*row).copied()).collect(),
            origins: calculated.kept.into_iter().map(|row| origins[row]).collect(),
            lateness: self.window.map(|window| (window, self.options.grace)),
            records,
            times,
            rejections,
        }))
    }

    /// `None` if the rows have too much text, counted once for each window that they are in.
    fn calculate(
        &self,
        mut columns: Vec<ArrayRef>,
        records: usize,
        origins: &[usize],
        ends: &[Millis],
    ) -> Result<Option<Calculated>> {
        let windows = self.window.map_or(1, |window| window.per_record());
        let fits = |columns: &[ArrayRef]| text_bytes(columns) * windows <= MAX_TEXT_BYTES;
        let expanding = self.window.filter(|_| self.row_per_window);
        if expanding.is_some() && !fits(&columns) {
            return Ok(None);
        }
        if expanding.is_some() || origins.len() < records {
            let picks = UInt32Array::from_iter_values(origins.iter().map(|at| *at as u32));
            columns = columns.iter().map(|column| take(column, &picks, None).sql()).collect::<Result<_>>()?;
        }
        columns.extend(expanding.iter().flat_map(|window| Bound::ALL.map(|bound| window.bound(bound, ends))));
        Ok(self.calc.run(columns, origins.len())?.filter(|calculated| expanding.is_some() || fits(&calculated.values)))
    }
}

impl Rows<'_> {
    /// Has a record rejected. The first reason stands.
    pub fn reject(&mut self, record: usize, reason: String) {
        self.rejections[record].get_or_insert(reason);
    }

    /// Accounts for each record, and says which of them to use.
    pub fn admit(&self, gate: &mut Gate<'_>, effects: &mut Effects) -> Vec<bool> {
        let mut earliest_end = self.lateness.map(|(window, grace)| (window.earliest_end_finder(), grace));
        let mut admit = |at: usize| {
            let event_time = self.times.as_ref().filter(|times| times.is_valid(at)).map(|times| times.value(at));
            let late_at = event_time.zip(earliest_end.as_mut()).map(|(time, (end, grace))| end(time) + *grace);
            let verdict = self.rejections[at].as_deref().map_or(Ok(Timing { event_time, late_at }), Err);
            gate.admit(&self.records[at], verdict, effects)
        };
        (0..self.records.len()).map(&mut admit).collect()
    }
}
