//! Connects our functions to DataFusion's expressions, and makes integer overflow an error.

mod arrays;
mod base;
mod float_sum;
mod guards;
mod join_keys;
mod library;
mod ordered_set;
mod text_limit;

use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use arrow::compute::kernels::numeric;
use arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{DFSchema, DFSchemaRef, Result, ScalarValue};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::simplify::{ExprSimplifyResult, SimplifyContext};
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{
    BinaryExpr, ColumnarValue, Expr, ExprSchemable, LogicalPlan, Operator, ScalarFunctionArgs, ScalarUDF,
    ScalarUDFImpl, Signature, Volatility,
};
use datafusion::optimizer::AnalyzerRule;
use datafusion::optimizer::simplify_expressions::ExprSimplifier;

pub(crate) use self::arrays::{MAX_TEXT_BYTES, batch_of, strict_cast, text_bytes, too_much_text};
pub(crate) use self::base::BASE;
pub(crate) use self::float_sum::FloatSum;
pub(crate) use self::guards::{add_guards, size, with_guards};
pub(crate) use self::join_keys::ExtractJoinKeys;
pub(crate) use self::library::{LibraryCall, as_written, evaluate_constant, sql_cast};
pub(crate) use self::ordered_set::{discrete_position, ordered_set_aggregate};
pub(crate) use self::text_limit::{begin_batch, while_folding, with_checked_repetition};
use crate::error::SqlResult;

pub(crate) fn simplifier(schema: DFSchemaRef) -> ExprSimplifier {
    ExprSimplifier::new(
        SimplifyContext::builder().with_schema(schema).with_config_options(BASE.config_options().clone()).build(),
    )
}

/// The value of an expression that is the same for all rows.
pub(crate) fn constant(expr: &Expr) -> Option<ScalarValue> {
    let checked = check_overflow(Some(expr).filter(|expr| !expr.any_column_refs())?.clone(), &DFSchema::empty());
    simplifier(DFSchema::empty().into()).simplify(checked.ok()?.data).ok()?.as_literal().cloned()
}

/// Adds the casts that an expression's operators and functions need.
pub(crate) fn coerce(expr: Expr, schema: &DFSchema) -> logmill_types::Result<Expr> {
    simplifier(Arc::new(schema.clone())).coerce(expr, schema).sql()
}

/// Simplifies a call with a constant NULL. As in PostgreSQL, its other arguments are then not computed, and cannot fail.
fn null_if(is_null: bool, args: Vec<Expr>, returns: &DataType) -> Result<ExprSimplifyResult> {
    Ok(match is_null {
        true => ExprSimplifyResult::Simplified(Expr::Literal(ScalarValue::try_new_null(returns)?, None)),
        false => ExprSimplifyResult::Original(args),
    })
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Checked {
    name: &'static str,
    signature: Signature,
}

impl Checked {
    fn call(name: &'static str, args: Vec<Expr>) -> Expr {
        ScalarUDF::new_from_impl(Self { name, signature: Signature::any(args.len(), Volatility::Immutable) }).call(args)
    }
}

impl ScalarUDFImpl for Checked {
    fn name(&self) -> &str {
        self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, args: &[DataType]) -> Result<DataType> {
        Ok(args[0].clone())
    }

    fn simplify(&self, args: Vec<Expr>, context: &SimplifyContext) -> Result<ExprSimplifyResult> {
        let (is_null, returns) =
            (args.iter().filter_map(Expr::as_literal).any(ScalarValue::is_null), context.get_data_type(&args[0])?);
        null_if(is_null, args, &returns)
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let args = call.args.iter().map(|arg| arg.to_array(call.number_rows)).collect::<Result<Vec<_>>>()?;
        let result = match self.name {
            "add" => numeric::add(&args[0], &args[1]),
            "subtract" => numeric::sub(&args[0], &args[1]),
            "multiply" => numeric::mul(&args[0], &args[1]),
            _ => numeric::neg(&args[0]),
        };
        Ok(ColumnarValue::Array(result?))
    }
}

/// Makes integer arithmetic fail where it would wrap. The expression's types must have been coerced.
pub(crate) fn check_overflow(expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let is_integer = |expr: &Expr| expr.get_type(schema).is_ok_and(|kind| kind.is_integer());
    expr.transform_up(|expr| {
        let name = |op| match op {
            Operator::Plus => Some("add"),
            Operator::Minus => Some("subtract"),
            Operator::Multiply => Some("multiply"),
            _ => None,
        };
        Ok(match expr {
            Expr::BinaryExpr(BinaryExpr { left, op, right }) => match name(op) {
                Some(name) if is_integer(&left) && is_integer(&right) => {
                    Transformed::yes(Checked::call(name, vec![*left, *right]))
                }
                _ => Transformed::no(Expr::BinaryExpr(BinaryExpr { left, op, right })),
            },
            Expr::Negative(inner) if is_integer(&inner) => Transformed::yes(Checked::call("negate", vec![*inner])),
            other => Transformed::no(other),
        })
    })
}

/// Applies `check_overflow` to an ad hoc query, so that its arithmetic matches a job's.
#[derive(Debug)]
pub(crate) struct CheckOverflow;

impl AnalyzerRule for CheckOverflow {
    fn name(&self) -> &str {
        "check_overflow"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        let rewritten = plan.transform_up_with_subqueries(|plan| {
            let (schema, names) = (merge_schema(&plan.inputs()), NamePreserver::new(&plan));
            plan.map_expressions(|expr| {
                let name = names.save(&expr);
                Ok(check_overflow(expr, &schema)?.update_data(|expr| name.restore(expr)))
            })
        });
        rewritten.data()
    }
}

/// Supplies the time of the current step. DataFusion's own `now()` is folded into a constant at planning time.
#[derive(Clone, Debug)]
pub(crate) struct StepClock {
    millis: Arc<AtomicI64>,
    signature: Signature,
}

impl Default for StepClock {
    fn default() -> Self {
        Self { millis: Arc::default(), signature: Signature::nullary(Volatility::Volatile) }
    }
}

impl StepClock {
    pub fn set(&self, millis: i64) {
        self.millis.store(millis, Ordering::Relaxed);
    }

    pub fn get(&self) -> i64 {
        self.millis.load(Ordering::Relaxed)
    }

    pub fn call(&self) -> Expr {
        ScalarUDF::new_from_impl(self.clone()).call(Vec::new())
    }
}

impl PartialEq for StepClock {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.millis, &other.millis)
    }
}

impl Eq for StepClock {}

impl Hash for StepClock {
    fn hash<H: Hasher>(&self, state: &mut H) {
        Arc::as_ptr(&self.millis).hash(state);
    }
}

impl ScalarUDFImpl for StepClock {
    fn name(&self) -> &str {
        "now"
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Timestamp(TimeUnit::Millisecond, None))
    }

    fn invoke_with_args(&self, _: ScalarFunctionArgs) -> Result<ColumnarValue> {
        Ok(ColumnarValue::Scalar(ScalarValue::TimestampMillisecond(Some(self.get()), None)))
    }
}
