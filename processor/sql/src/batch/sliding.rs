//! Lets any aggregate run over a sliding frame. DataFusion requires an accumulator that can retract rows.

use std::collections::VecDeque;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef};
use arrow::datatypes::{DataType, FieldRef, Schema};
use datafusion::common::cast::as_float64_array;
use datafusion::common::{Result, ScalarValue, internal_err};
use datafusion::logical_expr::function::AccumulatorArgs;
use datafusion::logical_expr::{Accumulator, AggregateUDF};
use datafusion::physical_expr::PhysicalExpr;

use crate::functions::FloatSum;

pub(super) fn sliding_accumulator(function: &Arc<AggregateUDF>, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
    let own = function.create_sliding_accumulator(args.clone())?;
    // DataFusion retracts a float by subtracting it. A NaN would then stay, and a large term would erase small ones.
    let has_floats = args.expr_fields.first().is_some_and(|field| field.data_type() == &DataType::Float64);
    if has_floats && !args.is_distinct && ["sum", "avg"].contains(&function.name()) {
        return Ok(Box::new(SlidingSum { sum: FloatSum::new(false), is_mean: function.name() == "avg" }));
    }
    if own.supports_retract_batch() && (!has_floats || ["count", "min", "max"].contains(&function.name())) {
        return Ok(own);
    }
    Ok(Box::new(Recomputed {
        function: function.clone(),
        return_field: args.return_field,
        schema: args.schema.clone(),
        exprs: args.exprs.to_vec(),
        expr_fields: args.expr_fields.to_vec(),
        ignore_nulls: args.ignore_nulls,
        is_distinct: args.is_distinct,
        frame: VecDeque::new(),
    }))
}

#[derive(Debug)]
struct SlidingSum {
    sum: FloatSum,
    is_mean: bool,
}

impl SlidingSum {
    fn add(&mut self, values: &[ArrayRef], weight: i64) -> Result<()> {
        as_float64_array(&values[0])?.iter().flatten().for_each(|term| self.sum.add(term, weight));
        Ok(())
    }
}

impl Accumulator for SlidingSum {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.add(values, 1)
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.add(values, -1)
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let divisor = if self.is_mean { self.sum.count as f64 } else { 1.0 };
        Ok((self.sum.count > 0).then(|| self.sum.sum() / divisor).into())
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        internal_err!("a window's aggregate has no partial state")
    }

    fn merge_batch(&mut self, _: &[ArrayRef]) -> Result<()> {
        internal_err!("a window's aggregate has no partial state")
    }

    fn size(&self) -> usize {
        size_of_val(self)
    }
}

/// An accumulator that keeps the frame's rows, and aggregates them again for each result.
#[derive(Debug)]
struct Recomputed {
    function: Arc<AggregateUDF>,
    return_field: FieldRef,
    schema: Schema,
    exprs: Vec<Arc<dyn PhysicalExpr>>,
    expr_fields: Vec<FieldRef>,
    ignore_nulls: bool,
    is_distinct: bool,
    frame: VecDeque<Vec<ArrayRef>>,
}

impl Accumulator for Recomputed {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.frame.push_back(values.to_vec());
        Ok(())
    }

    /// The rows that leave are always the oldest.
    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        let mut leaving = values[0].len();
        while leaving > 0
            && let Some(oldest) = self.frame.pop_front()
        {
            let rows = oldest[0].len();
            if rows > leaving {
                self.frame.push_front(oldest.iter().map(|column| column.slice(leaving, rows - leaving)).collect());
            }
            leaving = leaving.saturating_sub(rows);
        }
        Ok(())
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let mut accumulator = self.function.accumulator(AccumulatorArgs {
            return_field: self.return_field.clone(),
            schema: &self.schema,
            ignore_nulls: self.ignore_nulls,
            order_bys: &[],
            is_reversed: false,
            name: self.function.name(),
            is_distinct: self.is_distinct,
            exprs: &self.exprs,
            expr_fields: &self.expr_fields,
        })?;
        self.frame.iter().try_for_each(|rows| accumulator.update_batch(rows))?;
        accumulator.evaluate()
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        internal_err!("a window's aggregate has no partial state")
    }

    fn merge_batch(&mut self, _: &[ArrayRef]) -> Result<()> {
        internal_err!("a window's aggregate has no partial state")
    }

    fn size(&self) -> usize {
        size_of_val(self) + self.frame.len() * size_of::<Vec<ArrayRef>>()
    }
}
