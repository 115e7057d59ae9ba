//! Our changes to DataFusion's expressions: integers that overflow are errors, a job's `now()` moves, and there is
//! `split_index`.

use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use arrow::array::{AsArray, StringArray};
use arrow::compute::kernels::numeric;
use arrow::datatypes::{DataType, Int64Type, TimeUnit};
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{DFSchema, DFSchemaRef, Result, ScalarValue};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{
    Aggregate, BinaryExpr, ColumnarValue, Expr, ExprSchemable, LogicalPlan, Operator, Projection, ScalarFunctionArgs,
    ScalarUDF, ScalarUDFImpl, Signature, Volatility, cast, create_udf,
};
use datafusion::optimizer::AnalyzerRule;
use datafusion::optimizer::simplify_expressions::ExprSimplifier;

use crate::error::SqlResult;
use crate::session::BASE;

pub(crate) fn simplifier(schema: DFSchemaRef) -> ExprSimplifier {
    ExprSimplifier::new(
        SimplifyContext::builder().with_schema(schema).with_config_options(BASE.config_options().clone()).build(),
    )
}

/// Adds the casts that an expression's operators and functions need.
pub(crate) fn coerce(expr: Expr, schema: &DFSchema) -> logmill_proto::Result<Expr> {
    simplifier(Arc::new(schema.clone())).coerce(expr, schema).sql()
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

/// Gives a typed query the arithmetic of a job: [`check_overflow`], and sums of integers that cannot wrap.
#[derive(Debug)]
pub(crate) struct CheckOverflow;

impl AnalyzerRule for CheckOverflow {
    fn name(&self) -> &str {
        "check_overflow"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        let rewritten = plan.transform_up_with_subqueries(|plan| {
            let (schema, names) = (merge_schema(&plan.inputs()), NamePreserver::new(&plan));
            let checked = plan.map_expressions(|expr| {
                let name = names.save(&expr);
                Ok(check_overflow(expr, &schema)?.update_data(|expr| name.restore(expr)))
            });
            checked?.transform_data(widen_sums)
        });
        rewritten.data()
    }
}

/// Sums integers as decimals, and casts each sum back, which fails if it does not fit.
fn widen_sums(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let LogicalPlan::Aggregate(aggregate) = &plan else { return Ok(Transformed::no(plan)) };
    let widen = |call: &Expr| {
        let mut wide = call.clone().unalias();
        let Expr::AggregateFunction(sum) = &mut wide else { return None };
        let is_integer = |arg: &&mut Expr| arg.get_type(aggregate.input.schema()).is_ok_and(|kind| kind.is_integer());
        let arg = sum.params.args.first_mut().filter(|_| sum.func.name() == "sum").filter(is_integer)?;
        *arg = cast(arg.clone(), DataType::Decimal128(20, 0));
        Some(wide.alias(call.schema_name().to_string()))
    };
    if aggregate.aggr_expr.iter().all(|call| widen(call).is_none()) {
        return Ok(Transformed::no(plan));
    }
    let calls = aggregate.aggr_expr.iter().map(|call| widen(call).unwrap_or_else(|| call.clone())).collect();
    let wide = Aggregate::try_new(aggregate.input.clone(), aggregate.group_expr.clone(), calls)?;
    let narrowed = wide.schema.iter().zip(aggregate.schema.fields()).map(|((table, field), original)| {
        let column = Expr::Column((table, field).into());
        if field.data_type() == original.data_type() {
            column
        } else {
            cast(column, original.data_type().clone()).alias(field.name())
        }
    });
    let projection = Projection::try_new(narrowed.collect(), Arc::new(LogicalPlan::Aggregate(wide)))?;
    Ok(Transformed::yes(LogicalPlan::Projection(projection)))
}

/// Flink's function. Unlike `split_part`, it counts from 0 and gives NULL for a part that is not there.
pub(crate) fn split_index() -> ScalarUDF {
    let invoke = |args: &[ColumnarValue]| {
        let args = ColumnarValue::values_to_arrays(args)?;
        let rows = args[0].as_string::<i32>().iter().zip(args[1].as_string::<i32>());
        let parts = rows.zip(args[2].as_primitive::<Int64Type>()).map(|((text, separator), index)| {
            let (text, index) = (text?, index?.try_into().ok()?);
            match separator?.as_bytes() {
                [] => None,
                // A search for a string takes longer to set up than one for a character takes in all.
                [byte] => text.split(char::from(*byte)).nth(index),
                _ => text.split(separator?).nth(index),
            }
        });
        Ok(ColumnarValue::Array(Arc::new(parts.collect::<StringArray>())))
    };
    let arguments = vec![DataType::Utf8, DataType::Utf8, DataType::Int64];
    create_udf("split_index", arguments, DataType::Utf8, Volatility::Immutable, Arc::new(invoke))
}

/// The time of the step being built. DataFusion's own `now()` is folded into a constant when it is planned.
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
        Ok(ColumnarValue::Scalar(ScalarValue::TimestampMillisecond(Some(self.millis.load(Ordering::Relaxed)), None)))
    }
}
