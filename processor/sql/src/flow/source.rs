//! The first work on decoded records: it gives them their windows, filters them, and computes a scan's values.

use arrow::array::{Array, ArrayRef, TimestampMillisecondArray, UInt32Array};
use arrow::compute::take;
use logmill_formats::Decoded;
use logmill_runtime::{InputRecord, LatenessFilter, StepBuilder, Timing};
use logmill_types::Result;
use logmill_types::time::Millis;

use crate::error::SqlResult;
use crate::expr::{Calc, Calculated, Expr};
use crate::functions::{MAX_TEXT_BYTES, StepClock, text_bytes, too_much_text};
use crate::plan::{JobOptions, Source};
use crate::window::{Bound, Window, to_millis};

pub(super) struct SourceReader {
    /// Where each of the source's columns is among the decoded ones.
    columns: Vec<usize>,
    calc: Calc,
    has_event_time: bool,
    window: Option<Window>,
    by_slice: bool,
    /// Each of these can make a record late.
    deadlines: Vec<Window>,
    options: JobOptions,
}

/// The rows that some records gave. They count only once [`Verdicts::admit`] has let their records in.
pub(super) struct SourceRows {
    /// Empty if there is no row.
    pub values: Vec<ArrayRef>,
    /// The position of each row's record.
    pub origins: Vec<usize>,
    /// For each record, if the table has an event time.
    pub times: Option<ArrayRef>,
}

/// What all scans of some records have found against them.
pub(super) struct Verdicts<'a> {
    pub records: &'a [InputRecord<'a>],
    /// For each record, or empty while none is rejected.
    rejections: Vec<Option<String>>,
    times: Option<TimestampMillisecondArray>,
    /// For each record, if a window can make it late: the watermark that does.
    late_at: Option<Vec<Millis>>,
}

impl SourceReader {
    pub fn new(
        (source, columns): (&Source, Vec<usize>),
        options: JobOptions,
        filters: &[Expr],
        values: &[Expr],
        clock: &StepClock,
    ) -> Result<Self> {
        Ok(Self {
            calc: Calc::new(&source.row_columns(), filters, values, clock)?,
            has_event_time: source.event_time.is_some(),
            window: source.window,
            by_slice: source.by_slice,
            deadlines: source.window.iter().chain(&source.later_windows).copied().collect(),
            columns,
            options,
        })
    }

    /// Returns `None` if there are several records, and they make too much text.
    pub fn read(&self, decoded: &Decoded, verdicts: &mut Verdicts<'_>) -> Result<Option<SourceRows>> {
        let (records, columns) = (verdicts.records, self.columns.iter().map(|at| decoded.rows.column(*at).clone()));
        let columns: Vec<_> = columns.collect();
        decoded.refused.iter().for_each(|(record, reason)| verdicts.reject(*record, reason.clone()));
        let times = columns.first().filter(|_| self.has_event_time).cloned();
        let millis = times.as_deref().map(to_millis);

        let has_row = |at: &usize| records[*at].record.value.is_some() && decoded.deletes.binary_search(at).is_err();
        let (mut origins, mut spans) = (Vec::with_capacity(records.len()), Vec::new());
        origins.extend((0..records.len()).filter(|at| has_row(at) && verdicts.rejection(*at).is_none()));
        if let Some((window, millis)) = self.window.zip(millis.as_ref()) {
            (origins, spans) = self.assign(window, origins, millis.values());
        }
        let calculated = match self.calculate(columns, records.len(), &origins, &spans)? {
            Some(calculated) => calculated,
            None if records.len() > 1 => return Ok(None),
            None => {
                verdicts.reject(0, too_much_text());
                Calculated::default()
            }
        };
        calculated.failed.into_iter().for_each(|(row, reason)| verdicts.reject(origins[row], reason));
        millis.into_iter().for_each(|millis| self.note_times(millis, verdicts));
        if calculated.kept.len() < origins.len() {
            origins = calculated.kept.into_iter().map(|row| origins[row]).collect();
        }
        Ok(Some(SourceRows { values: calculated.values, origins, times }))
    }

    /// Returns each of the records once for each of its windows, or once for its slice, and those spans.
    fn assign(&self, window: Window, records: Vec<usize>, times: &[Millis]) -> (Vec<usize>, Vec<(Millis, Millis)>) {
        let is_written = |(_, (start, _)): &(usize, (Millis, Millis))| self.options.writes_window(*start);
        if !self.by_slice && window.per_record() > 1 {
            let spans = records.into_iter().flat_map(|at| window.spans(times[at]).map(move |span| (at, span)));
            return spans.filter(is_written).unzip();
        }
        let mut span_of = if self.by_slice { window.slices() } else { window }.first_span_finder();
        records.into_iter().map(|at| (at, span_of(times[at]))).filter(|row| self.by_slice || is_written(row)).unzip()
    }

    fn note_times(&self, times: TimestampMillisecondArray, verdicts: &mut Verdicts<'_>) {
        for window in &self.deadlines {
            let late_at = verdicts.late_at.get_or_insert_with(|| vec![Millis::MAX; times.len()]);
            let mut earliest_end = window.earliest_end_finder();
            for (late_at, time) in late_at.iter_mut().zip(times.values()) {
                *late_at = self.options.late_at(earliest_end(*time)).min(*late_at);
            }
        }
        verdicts.times.get_or_insert(times);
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
        let multiplies = windows > 1 && !self.by_slice;
        if multiplies && !fits(&columns) {
            return Ok(None);
        }
        if multiplies || origins.len() < records {
            let picks = UInt32Array::from_iter_values(origins.iter().map(|at| *at as u32));
            columns = columns.iter().map(|column| take(column, &picks, None).sql()).collect::<Result<_>>()?;
        }
        columns.extend(self.window.iter().flat_map(|_| Bound::ALL.map(|bound| bound.array(spans.iter().copied()))));
        Ok(self.calc.run(columns, origins.len())?.filter(|calculated| multiplies || fits(&calculated.values)))
    }
}

impl<'a> Verdicts<'a> {
    pub fn new(records: &'a [InputRecord<'a>]) -> Self {
        Self { records, rejections: Vec::new(), times: None, late_at: None }
    }

    #[inline]
    fn rejection(&self, record: usize) -> Option<&str> {
        self.rejections.get(record)?.as_deref()
    }

    /// Has a record rejected. The first reason stands.
    pub fn reject(&mut self, record: usize, reason: String) {
        self.rejections.resize(self.records.len(), None);
        self.rejections[record].get_or_insert(reason);
    }

    /// Accounts for each record, and says which of them to use.
    pub fn admit(&self, lateness: &mut LatenessFilter<'_>, step: &mut StepBuilder) -> Vec<bool> {
        let mut admit = |at: usize| {
            let event_time = self.times.as_ref().filter(|times| times.is_valid(at)).map(|times| times.value(at));
            let late_at = event_time.and(self.late_at.as_ref()).map(|late_at| late_at[at]);
            let verdict = self.rejection(at).map_or(Ok(Timing { event_time, late_at }), Err);
            lateness.admit(&self.records[at], verdict, step)
        };
        (0..self.records.len()).map(&mut admit).collect()
    }
}
