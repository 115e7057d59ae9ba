//! Makes an ad hoc query yield every few milliseconds, so that its time limit or its client can stop it.
//!
//! DataFusion yields only after 128 batches have been read from a table, and a join can work on those for hours.

use std::fmt;
use std::sync::Arc;
use std::task::Poll;
use std::time::{Duration, Instant};

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PhysicalExpr, PlanProperties};
use futures::StreamExt;

use crate::functions::begin_batch;

const YIELD_INTERVAL: Duration = Duration::from_millis(10);

/// Lets each operator of an optimised plan yield between two of its batches.
pub(crate) fn with_yields(plan: Arc<dyn ExecutionPlan>) -> Result<Arc<dyn ExecutionPlan>> {
    Ok(plan.transform_up(|operator| Ok(Transformed::yes(Arc::new(YieldExec(operator)) as _)))?.data)
}

#[derive(Debug)]
struct YieldExec(Arc<dyn ExecutionPlan>);

impl DisplayAs for YieldExec {
    fn fmt_as(&self, _: DisplayFormatType, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(self.name())
    }
}

impl ExecutionPlan for YieldExec {
    fn name(&self) -> &str {
        Self::static_name()
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.0.properties()
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.0]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(Self(children.remove(0))))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let (mut input, mut resumed_at) = (self.0.execute(partition, context)?, None);
        let batches = futures::stream::poll_fn(move |context| {
            let polled = if resumed_at.get_or_insert_with(Instant::now).elapsed() < YIELD_INTERVAL {
                // Each operator computes its expressions once its input has given it a batch.
                begin_batch();
                let polled = input.poll_next_unpin(context);
                begin_batch();
                polled
            } else {
                context.waker().wake_by_ref();
                Poll::Pending
            };
            resumed_at.take_if(|_| polled.is_pending());
            polled
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches)))
    }
}
