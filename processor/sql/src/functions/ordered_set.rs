//! Implements `mode` and `percentile_disc` for ad hoc queries. Jobs compute them in `flow`.
//!
//! The arguments are the value, whether the order is descending, and for `percentile_disc` the fraction.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, new_empty_array};
use arrow::compute::{SortOptions, concat, partition, sort};
use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::utils::SingleRowListArrayBuilder;
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::{Accumulator, AggregateUDF, AggregateUDFImpl, Signature, Volatility};
use datafusion::physical_expr::expressions::Literal;

pub(crate) fn ordered_set_aggregate(name: &'static str) -> Arc<AggregateUDF> {
    Arc::new(OrderedSet { name, signature: Signature::variadic_any(Volatility::Immutable) }.into())
}

/// The position of the first of `count` values at which that fraction of them has been reached.
pub(crate) fn discrete_position(fraction: f64, count: usize) -> usize {
    ((fraction * count as f64).ceil() as usize).max(1) - 1
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct OrderedSet {
    name: &'static str,
    signature: Signature,
}

impl AggregateUDFImpl for OrderedSet {
    fn name(&self) -> &str {
        self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, args: &[DataType]) -> Result<DataType> {
        Ok(args[0].clone())
    }

    fn state_fields(&self, args: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        Ok(vec![Field::new(args.name, DataType::new_list(args.return_type().clone(), true), true).into()])
    }

    fn accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        let constant = |at: usize| Some(args.exprs.get(at)?.downcast_ref::<Literal>()?.value().clone());
        let descending = constant(1) == Some(true.into());
        let fraction = constant(2).and_then(|fraction| fraction.try_into().ok());
        Ok(Box::new(Values { pieces: vec![new_empty_array(args.return_type())], bytes: 0, descending, fraction }))
    }
}

#[derive(Debug)]
struct Values {
    pieces: Vec<ArrayRef>,
    bytes: usize,
    descending: bool,
    fraction: Option<f64>,
}

impl Values {
    fn all(&self) -> Result<ArrayRef> {
        Ok(concat(&self.pieces.iter().map(AsRef::as_ref).collect::<Vec<_>>())?)
    }
}

impl Accumulator for Values {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.bytes += self.pieces.push_mut(values[0].clone()).to_data().get_slice_memory_size()?;
        Ok(())
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        states[0].as_list::<i32>().iter().flatten().try_for_each(|values| self.update_batch(&[values]))
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok(vec![SingleRowListArrayBuilder::new(self.all()?).build_list_scalar()])
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let sorted = sort(&self.all()?, Some(SortOptions { descending: self.descending, nulls_first: false }))?;
        let sorted = sorted.slice(0, sorted.len() - sorted.null_count());
        let position = match self.fraction {
            _ if sorted.is_empty() => return sorted.data_type().try_into(),
            Some(fraction) => discrete_position(fraction, sorted.len()),
            None => {
                let runs = partition(std::slice::from_ref(&sorted))?.ranges();
                runs.into_iter().rev().max_by_key(|run| run.len()).unwrap_or_default().start
            }
        };
        ScalarValue::try_from_array(&sorted, position)
    }

    fn size(&self) -> usize {
        self.bytes + 128 * self.pieces.len()
    }
}
