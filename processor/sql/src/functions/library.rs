//! Wraps a function of `logmill_expressions` as a DataFusion expression node.

use std::hash::{Hash, Hasher};

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::simplify::{ExprSimplifyResult, SimplifyContext};
use datafusion::logical_expr::{
    self as df, ColumnarValue, Expr, Operator, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, TypeSignature,
    Volatility,
};
use logmill_expressions::Function;
use logmill_formats::ColumnType;
use logmill_types::{Error, ErrorCode};

use super::text_limit;
use crate::error::{SqlResult, external};
use crate::functions::strict_cast;

#[derive(Debug)]
pub(crate) struct LibraryCall {
    pub function: &'static Function,
    pub returns: ColumnType,
    signature: Signature,
}

impl LibraryCall {
    pub fn expr(function: &'static Function, returns: ColumnType, args: Vec<Expr>) -> Expr {
        let signature =
            Signature::one_of(vec![TypeSignature::Nullary, TypeSignature::VariadicAny], Volatility::Immutable);
        ScalarUDF::new_from_impl(Self { function, returns, signature }).call(args)
    }

    /// Returns the library call and its arguments, if `expr` is such a call.
    pub fn of(expr: &Expr) -> Option<(&Self, &[Expr])> {
        let Expr::ScalarFunction(call) = expr else { return None };
        Some((call.func.inner().downcast_ref()?, &call.args))
    }
}

/// The result of a call whose arguments are constant.
pub(crate) fn evaluate_constant(
    function: &Function,
    args: &[&ScalarValue],
    returns: &ColumnType,
) -> logmill_types::Result<ScalarValue> {
    let arrays = args.iter().map(|value| value.to_array().sql()).collect::<logmill_types::Result<Vec<_>>>()?;
    ScalarValue::try_from_array(&evaluate(function, arrays, None, returns)?, 0).sql()
}

/// Applies SQL's CAST, for the cases in which Arrow's cast behaves differently.
pub(crate) fn sql_cast(array: &ArrayRef, to: &ColumnType) -> logmill_types::Result<ArrayRef> {
    evaluate(&logmill_expressions::library().named("cast of")[0], vec![array.clone()], Some(array.len()), to)
}

/// Evaluates a library function. If `rows` is `None`, the arguments are constants.
fn evaluate(
    function: &Function,
    arrays: Vec<ArrayRef>,
    rows: Option<usize>,
    returns: &ColumnType,
) -> logmill_types::Result<ArrayRef> {
    let (is_constant, rows) = (rows.is_none(), rows.unwrap_or(1));
    // DataFusion may have changed how an array is laid out, such as the name of a list's field.
    let plain = |array: ArrayRef| match ColumnType::holding(array.data_type()).map(|kind| kind.arrow()) {
        Some(plain) if plain != *array.data_type() => strict_cast(&array, &plain),
        _ => Ok(array),
    };
    let arrays = arrays.into_iter().map(plain).collect::<logmill_types::Result<Vec<_>>>()?;
    let result = function.evaluate(&arrays, rows, returns, text_limit::room_for_result(&arrays, is_constant));
    result
        .map_err(|error| Error::invalid(error.message).with_code(ErrorCode::BadValue))
        .inspect(|result| text_limit::note_result(result, is_constant))
}

/// The same expression with operators and casts as SQL writes them. It is only for showing.
pub(crate) fn as_written(expr: Expr) -> Result<Expr> {
    let operators = [Operator::Plus, Operator::Minus, Operator::Multiply, Operator::Divide, Operator::Modulo];
    let written = |expr: &Expr| {
        let (call, args) = LibraryCall::of(expr)?;
        match (call.function.name, args) {
            ("cast of", [value]) => Some(df::cast(value.clone(), call.returns.arrow())),
            ("try_cast of", [value]) => Some(df::try_cast(value.clone(), call.returns.arrow())),
            (name, [left, right]) => {
                let operator = operators.into_iter().find(|operator| operator.to_string() == name)?;
                Some(df::binary_expr(left.clone(), operator, right.clone()))
            }
            _ => None,
        }
    };
    Ok(expr.transform_up(|expr| Ok(written(&expr).map_or(Transformed::no(expr), Transformed::yes)))?.data)
}

impl PartialEq for LibraryCall {
    fn eq(&self, other: &Self) -> bool {
        self.function.id == other.function.id && self.returns == other.returns
    }
}

impl Eq for LibraryCall {}

impl Hash for LibraryCall {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (&self.function.id, &self.returns).hash(state);
    }
}

impl ScalarUDFImpl for LibraryCall {
    fn name(&self) -> &str {
        self.function.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.returns.arrow())
    }

    fn simplify(&self, args: Vec<Expr>, _: &SimplifyContext) -> Result<ExprSimplifyResult> {
        let is_null = self.function.is_strict && args.iter().filter_map(Expr::as_literal).any(ScalarValue::is_null);
        super::null_if(is_null, args, &self.returns.arrow())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let is_constant = call.number_rows > 0 && call.args.iter().all(|arg| matches!(arg, ColumnarValue::Scalar(_)));
        let arrays = call.args.into_iter().map(|arg| arg.into_array(1)).collect::<Result<_>>()?;
        let rows = (!is_constant).then_some(call.number_rows);
        let results = evaluate(self.function, arrays, rows, &self.returns).map_err(external)?;
        if !is_constant {
            return Ok(results.into());
        }
        let value = ScalarValue::try_from_array(&results, 0)?;
        // The first copy of the value has already been counted.
        text_limit::check_repetition(&value, call.number_rows - 1).map(|()| value.into())
    }
}
