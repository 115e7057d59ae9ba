//! Rows in a form that can be compared, and the difference of two such sets.

use std::cmp::Ordering;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::{DataType, Float64Type};
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::logical_expr::{Expr, LogicalPlan, Projection};
use futures::TryStreamExt;
use logmill_formats::{Column, ColumnType};
use logmill_proto::Result;
use logmill_proto::engine::Period;
use logmill_text::json::{Likeness, likeness};

use super::cannot_judge;
use crate::error::SqlResult;
use crate::operators::{Strings, strict_cast};
use crate::session::{PlannedQuery, Session};
use crate::window::to_millis;

/// A sum of floats depends on the order of its terms.
const DOUBLE_TOLERANCE: f64 = 1e-9;
const FLOAT_TOLERANCE: f64 = 1e-6;

/// Rows that are left over are compared each with each, up to this many pairs.
const MAX_PAIRS: usize = 1 << 20;

/// With how far it may be off. One that is not finite is written as NULL.
type Float = Option<(f64, f64)>;

#[derive(Clone)]
pub(super) struct Row {
    /// Of the columns that are not floats.
    exact: Vec<u8>,
    floats: Vec<Float>,
    /// As JSON.
    pub text: String,
}

impl Row {
    fn order(&self, other: &Self) -> Ordering {
        self.exact.cmp(&other.exact).then_with(|| self.floats.partial_cmp(&other.floats).unwrap_or(Ordering::Equal))
    }

    fn is_same(&self, other: &Self) -> bool {
        let is_close = |(own, theirs): (&Float, &Float)| match own.zip(*theirs) {
            Some(((own, tolerance), (theirs, _))) => (own - theirs).abs() <= tolerance * own.abs().max(1.0),
            None => own == theirs,
        };
        self.exact == other.exact && self.floats.iter().zip(&other.floats).all(is_close)
    }
}

/// The rows that only the first has, and those that only the second has. Both are in order.
pub(super) fn difference(mut one: &[Row], mut other: &[Row]) -> (Vec<Row>, Vec<Row>) {
    let (mut only_one, mut only_other) = (Vec::new(), Vec::new());
    while let ([own, ..], [theirs, ..]) = (one, other) {
        match own.order(theirs) {
            _ if own.is_same(theirs) => (one, other) = (&one[1..], &other[1..]),
            Ordering::Less => only_one.extend(one.split_off_first().cloned()),
            _ => only_other.extend(other.split_off_first().cloned()),
        }
    }
    only_one.extend_from_slice(one);
    only_other.extend_from_slice(other);
    // Rounding can put two rows in another order.
    if only_one.len().saturating_mul(only_other.len()) <= MAX_PAIRS {
        only_one.retain(|own| {
            only_other.iter().position(|theirs| own.is_same(theirs)).map(|at| only_other.remove(at)).is_none()
        });
    }
    (only_one, only_other)
}

pub(super) struct Collector<'a> {
    columns: &'a [Column],
    /// The column that `period` goes by.
    time: Option<usize>,
    period: Period,
    memory: MemoryReservation,
}

impl<'a> Collector<'a> {
    pub fn new(session: &Session, columns: &'a [Column], time: Option<usize>, period: Period) -> Self {
        Self { columns, time, period, memory: MemoryConsumer::new("the rows to compare").register(&session.memory) }
    }

    /// The view's columns of what `plan` gives, in order.
    pub async fn collect(&self, query: &PlannedQuery, plan: LogicalPlan) -> Result<Vec<Row>> {
        let position = |column: &Column| {
            let likeness =
                |at: &usize| likeness(&query.column_names[*at], &column.name).filter(|near| *near > Likeness::Loose);
            let found = (0..query.column_names.len()).filter(|at| likeness(at).is_some()).max_by_key(likeness);
            found.ok_or_else(|| cannot_judge(format!("its query no longer gives a column `{}`", column.name)))
        };
        let positions = self.columns.iter().map(position).collect::<Result<Vec<_>>>()?;
        // A `*` now covers any columns that were added later, and the job has not had to read those.
        let shown = positions.iter().map(|at| Expr::Column(plan.schema().qualified_field(*at).into())).collect();
        let plan = LogicalPlan::Projection(Projection::try_new(shown, plan.into()).sql()?);
        let (mut batches, mut rows) = (query.execute_as(plan).await?, Vec::new());
        while let Some(batch) = batches.try_next().await.sql()? {
            let more = self.rows(&batch)?;
            let size =
                |row: &Row| 2 * size_of::<Row>() + row.exact.len() + row.text.len() + size_of_val(&row.floats[..]);
            let help = "verify a part of it with --from and --until, or give the node more --memory";
            self.memory.try_grow(more.iter().map(size).sum()).sql().map_err(|error| error.with_help(help))?;
            rows.extend(more);
        }
        rows.sort_unstable_by(Row::order);
        Ok(rows)
    }

    fn rows(&self, batch: &RecordBatch) -> Result<Vec<Row>> {
        let typed =
            batch.columns().iter().zip(self.columns).map(|(array, column)| strict_cast(array, &column.kind.arrow()));
        let (arrays, mut floats) = (typed.collect::<Result<Vec<_>>>()?, Vec::new());
        let (mut exact_columns, mut exact_arrays): (Vec<Column>, Vec<ArrayRef>) = Default::default();
        for (column, array) in self.columns.iter().zip(&arrays) {
            match column.kind {
                ColumnType::Double => floats.push((array.clone(), DOUBLE_TOLERANCE)),
                ColumnType::Float => floats.push((strict_cast(array, &DataType::Float64)?, FLOAT_TOLERANCE)),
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
        let is_in_period = |row: usize| {
            times.as_ref().is_none_or(|times| {
                times.is_valid(row)
                    && from <= Some(times.value(row))
                    && until.is_none_or(|until| times.value(row) < until)
            })
        };
        let row = |row: usize| {
            let float = |(array, tolerance): &(ArrayRef, f64)| {
                Some((array.as_primitive::<Float64Type>().value(row), *tolerance))
                    .filter(|(value, _)| array.is_valid(row) && value.is_finite())
            };
            Row {
                exact: if exact_columns.is_empty() { Vec::new() } else { exact.get(row).to_vec() },
                floats: floats.iter().map(float).collect(),
                text: String::from_utf8_lossy(texts.get(row)).into_owned(),
            }
        };
        Ok((0..batch.num_rows()).filter(|at| !is_unwritable[*at] && is_in_period(*at)).map(row).collect())
    }
}
