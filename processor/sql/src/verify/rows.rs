//! Encodes rows so that they can be compared, and computes the difference between two sets of rows.

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::{DataType, Float64Type};
use bytes::Bytes;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::logical_expr::{Expr, LogicalPlan, Projection};
use futures::TryStreamExt;
use logmill_engine::Period;
use logmill_formats::{Column, ColumnType};
use logmill_text::json::{Likeness, likeness};
use logmill_types::spill::{Sorted, Sorter, SpillFiles};
use logmill_types::{Error, Result};

use super::cannot_judge;
use crate::error::SqlResult;
use crate::functions::strict_cast;
use crate::query::PlannedQuery;
use crate::session::Session;
use crate::strings::Strings;
use crate::window::to_millis;

/// The tolerance for comparing floats, which is needed because a sum depends on the order of its terms.
const DOUBLE_TOLERANCE: f64 = 1e-9;
const FLOAT_TOLERANCE: f64 = 1e-6;

/// Unmatched rows are compared pairwise, up to this many pairs.
const MAX_PAIRS: usize = 1 << 20;

/// The most differing rows that are kept on each side. The rest are only counted.
const MAX_LISTED: usize = 100_000;
const FLOAT_BYTES: usize = size_of::<u64>();

/// A row in sortable form: the length of its exact columns, those columns, its floats, and then its JSON.
pub(super) struct Row<'a> {
    entry: Bytes,
    /// How far each float may be off.
    tolerances: &'a [f64],
}

/// Encodes a float as bytes that sort in numeric order. A non-finite float is written as NULL, and is all zeros here.
fn float_bytes(value: Option<f64>) -> [u8; FLOAT_BYTES] {
    value.map_or(0, |value| if value < 0.0 { !value.to_bits() } else { value.to_bits() | 1 << 63 }).to_be_bytes()
}

fn float(bytes: &[u8; FLOAT_BYTES]) -> Option<f64> {
    let bits = u64::from_be_bytes(*bytes);
    (bits != 0).then(|| f64::from_bits(if bits >> 63 == 1 { bits ^ 1 << 63 } else { !bits }))
}

impl Row<'_> {
    /// Its exact columns with their length, its floats, and its JSON.
    fn parts(&self) -> [&[u8]; 3] {
        let length = self.entry.first_chunk().map_or(0, |length| u32::from_be_bytes(*length) as usize);
        let (exact, rest) = self.entry.split_at(size_of::<u32>() + length);
        let (floats, text) = rest.split_at(FLOAT_BYTES * self.tolerances.len());
        [exact, floats, text]
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(self.parts()[2]).into_owned()
    }

    fn is_same(&self, other: &Self) -> bool {
        let ([exact, own, _], [other_exact, theirs, _]) = (self.parts(), other.parts());
        let mut pairs = own.as_chunks().0.iter().zip(theirs.as_chunks().0).zip(self.tolerances);
        exact == other_exact
            && pairs.all(|((own, theirs), tolerance)| match float(own).zip(float(theirs)) {
                Some((own, theirs)) => (own - theirs).abs() <= tolerance * own.abs().max(1.0),
                None => own == theirs,
            })
    }
}

/// The rows that only one side has.
#[derive(Default)]
pub(super) struct Surplus<'a> {
    pub listed: Vec<Row<'a>>,
    pub unlisted: u64,
}

impl<'a> Surplus<'a> {
    pub fn count(&self) -> u64 {
        self.listed.len() as u64 + self.unlisted
    }

    fn add(&mut self, row: Option<Row<'a>>) {
        if self.listed.len() < MAX_LISTED { self.listed.extend(row) } else { self.unlisted += 1 }
    }
}

pub(super) struct Difference<'a> {
    pub missing: Surplus<'a>,
    pub unexpected: Surplus<'a>,
    pub matched: u64,
}

pub(super) struct Collector<'a> {
    columns: &'a [Column],
    /// The column that `period` filters on.
    time: Option<usize>,
    period: Period,
    tolerances: Vec<f64>,
    files: SpillFiles,
    /// The memory for one sort, and for the two sides that are being compared.
    memory: MemoryReservation,
}

impl<'a> Collector<'a> {
    pub fn new(session: &Session, columns: &'a [Column], time: Option<usize>, period: Period) -> Result<Self> {
        let memory = MemoryConsumer::new("the rows to compare").register(&session.memory);
        memory.try_grow(2 * session.engine.sort_bytes()).sql()?;
        let tolerance = |column: &Column| match column.kind {
            ColumnType::Double => Some(DOUBLE_TOLERANCE),
            ColumnType::Float => Some(FLOAT_TOLERANCE),
            _ => None,
        };
        let (tolerances, files) = (columns.iter().filter_map(tolerance).collect(), session.broker.spill_files());
        Ok(Self { columns, time, period, tolerances, files, memory })
    }

