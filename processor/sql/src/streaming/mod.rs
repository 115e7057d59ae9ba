//! Logical plan nodes for the streaming SQL that DataFusion lacks: windows over any query, sessions and patterns. The
//! job planner turns them into operators, and an ad hoc SELECT rewrites them as plain SQL.

mod lowering;
mod pattern;

use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use datafusion::common::{DFSchemaRef, Result as DfResult};
use datafusion::logical_expr::{Expr, Extension, LogicalPlan, UserDefinedLogicalNodeCore};
use logmill_formats::Column;
use logmill_types::Result;
use logmill_types::time::Millis;

pub(crate) use self::lowering::lower;
pub(crate) use self::pattern::{Condition, Instruction, PatternQuery, Skip, TermQuery};
use crate::error::SqlResult;
use crate::window::{Bound, Window};

/// What a node does. Its expressions read its input. DataFusion's rewrites cannot see them, and keep that input whole.
#[derive(Debug)]
pub(crate) enum Kind {
    Windows { window: Window, time: Expr },
    Sessions { gap: Millis, partition: Vec<Expr>, time: Expr },
    Pattern(PatternQuery),
}

#[derive(Clone, Debug)]
pub(crate) struct Streaming {
    pub kind: Arc<Kind>,
    pub input: LogicalPlan,
    schema: DFSchemaRef,
}

impl Streaming {
    fn new(kind: Arc<Kind>, input: LogicalPlan) -> DfResult<Self> {
        let schema = match &*kind {
            Kind::Pattern(pattern) => pattern.schema(input.schema())?,
            _ => input.schema().join(&Column::schema(&Bound::ALL.map(Bound::column)).try_into()?)?,
        };
        Ok(Self { kind, input, schema: Arc::new(schema) })
    }

    pub fn plan(kind: Kind, input: LogicalPlan) -> Result<LogicalPlan> {
        Ok(LogicalPlan::Extension(Extension { node: Arc::new(Self::new(Arc::new(kind), input).sql()?) }))
    }

    pub fn of(extension: &Extension) -> Option<&Self> {
        extension.node.as_any().downcast_ref()
    }
}

impl PartialEq for Streaming {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.kind, &other.kind) && self.input == other.input
    }
}

impl Eq for Streaming {}

impl PartialOrd for Streaming {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        (self == other).then_some(Ordering::Equal)
    }
}

impl Hash for Streaming {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.input.hash(state);
    }
}

impl UserDefinedLogicalNodeCore for Streaming {
    fn name(&self) -> &str {
        match *self.kind {
            Kind::Windows { .. } => "Windows",
            Kind::Sessions { .. } => "Sessions",
            Kind::Pattern(_) => "Pattern",
        }
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        vec![&self.input]
    }

    fn schema(&self) -> &DFSchemaRef {
        &self.schema
    }

    fn expressions(&self) -> Vec<Expr> {
        Vec::new()
    }

    fn fmt_for_explain(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(UserDefinedLogicalNodeCore::name(self))
    }

    fn with_exprs_and_inputs(&self, _: Vec<Expr>, mut inputs: Vec<LogicalPlan>) -> DfResult<Self> {
        Self::new(self.kind.clone(), inputs.swap_remove(0))
    }
}
