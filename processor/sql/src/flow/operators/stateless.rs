//! The operators that keep nothing.

use std::ops::Range;

use logmill_formats::Column;
use logmill_types::Result;

use super::{Context, Operator, Output, put_bounds};
use crate::cell::columns::CellWriter;
use crate::cell::{self, NULL};
use crate::flow::calculator::Calculator;
use crate::flow::rows::{PIECE_BYTES, Work};
use crate::functions::StepClock;
use crate::plan::{Calc, Clock, JobOptions};
use crate::window::Window;

enum Value {
    Null,
    /// Columns that follow each other.
    Copied(Range<usize>),
    Computed(usize),
}

/// Filters rows and computes their new columns. One that is only passed on is copied as it is.
pub(super) struct Project {
    calculator: Calculator,
    values: Vec<Value>,
    computed: Vec<Column>,
    has_filters: bool,
    keeps_retractions: bool,
}

impl Project {
    pub fn new(over: &[Column], columns: &[Column], calc: &Calc, clock: &StepClock) -> Result<Self> {
        let (mut exprs, mut computed) = (Vec::new(), Vec::new());
        let values = calc.values.iter().zip(columns).map(|(value, column)| match value {
            None => Value::Null,
            Some(expr) if let Some(at) = expr.as_column() => Value::Copied(at..at + 1),
            Some(expr) => {
                exprs.push(expr.clone());
                computed.push(column.clone());
                Value::Computed(exprs.len() - 1)
            }
        });
        let mut values: Vec<_> = values.collect();
        values.dedup_by(|next, run| match (next, run) {
            (Value::Copied(next), Value::Copied(run)) if next.start == run.end => {
                run.end = next.end;
                true
            }
            _ => false,
        });
        Ok(Self {
            calculator: Calculator::new(over, &calc.filters, &exprs, clock)?,
            values,
            computed,
            has_filters: !calc.filters.is_empty(),
            keeps_retractions: calc.keeps_retractions,
        })
    }

    pub fn has_filters(&self) -> bool {
        self.has_filters
    }

    /// Writes as many of the first rows as make a bearable amount of text. Returns those that have passed, and how many
    /// it has taken.
    pub fn run(&self, rows: &[&[u8]], weights: &[i64], out: &mut Output) -> Result<(Vec<usize>, usize)> {
        let (calculated, count) = self.calculator.run(rows, weights, out)?;
        let (computed, mut starts) = (CellWriter::all(&calculated.values, &self.computed)?, vec![0]);
        let mut passed: Vec<_> =
            calculated.kept.iter().enumerate().map(|(position, row)| (*row, Some(position))).collect();
        if self.keeps_retractions {
            passed.extend(calculated.failed.iter().filter(|(row, _)| weights[*row] < 0).map(|(row, _)| (*row, None)));
            passed.sort_unstable();
        }
        for (row, position) in passed {
            starts.truncate(1);
            cell::cells(rows[row]).for_each(|cell| starts.push(starts[starts.len() - 1] + cell.len()));
            out.rows.push_with(weights[row], |out| {
                for value in &self.values {
                    match value {
                        Value::Copied(run) => out.extend_from_slice(&rows[row][starts[run.start]..starts[run.end]]),
                        Value::Computed(at) if let Some(position) = position => computed[*at].write(position, out),
                        Value::Computed(_) | Value::Null => out.extend_from_slice(NULL),
                    }
                }
            });
        }
        Ok((calculated.kept, count))
    }

    /// Deletes the output's row for a key, which is the first cells of an input row. All else in it is NULL.
    pub fn write_deletion(&self, key: &[u8], out: &mut Output) {
        out.rows.push_with(-1, |out| {
            for value in &self.values {
                match value {
                    Value::Copied(run) => run.clone().for_each(|at| out.extend_from_slice(cell::nth(key, at))),
                    Value::Computed(_) | Value::Null => out.extend_from_slice(NULL),
                }
            }
        });
    }
}

