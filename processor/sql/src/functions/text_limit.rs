//! Limits how much text the expressions over one batch hold at once, before any of it is allocated.
//!
//! DataFusion gives a function no context, so the count is thread-local. A batch is computed without yielding.

use std::cell::{Cell, RefCell};
use std::sync::{Arc, Weak};

use arrow::array::{Array, ArrayRef};
use arrow::datatypes::DataType;
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};
use logmill_types::Error;

use crate::error::external;
use crate::functions::text_bytes;

const MAX_BYTES: usize = 64 << 20;

/// The number of extra copies that are allowed of input rows that are already large.
const COPIES_OF_INPUT: usize = 3;

/// Smaller results are not counted, and smaller constants are repeated for each row unchecked.
const LEAST_COUNTED_BYTES: usize = 8 << 10;

/// The optimiser copies a plan many times, so larger constants are left to be computed when it runs.
const MAX_FOLDED_BYTES: usize = 4 << 20;

#[derive(Default)]
struct Held {
    /// The counted results and their sizes. A constant has `None`, since its array is dropped while its copy lives on.
    results: Vec<(Option<Weak<dyn Array>>, usize)>,
    /// The size of the largest input column, meaning one that no function produced.
    input_bytes: usize,
}

thread_local!(static HELD: RefCell<Held> = RefCell::default());
thread_local!(static IS_FOLDING: Cell<bool> = const { Cell::new(false) });

/// Runs `work`, which folds constant expressions into a plan and leaves those that fail unfolded.
pub(crate) fn while_folding<T>(work: impl FnOnce() -> T) -> T {
    struct Restore(bool);
    impl Drop for Restore {
        fn drop(&mut self) {
            IS_FOLDING.set(self.0);
        }
    }
    let _restore = Restore(IS_FOLDING.replace(true));
    work()
}

/// Fails if a constant of this size cannot be repeated for each row.
pub(super) fn check_repetition(value: &ScalarValue, rows: usize) -> Result<()> {
    if value.size() > LEAST_COUNTED_BYTES && value.size().saturating_mul(rows) > room_for_result(&[], true) {
        return Err(external(Error::invalid(logmill_expressions::TOO_MUCH_TEXT)));
    }
    Ok(())
}

/// Resets the count. Call it before computing the expressions of a new batch or a new plan.
pub(crate) fn begin_batch() {
    HELD.take();
}

/// How much text a function may make of these arguments.
pub(super) fn room_for_result(arguments: &[ArrayRef], is_constant: bool) -> usize {
    HELD.with_borrow_mut(|held| {
        held.results.retain(|(array, _)| array.as_ref().is_none_or(|array| array.strong_count() > 0));
        let is_made = |argument: &ArrayRef| {
            let mut made = held.results.iter().filter_map(|(array, _)| array.as_ref());
            made.any(|array| std::ptr::addr_eq(array.as_ptr(), Arc::as_ptr(argument)))
        };
        let inputs = arguments.iter().filter(|argument| !is_constant && argument.len() > 1 && !is_made(argument));
        held.input_bytes = inputs.map(|it| text_bytes(std::slice::from_ref(it))).fold(held.input_bytes, usize::max);
        let most = if IS_FOLDING.get() { MAX_FOLDED_BYTES } else { MAX_BYTES };
        let room = (most + COPIES_OF_INPUT * held.input_bytes).min(i32::MAX as usize / 2);
        room.saturating_sub(held.results.iter().map(|(_, bytes)| bytes).sum()).max(LEAST_COUNTED_BYTES)
    })
}

pub(super) fn note_result(result: &ArrayRef, is_constant: bool) {
    let bytes = text_bytes(std::slice::from_ref(result));
    if bytes > LEAST_COUNTED_BYTES {
        HELD.with_borrow_mut(|held| held.results.push(((!is_constant).then(|| Arc::downgrade(result)), bytes)));
    }
}

/// Wraps an expression whose value becomes a column, so that a large constant is checked before it is repeated.
pub(crate) fn with_checked_repetition(expr: Expr) -> Expr {
    match expr {
        Expr::Alias(mut alias) => {
            alias.expr = Box::new(with_checked_repetition(*alias.expr));
            Expr::Alias(alias)
        }
        Expr::Literal(value, _) if value.size() > LEAST_COUNTED_BYTES => {
            ScalarUDF::new_from_impl(Repeated { value, signature: Signature::nullary(Volatility::Volatile) })
                .call(Vec::new())
        }
        other => other,
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Repeated {
    value: ScalarValue,
    signature: Signature,
}

impl ScalarUDFImpl for Repeated {
    fn name(&self) -> &str {
        "large_constant"
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.value.data_type())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        check_repetition(&self.value, call.number_rows)?;
        let column = self.value.to_array_of_size(call.number_rows)?;
        note_result(&column, false);
        Ok(column.into())
    }
}
