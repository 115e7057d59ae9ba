//! A job's first stage: decodes records, gives them their windows, filters them, and computes the operator's input.

use arrow::array::{Array, ArrayRef, TimestampMillisecondArray, UInt32Array};
use arrow::compute::take;
use logmill_formats::EventNotes;
use logmill_runtime::{InputRecord, LatenessFilter, StepBuilder, Timing};
use logmill_types::Result;
use logmill_types::registry::Registry;
use logmill_types::time::Millis;

use crate::error::SqlResult;
use crate::expr::{Calc, Calculated, Expr};
use crate::functions::{MAX_TEXT_BYTES, StepClock, text_bytes, too_much_text};
use crate::plan::{JobOptions, Source};
use crate::table::{Record, RecordDecoder};
use crate::window::{Bound, Window, to_millis};

pub(crate) struct SourceReader {
    decoder: RecordDecoder,
    calc: Calc,
    has_event_time: bool,
    window: Option<Window>,
    row_per_window: bool,
    /// Each of these can make a record late.
    deadlines: Vec<Window>,
    options: JobOptions,
    /// Falls while records make too much text, and rises again.
    records_at_once: usize,
}

/// The rows that some records gave. They count only once [`SourceRows::admit`] has let their records in.
pub(crate) struct SourceRows<'a> {
    pub records: &'a [InputRecord<'a>],
    /// Empty if there is no row.
    pub values: Vec<ArrayRef>,
    /// The position in `records` of each row's record.
    pub origins: Vec<usize>,
    /// The end of each row's window, if there is a row for each window.
    pub window_ends: Vec<Millis>,
    /// For each record, if the table has an event time.
    pub times: Option<TimestampMillisecondArray>,
    /// The same in the column's own units.
    pub exact_times: Option<ArrayRef>,
    pub events: EventNotes,
    /// For each record.
    rejections: Vec<Option<String>>,
    /// For each record, if a window can make it late: the watermark that does.
    late_at: Option<Vec<Millis>>,
}

impl SourceReader {
    pub fn new(
        source: &Source,
        options: JobOptions,
        filters: &[Expr],
        values: &[Expr],
        clock: &StepClock,
    ) -> Result<Self> {
        Ok(Self {
            decoder: RecordDecoder::new(&source.reading, source.columns.clone())?,
            calc: Calc::new(&source.row_columns(), filters, values, clock)?,
            has_event_time: source.event_time.is_some(),
            window: source.window,
            row_per_window: source.row_per_window,
            deadlines: source.window.iter().chain(&source.later_windows).copied().collect(),
            options,
            records_at_once: usize::MAX,
        })
    }

    /// Reads at least the first of the records.
    pub fn read<'a>(
        &mut self,
        records: &'a [InputRecord<'a>],
        partition: u32,
        registry: &Registry,
    ) -> Result<SourceRows<'a>> {
        loop {
            let count = records.len().min(self.records_at_once);
            if let Some(rows) = self.read_all(&records[..count], partition, registry)? {
                self.records_at_once = self.records_at_once.saturating_add(1 + self.records_at_once / 4);
                return Ok(rows);
            }
            self.records_at_once = count / 2;
        }
    }

    /// `None` if there are several records, and they make too much text.
    fn read_all<'a>(
        &mut self,
        records: &'a [InputRecord<'a>],
        partition: u32,
        registry: &Registry,
    ) -> Result<Option<SourceRows<'a>>> {
        let decoded = self.decoder.decode(records.iter().map(|input| Record::of(input, partition)), registry)?;
        let mut rejections = vec![None; records.len()];
        decoded.refused.into_iter().for_each(|(record, reason)| rejections[record] = Some(reason));
        let exact_times = self.has_event_time.then(|| decoded.rows.column(0).clone());
        let times = exact_times.as_deref().map(to_millis);

        let has_row = |at: &usize| records[*at].record.value.is_some() && decoded.deletes.binary_search(at).is_err();
        let usable = (0..records.len()).filter(|at| has_row(at) && rejections[*at].is_none());
        let expanding = self.window.filter(|_| self.row_per_window).zip(times.as_ref());
        let (origins, spans): (Vec<_>, Vec<_>) = match expanding {
            None => (usable.collect(), Vec::new()),
            Some((window, times)) => usable
                .flat_map(|at| window.spans(times.value(at)).map(move |span| (at, span)))
                .filter(|(_, (start, _))| self.options.writes_window(*start))
                .unzip(),
        };
        let calculated = match self.calculate(decoded.rows.columns().to_vec(), records.len(), &origins, &spans)? {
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
        Ok(Some(SourceRows {
            values: calculated.values,
            window_ends: calculated.kept.iter().filter_map(|row| Some(spans.get(*row)?.1)).collect(),
            origins: calculated.kept.into_iter().map(|row| origins[row]).collect(),
            late_at: times.as_ref().and_then(|times| self.late_at(times)),
            exact_times,
            events: decoded.events,
            records,
            times,
            rejections,
        }))
    }

    fn late_at(&self, times: &TimestampMillisecondArray) -> Option<Vec<Millis>> {
        let of = |window: &Window| {
            let mut earliest_end = window.earliest_end_finder();
            times.values().iter().map(|time| self.options.late_at(earliest_end(*time))).collect()
        };
        self.deadlines.iter().map(of).reduce(|a: Vec<_>, b| least(&a, &b))
    }

    /// `None` if the rows have too much text, counted once for each window that they are in.
    fn calculate(
        &self,
        mut columns: Vec<ArrayRef>,
        records: usize,
        origins: &[usize],
        spans: &[(Millis, Millis)],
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
        columns.extend(expanding.iter().flat_map(|_| Bound::ALL.map(|bound| bound.array(spans.iter().copied()))));
        Ok(self.calc.run(columns, origins.len())?.filter(|calculated| expanding.is_some() || fits(&calculated.values)))
    }
}

fn least(a: &[Millis], b: &[Millis]) -> Vec<Millis> {
    a.iter().zip(b).map(|(a, b)| *a.min(b)).collect()
}

impl SourceRows<'_> {
    /// Takes on what another reading of at least the same records has found against them.
    pub fn share_verdicts(&mut self, other: &Self) {
        self.rejections
            .iter_mut()
            .zip(&other.rejections)
            .for_each(|(own, theirs)| *own = theirs.clone().or(own.take()));
        self.times = self.times.take().or_else(|| other.times.clone());
        self.late_at = match (self.late_at.take(), &other.late_at) {
            (Some(own), Some(theirs)) => Some(least(&own, theirs)),
            (own, theirs) => own.or_else(|| theirs.clone()),
        };
    }

    /// Has a record rejected. The first reason stands.
    pub fn reject(&mut self, record: usize, reason: String) {
        self.rejections[record].get_or_insert(reason);
    }

    /// Accounts for each record, and says which of them to use.
    pub fn admit(&self, lateness: &mut LatenessFilter<'_>, step: &mut StepBuilder) -> Vec<bool> {
        let mut admit = |at: usize| {
            let event_time = self.times.as_ref().filter(|times| times.is_valid(at)).map(|times| times.value(at));
            let late_at = event_time.and(self.late_at.as_ref()).map(|late_at| late_at[at]);
            let verdict = self.rejections[at].as_deref().map_or(Ok(Timing { event_time, late_at }), Err);
            lateness.admit(&self.records[at], verdict, step)
        };
        (0..self.records.len()).map(&mut admit).collect()
    }
}
