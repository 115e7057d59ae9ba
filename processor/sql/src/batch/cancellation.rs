//! Cancels a statement during planning, or an ad hoc query in the middle of a batch.
//!
//! A join condition and a window aggregate do work that is quadratic in their input, and never yield. So a query with
//! either runs in a task of its own. The condition and the aggregate return an error once the caller has stopped
//! waiting for the query's rows.

use std::hash::{Hash, Hasher};
use std::panic::resume_unwind;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, FieldRef};
use datafusion::common::runtime::SpawnedTask;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Result, ScalarValue, exec_err};
use datafusion::execution::SendableRecordBatchStream;
use datafusion::logical_expr::function::AccumulatorArgs;
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, ColumnarValue, Expr, LogicalPlan, Signature, Volatility,
    WindowFunctionDefinition, create_udf,
};
use datafusion::optimizer::{OptimizerConfig, OptimizerRule};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::StreamExt;
use tokio::runtime::{Handle, RuntimeFlavor};

use super::sliding::sliding_accumulator;

/// Cancels one query when it is dropped.
#[derive(Default)]
pub(crate) struct Cancellation(Flag);

impl Cancellation {
    /// Runs `work` in another task, and sets its cancellation flag when the caller stops waiting for it.
    pub async fn plan_apart<F: Future<Output: Send> + Send + 'static>(work: impl FnOnce(Flag) -> F) -> F::Output {
        let cancellation = Self::default();
        in_own_task(work(cancellation.0.clone())).await
    }

    /// Adds cancellation checks to the join conditions and window aggregates of an optimised plan.
    pub fn add_checks(&self, plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
        plan.transform_up_with_subqueries(|plan| match plan {
            LogicalPlan::Join(mut join) if join.filter.is_some() => {
                join.filter = join.filter.map(|condition| self.checked_condition(condition));
                Ok(Transformed::yes(LogicalPlan::Join(join)))
            }
            LogicalPlan::Window(_) => {
                plan.map_expressions(|expr| expr.transform_up(|expr| Ok(self.checked_window(expr))))
            }
            other => Ok(Transformed::no(other)),
        })
    }

    fn checked_condition(&self, condition: Expr) -> Expr {
        let flag = self.0.clone();
        let check = Arc::new(move |args: &[ColumnarValue]| flag.check().map(|()| args[0].clone()));
        create_udf("unless_cancelled", vec![DataType::Boolean], DataType::Boolean, Volatility::Immutable, check)
            .call(vec![condition])
    }

    fn checked_window(&self, mut expr: Expr) -> Transformed<Expr> {
        let Expr::WindowFunction(call) = &mut expr else { return Transformed::no(expr) };
        let WindowFunctionDefinition::AggregateUDF(function) = &mut call.fun else { return Transformed::no(expr) };
        *function = Arc::new(CheckedAggregate { inner: function.clone(), flag: self.0.clone() }.into());
        Transformed::yes(expr)
    }

    /// Computes each batch in another task, so that the caller can keep sending heartbeats and enforce its time limit.
    pub fn run_apart(self, batches: SendableRecordBatchStream) -> SendableRecordBatchStream {
        let schema = batches.schema();
        let batches = futures::stream::unfold((batches, self), async |(mut batches, cancellation)| {
            let (next, batches) = in_own_task(async move { (batches.next().await, batches) }).await;
            Some((next?, (batches, cancellation)))
        });
        Box::pin(RecordBatchStreamAdapter::new(schema, batches.fuse()))
    }
}

impl Drop for Cancellation {
    fn drop(&mut self) {
        self.0.0.store(true, Ordering::Relaxed);
    }
}

/// Runs `work` in a separate task, so that the caller can give up even while the work blocks its thread.
async fn in_own_task<F: Future<Output: Send> + Send + 'static>(work: F) -> F::Output {
    let mut work = Box::pin(work);
    match SpawnedTask::spawn(std::future::poll_fn(move |context| blocking(|| work.as_mut().poll(context)))).await {
        Ok(done) => done,
        Err(error) if error.is_panic() => resume_unwind(error.into_panic()),
        // The runtime is shutting down, and is about to drop this task too.
        Err(_) => std::future::pending().await,
    }
}

/// Hands this thread's other tasks to another thread first, if the runtime has more than one.
fn blocking<T>(work: impl FnOnce() -> T) -> T {
    match Handle::current().runtime_flavor() {
        RuntimeFlavor::MultiThread => tokio::task::block_in_place(work),
        _ => work(),
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Flag(Arc<AtomicBool>);

impl Flag {
    /// Inserts a cancellation check before each of the optimiser's rules.
    pub fn between(&self, rules: &[Rule]) -> Vec<Rule> {
        rules.iter().flat_map(|rule| [Arc::new(self.clone()) as Rule, rule.clone()]).collect()
    }

    pub fn check(&self) -> Result<()> {
        if self.0.load(Ordering::Relaxed) { exec_err!("the query was cancelled") } else { Ok(()) }
    }
}

type Rule = Arc<dyn OptimizerRule + Send + Sync>;

impl OptimizerRule for Flag {
    fn name(&self) -> &str {
        "unless_cancelled"
    }

    fn rewrite(&self, plan: LogicalPlan, _: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        self.check().map(|()| Transformed::no(plan))
    }
}

impl PartialEq for Flag {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Flag {}

impl Hash for Flag {
    fn hash<H: Hasher>(&self, state: &mut H) {
        Arc::as_ptr(&self.0).hash(state);
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct CheckedAggregate {
    inner: Arc<AggregateUDF>,
    flag: Flag,
}

impl AggregateUDFImpl for CheckedAggregate {
    fn name(&self) -> &str {
        self.inner.name()
    }

    fn signature(&self) -> &Signature {
        self.inner.signature()
    }

    fn coerce_types(&self, args: &[DataType]) -> Result<Vec<DataType>> {
        self.inner.coerce_types(args)
    }

    fn return_type(&self, args: &[DataType]) -> Result<DataType> {
        self.inner.return_type(args)
    }

    fn return_field(&self, args: &[FieldRef]) -> Result<FieldRef> {
        self.inner.return_field(args)
    }

    fn default_value(&self, kind: &DataType) -> Result<ScalarValue> {
        self.inner.default_value(kind)
    }

    fn accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(Box::new(CheckedAccumulator { inner: self.inner.accumulator(args)?, flag: self.flag.clone() }))
    }

    fn create_sliding_accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        let inner = sliding_accumulator(&self.inner, args)?;
        Ok(Box::new(CheckedAccumulator { inner, flag: self.flag.clone() }))
    }
}

#[derive(Debug)]
struct CheckedAccumulator {
    inner: Box<dyn Accumulator>,
    flag: Flag,
}

impl Accumulator for CheckedAccumulator {
    fn evaluate(&mut self) -> Result<ScalarValue> {
        self.flag.check()?;
        self.inner.evaluate()
    }

    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.inner.update_batch(values)
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.inner.retract_batch(values)
    }

    fn supports_retract_batch(&self) -> bool {
        self.inner.supports_retract_batch()
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.inner.merge_batch(states)
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        self.inner.state()
    }

    fn size(&self) -> usize {
        self.inner.size()
    }
}