    pub async fn difference(&self, mut expected: Sorted, mut written: Sorted) -> Result<Difference<'_>> {
        let next =
            |rows: &mut Sorted| Ok::<_, Error>(rows.take()?.map(|entry| Row { entry, tolerances: &self.tolerances }));
        let (mut missing, mut unexpected, mut matched) = (Surplus::default(), Surplus::default(), 0);
        let (mut own, mut theirs) = (next(&mut expected)?, next(&mut written)?);
        loop {
            match (&own, &theirs) {
                (None, None) => break,
                (Some(a), Some(b)) if a.is_same(b) => {
                    (own, theirs, matched) = (next(&mut expected)?, next(&mut written)?, matched + 1);
                }
                (Some(a), b) if b.as_ref().is_none_or(|b| a.entry < b.entry) => {
                    missing.add(std::mem::replace(&mut own, next(&mut expected)?));
                }
                _ => unexpected.add(std::mem::replace(&mut theirs, next(&mut written)?)),
            }
            tokio::task::consume_budget().await;
        }
        // Rounding can make matching rows sort differently, so compare the leftovers pairwise.
        if missing.listed.len().saturating_mul(unexpected.listed.len()) <= MAX_PAIRS {
            missing.listed.retain(|own| {
                let same = unexpected.listed.iter().position(|theirs| own.is_same(theirs));
                matched += u64::from(same.is_some());
                same.map(|at| unexpected.listed.remove(at)).is_none()
            });
        }
        Ok(Difference { missing, unexpected, matched })
    }

    /// Runs `plan`, and returns its rows sorted and reduced to the view's columns.
    pub async fn collect(&self, query: &PlannedQuery, plan: LogicalPlan) -> Result<Sorted> {
        let position = |column: &Column| {
            let likeness =
                |at: &usize| likeness(&query.column_names[*at], &column.name).filter(|near| *near > Likeness::Loose);
            let found = (0..query.column_names.len()).filter(|at| likeness(at).is_some()).max_by_key(likeness);
            found.ok_or_else(|| cannot_judge(format!("its query no longer gives a column `{}`", column.name)))
        };
        let positions = self.columns.iter().map(position).collect::<Result<Vec<_>>>()?;
        // A `*` now covers any columns that were added later, which the job has never had to read.
        let shown = positions.iter().map(|at| Expr::Column(plan.schema().qualified_field(*at).into())).collect();
        let plan = LogicalPlan::Projection(Projection::try_new(shown, plan.into()).sql()?);
        let (mut batches, mut rows) =
            (query.execute_as(plan).await?, Sorter::new(self.files.clone(), self.memory.size() / 2));
        while let Some(batch) = batches.try_next().await.sql()? {
            self.add_rows(&batch, &mut rows)?;
        }
        rows.finish()
    }

    fn add_rows(&self, batch: &RecordBatch, rows: &mut Sorter) -> Result<()> {
        let typed =
            batch.columns().iter().zip(self.columns).map(|(array, column)| strict_cast(array, &column.kind.arrow()));
        let (arrays, mut floats) = (typed.collect::<Result<Vec<_>>>()?, Vec::new());
        let (mut exact_columns, mut exact_arrays): (Vec<Column>, Vec<ArrayRef>) = Default::default();
        for (column, array) in self.columns.iter().zip(&arrays) {
            match column.kind {
                ColumnType::Double | ColumnType::Float => floats.push(strict_cast(array, &DataType::Float64)?),
                _ => {
                    exact_columns.push(column.clone());
                    exact_arrays.push(array.clone());
                }
            }
        }
        // The job could not write such a row either.
        let mut is_unwritable = vec![false; batch.num_rows()];
        let texts = Strings::of_rows(self.columns, &arrays, |row, _| is_unwritable[row] = true)?;
        let exact = Strings::of_rows(&exact_columns, &exact_arrays, |_, _| {})?;
        let (times, Period { from, until }) = (self.time.map(|at| to_millis(&arrays[at])), self.period);
        let contains = |time: i64| from <= Some(time) && until.is_none_or(|until| time < until);
        let is_in_period =
            |row: usize| times.as_ref().is_none_or(|times| times.is_valid(row) && contains(times.value(row)));
        for row in (0..batch.num_rows()).filter(|at| !is_unwritable[*at] && is_in_period(*at)) {
            let float = |array: &ArrayRef| {
                let value = array.as_primitive::<Float64Type>().value(row);
                float_bytes(Some(value).filter(|value| array.is_valid(row) && value.is_finite()))
            };
            let exact = if exact_columns.is_empty() { &[] } else { exact.get(row) };
            let floats = Vec::from_iter(floats.iter().flat_map(float));
            rows.push(&[&(exact.len() as u32).to_be_bytes(), exact, &floats, texts.get(row)])?;
        }
        Ok(())
    }
}