impl Operator for Project {
    fn take(&mut self, work: &mut Work<'_>, cx: &mut Context<'_>) -> Result<()> {
        let (rows, weights) = work.piece();
        self.run(&rows, &weights, cx.out).map(|(_, count)| work.pass(count))
    }
}

pub(super) struct Union;

impl Operator for Union {
    fn take(&mut self, work: &mut Work<'_>, cx: &mut Context<'_>) -> Result<()> {
        work.pass_all(&mut cx.out.rows);
        Ok(())
    }
}

pub(super) struct Windows {
    pub window: Window,
    pub time: Clock,
    pub options: JobOptions,
}

impl Operator for Windows {
    fn take(&mut self, work: &mut Work<'_>, cx: &mut Context<'_>) -> Result<()> {
        while let Some((row, weight)) = work.rest().next() {
            let done = work.count_within_row().unwrap_or(0);
            let spans = self.time.try_read(row).into_iter().flat_map(|time| self.window.spans(time));
            let spans = spans.filter(|(start, _)| self.options.writes_window(*start));
            for (number, span) in (0..).zip(spans).skip(done as usize) {
                if cx.is_full() {
                    work.cursor.within_row = cell::ints(&[number]).to_vec();
                    return Ok(());
                }
                cx.out.rows.push_with(weight, |out| {
                    out.extend_from_slice(row);
                    put_bounds(out, span);
                });
            }
            work.pass(1);
        }
        Ok(())
    }
}

pub(super) struct Unnest {
    pub arrays: usize,
    pub keeps_null: bool,
    pub keeps_empty: bool,
}

impl Operator for Unnest {
    fn take(&mut self, work: &mut Work<'_>, cx: &mut Context<'_>) -> Result<()> {
        // The arrays are not passed on, since each element's row would carry all of the others.
        while !cx.is_full()
            && let Some((row, weight)) = work.rest().next()
        {
            let (arrays, others) = cell::split(row, self.arrays);
            let (arrays, others): (Vec<_>, _) =
                (cell::cells(arrays).collect(), [&NULL.repeat(self.arrays), others].concat());
            let is_begun = !work.cursor.within_row.is_empty();
            let mut rests: Vec<_> = arrays.iter().map(|array| cell::inside(array)).collect();
            for (rest, left) in rests.iter_mut().zip(cell::cells(&work.cursor.within_row)) {
                *rest = &rest[rest.len() - cell::int(left) as usize..];
            }
            let mut owes_row = !is_begun && (self.keeps_empty || self.keeps_null && arrays.contains(&NULL));
            while std::mem::take(&mut owes_row) || rests.iter().any(|rest| !rest.is_empty()) {
                cx.out.rows.push_with(weight, |out| {
                    out.extend_from_slice(&others);
                    for rest in &mut rests {
                        let (element, after) = cell::split(rest, 1);
                        out.extend_from_slice(if element.is_empty() { NULL } else { element });
                        *rest = after;
                    }
                });
                if cx.is_full() {
                    work.cursor.within_row = rests.iter().flat_map(|rest| cell::ints(&[rest.len() as i64])).collect();
                    return Ok(());
                }
            }
            work.pass(1);
        }
        Ok(())
    }
}

/// Writes a row that comes in several copies once for each.
pub(super) struct Repeat;

impl Operator for Repeat {
    fn take(&mut self, work: &mut Work<'_>, cx: &mut Context<'_>) -> Result<()> {
        if work.size() <= 2 * PIECE_BYTES && work.rest().all(|(_, weight)| weight == 1) {
            work.pass_all(&mut cx.out.rows);
        }
        while let Some((row, weight)) = work.rest().next() {
            for left in (1..=work.count_within_row().unwrap_or(weight)).rev() {
                if cx.is_full() {
                    work.cursor.within_row = cell::ints(&[left]).to_vec();
                    return Ok(());
                }
                cx.out.rows.push(1, &[row]);
            }
            work.pass(1);
        }
        Ok(())
    }
}
