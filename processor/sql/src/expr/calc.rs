//! Evaluates filters and expressions over a batch, so that a row that fails does not fail the other rows.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::compute::{cast, concat, filter_record_batch};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::DFSchema;
use datafusion::physical_expr::PhysicalExpr;
use logmill_formats::Column;
use logmill_types::units::shorten_reason;
use logmill_types::{Error, Result};

use crate::error::SqlResult;
use crate::expr::Expr;
use crate::functions::{
    BASE, MAX_TEXT_BYTES, StepClock, batch_of, begin_batch, check_overflow, simplifier, text_bytes, while_folding,
    with_checked_repetition, with_guards,
};

pub(crate) struct Calc {
    schema: SchemaRef,
    filters: Vec<Arc<dyn PhysicalExpr>>,
    values: Vec<Arc<dyn PhysicalExpr>>,
}

#[derive(Default)]
pub(crate) struct Calculated {
    /// The output columns for the rows in `kept`. If no row is kept, there may be no columns either.
    pub values: Vec<ArrayRef>,
    /// The rows that passed the filters, in order.
    pub kept: Vec<usize>,
    pub failed: Vec<(usize, String)>,
}

impl Calc {
    pub fn new(over: &[Column], filters: &[Expr], values: &[Expr], clock: &StepClock) -> Result<Self> {
        let names: Vec<_> = (0..over.len()).map(|at| format!("#{at}")).collect();
        let fields = names.iter().zip(over).map(|(name, column)| Field::new(name, column.kind.arrow(), true));
        let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
        let named = Arc::new(DFSchema::try_from(schema.clone()).sql()?);
        let simplifier = simplifier(named.clone());
        begin_batch();
        let compile = |expr: &Expr| {
            let coerced = simplifier.coerce(expr.to_datafusion(&names, clock)?, &named).sql()?;
            let checked = check_overflow(coerced, &named).sql()?.data;
            let guarded = while_folding(|| simplifier.simplify(checked)).and_then(with_guards).sql()?.data;
            BASE.create_physical_expr(with_checked_repetition(guarded), &named).sql()
        };
        let compile_all = |exprs: &[Expr]| exprs.iter().map(compile).collect::<Result<Vec<_>>>();
        Ok(Self { filters: compile_all(filters)?, values: compile_all(values)?, schema })
    }

    /// Evaluates the filters and expressions. Returns `None` if the values would exceed `MAX_TEXT_BYTES`.
    pub fn run(&self, columns: Vec<ArrayRef>, rows: usize) -> Result<Option<Calculated>> {
        let batch = batch_of(self.schema.clone(), columns, rows)?;
        let (mut outcome, mut pieces, mut bytes) = (Calculated::default(), Vec::new(), 0);
        // A range that fails is bisected until the failing rows are isolated.
        let mut ranges = Vec::from_iter((rows > 0).then_some(0..rows));
        while let Some(range) = ranges.pop() {
            let slice = batch.slice(range.start, range.len());
            let attempt = catch_unwind(AssertUnwindSafe(|| self.run_whole(slice, range.clone().collect())));
            match attempt.unwrap_or_else(|_| Err(Error::invalid("a function failed on its arguments"))) {
                Ok((_, kept)) if kept.is_empty() => {}
                Ok((values, kept)) => {
                    bytes += text_bytes(&values);
                    if bytes > MAX_TEXT_BYTES {
                        return Ok(None);
                    }
                    pieces.push(values);
                    outcome.kept.extend(kept);
                }
                Err(error) if range.len() == 1 => outcome.failed.push((range.start, shorten_reason(error.message()))),
                Err(_) => {
                    let middle = range.start + range.len() / 2;
                    ranges.extend([middle..range.end, range.start..middle]);
                }
            }
        }
        outcome.values = match pieces.len() {
            0 | 1 => pieces.pop().unwrap_or_default(),
            _ => {
                let join = |at: usize| concat(&pieces.iter().map(|piece| &*piece[at]).collect::<Vec<_>>()).sql();
                (0..self.values.len()).map(join).collect::<Result<_>>()?
            }
        };
        Ok(Some(outcome))
    }

    fn run_whole(&self, mut batch: RecordBatch, mut rows: Vec<usize>) -> Result<(Vec<ArrayRef>, Vec<usize>)> {
        let evaluate = |expr: &Arc<dyn PhysicalExpr>, batch: &RecordBatch| {
            expr.evaluate(batch).and_then(|value| value.into_array(batch.num_rows())).sql()
        };
        begin_batch();
        for filter in &self.filters {
            let passes = cast(&evaluate(filter, &batch)?, &DataType::Boolean).sql()?;
            let passes = passes.as_boolean();
            if passes.true_count() == 0 {
                return Ok(Default::default());
            }
            if passes.true_count() < passes.len() {
                rows = rows.into_iter().zip(passes).filter_map(|(row, passes)| passes?.then_some(row)).collect();
                batch = filter_record_batch(&batch, passes).sql()?;
            }
        }
        Ok((self.values.iter().map(|value| evaluate(value, &batch)).collect::<Result<_>>()?, rows))
    }
}
