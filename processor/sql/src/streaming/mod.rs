//! The parts of streaming SQL that DataFusion lacks, as nodes of its logical plan: windows over any query, sessions and
//! patterns. A job's planner makes operators of them, and a typed SELECT rewrites them in plain SQL.

mod fields;
mod lateral;
mod lowering;
mod pattern;
mod program;
mod terms;

use std::cmp::Ordering;
use std::collections::HashMap;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::datatypes::{DataType, Field};
use datafusion::common::{DFSchema, DFSchemaRef, Result as DfResult};
use datafusion::logical_expr::planner::{PlannedRelation, RelationPlanner, RelationPlannerContext, RelationPlanning};
use datafusion::logical_expr::{
    Expr, ExprSchemable, Extension, LogicalPlan, LogicalPlanBuilder, UserDefinedLogicalNodeCore,
};
use datafusion::sql::sqlparser::ast::{self, TableFactor};
use logmill_formats::Column;
use logmill_proto::time::Millis;
use logmill_proto::{Error, Result};

pub(crate) use self::fields::FieldsInAnyCase;
pub(crate) use self::lateral::unnest_beside;
pub(crate) use self::lowering::lower;
pub(crate) use self::pattern::{Condition, PatternQuery, TermQuery};
use crate::error::{SqlResult, external};
use crate::syntax::{WindowCall, WindowData, WindowKind};
use crate::window::{Bound, Window, Zone};

/// Its expressions are over its input. They are kept from DataFusion's rewrites, which leave that input's columns alone.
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

    fn plan(kind: Kind, input: LogicalPlan) -> Result<LogicalPlan> {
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

fn unqualified(fields: Vec<(String, DataType)>) -> DfResult<DFSchema> {
    DFSchema::from_unqualified_fields(
        fields.into_iter().map(|(name, kind)| Field::new(name, kind, true)).collect(),
        HashMap::new(),
    )
}

/// Plans what stands after FROM, where DataFusion cannot.
#[derive(Debug)]
pub(crate) struct Relations {
    pub zone: Option<Zone>,
    /// How each alias and pattern variable was spelled, by its folded form.
    pub spellings: HashMap<String, String>,
}

impl Relations {
    fn windows(&self, call: WindowCall, context: &mut dyn RelationPlannerContext) -> Result<LogicalPlan> {
        let WindowData::Query(subquery) = call.data else {
            return Err(Error::internal("a window's table is not prepared"));
        };
        let input = context.plan(TableFactor::Derived { lateral: false, subquery, alias: None, sample: None }).sql()?;
        let mut column = |name: &String| {
            context.sql_to_expr(ast::Expr::Identifier(ast::Ident::with_quote('"', name)), input.schema()).sql()
        };
        let time = column(&call.time_column)?;
        if !matches!(time.get_type(input.schema()).sql()?, DataType::Timestamp(..)) {
            return Err(Error::invalid(format!("a window needs a TIMESTAMP, and `{}` is not one", call.time_column)));
        }
        // The new bounds hide those of an earlier window, which may yet be the time.
        let is_hidden =
            |column: &datafusion::common::Column| Bound::ALL.iter().any(|bound| bound.column().name == column.name);
        let (hidden_time, hides_time) =
            (datafusion::prelude::ident("time of the window"), time.try_as_col().is_some_and(is_hidden));
        let shown: Vec<_> =
            input.schema().columns().into_iter().filter(|column| !is_hidden(column)).map(Expr::Column).collect();
        let passed =
            shown.iter().cloned().chain(hides_time.then(|| time.clone().alias(hidden_time.schema_name().to_string())));
        let (passed, time) = (passed.collect::<Vec<_>>(), if hides_time { hidden_time } else { time });
        let kind = match call.kind {
            WindowKind::Regular(window) => Kind::Windows { window: window.in_zone(self.zone), time },
            WindowKind::Session { gap, partition } => {
                Kind::Sessions { gap, partition: partition.iter().map(column).collect::<Result<_>>()?, time }
            }
        };
        let windows = Streaming::plan(
            kind,
            LogicalPlanBuilder::from(input).project(passed).and_then(LogicalPlanBuilder::build).sql()?,
        )?;
        let bounds = Bound::ALL.map(|bound| datafusion::prelude::ident(bound.column().name));
        LogicalPlanBuilder::from(windows)
            .project(shown.into_iter().chain(bounds))
            .and_then(LogicalPlanBuilder::build)
            .sql()
    }
}

impl RelationPlanner for Relations {
    fn plan_relation(
        &self,
        relation: TableFactor,
        context: &mut dyn RelationPlannerContext,
    ) -> DfResult<RelationPlanning> {
        let (plan, alias) = match &relation {
            TableFactor::Table { name, args: Some(args), alias, .. }
                if let Some(call) = WindowCall::parse(name, &args.args).transpose() =>
            {
                (call.and_then(|call| self.windows(call, context)), alias)
            }
            TableFactor::MatchRecognize { alias, .. } => (pattern::plan(&relation, &self.spellings, context), alias),
            TableFactor::UNNEST { alias: named @ Some(alias), array_exprs, .. }
                if array_exprs.len() == 1 && alias.columns.len() > 1 =>
            {
                (lateral::unnest_rows(&relation, context), named)
            }
            _ => return Ok(RelationPlanning::Original(Box::new(relation))),
        };
        Ok(RelationPlanning::Planned(Box::new(PlannedRelation::new(plan.map_err(external)?, alias.clone()))))
    }
}
