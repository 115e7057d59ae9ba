//! Plans a query with the binder, and runs its logical plan on DataFusion.

use std::sync::Arc;

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::execution::disk_manager::{DiskManagerBuilder, DiskManagerMode};
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::execution::{SendableRecordBatchStream, SessionState, SessionStateBuilder};
use datafusion::logical_expr::{LogicalPlan, ScalarUDF};
use datafusion::physical_plan::{ExecutionPlan, execute_stream};
use datafusion::sql::sqlparser::ast::Query;
use logmill_engine::Broker;
use logmill_formats::ColumnType;
use logmill_types::names::fold_case;
use logmill_types::{Error, Result};

use crate::batch::{Findings, push_into_scans, with_yields};
use crate::binder::{Binder, Purpose, Settings, ViewUse, inferring};
use crate::error::{SUBQUERY_HELP, SqlResult};
use crate::functions::{BASE, add_guards, begin_batch, while_folding};
use crate::session::Session;
use crate::user_functions::Declaration;
use crate::{Cancellation, optimizer, streaming};

pub(crate) struct PlannedQuery {
    pub state: SessionState,
    /// The logical plan, before optimisation.
    pub plan: LogicalPlan,
    pub findings: Arc<Findings>,
    broker: Arc<dyn Broker>,
    pub column_names: Vec<String>,
    pub views: Vec<ViewUse>,
    /// While a statement is being prepared, the type that the query gives each parameter.
    pub parameter_types: Vec<Option<ColumnType>>,
}

impl PlannedQuery {
    pub async fn execute(&self) -> Result<SendableRecordBatchStream> {
        self.execute_as(self.plan.clone()).await
    }

    /// Runs `plan`, which must be derived from this query's own plan.
    pub async fn execute_as(&self, plan: LogicalPlan) -> Result<SendableRecordBatchStream> {
        Ok(self.start(plan).await?.1)
    }

    /// Like `execute_as`, but it also returns the operators, which count their work as the rows are read.
    pub async fn start(&self, plan: LogicalPlan) -> Result<(Arc<dyn ExecutionPlan>, SendableRecordBatchStream)> {
        begin_batch();
        let plan = optimizer::for_query(streaming::lower(plan)?)?;
        let (plan, cancellation) = (while_folding(|| self.state.optimize(&plan)).sql()?, Cancellation::default());
        refuse_correlated(&plan)?;
        let checked =
            push_into_scans(plan).and_then(add_guards).and_then(|plan| cancellation.add_checks(plan)).sql()?;
        let (planner, state, logical) = (&**self.state.query_planner(), &self.state, &checked.data);
        let begin_scans = move || async move { planner.create_physical_plan(logical, state).await.sql() };
        let plan = self.findings.snapshot.take(&*self.broker, begin_scans).await?;
        let plan = with_yields(plan).sql()?;
        let batches = execute_stream(plan.clone(), self.state.task_ctx()).sql()?;
        Ok((plan, if checked.transformed { cancellation.run_apart(batches) } else { batches }))
    }
}

/// Fails if a correlated subquery remains. The optimiser has already turned each one that can run into a join.
fn refuse_correlated(plan: &LogicalPlan) -> Result<()> {
    let mut is_correlated = false;
    let look = |node: &LogicalPlan| {
        is_correlated |= node.contains_outer_reference();
        Ok(TreeNodeRecursion::Continue)
    };
    plan.apply_with_subqueries(look).sql()?;
    if is_correlated {
        Err(Error::invalid("this correlated subquery is not supported").with_help(SUBQUERY_HELP))
    } else {
        Ok(())
    }
}

impl Session {
    /// Returns the text of the query, followed by that of each plain view that it reads.
    fn with_views(&self, query: &Query) -> String {
        let (mut text, mut names, mut next) = (query.to_string(), crate::syntax::tables_read(query), 0);
        while let Some(name) = names.get(next) {
            if let Some(view) = self.catalog.view(name) {
                text += &view.source;
                names.extend(view.reads.iter().filter(|name| !names.contains(name)).cloned().collect::<Vec<_>>());
            }
            next += 1;
        }
        text
    }

    /// Returns the user-defined functions whose names appear in the query, with their modules loaded.
    async fn user_functions(&self, query: &Query) -> Result<Vec<ScalarUDF>> {
        let text = if self.catalog.functions.is_empty() { String::new() } else { fold_case(&self.with_views(query)) };
        let mut functions = Vec::new();
        for (_, entry) in self.catalog.functions.iter().filter(|(name, _)| text.contains(*name)).collect::<Vec<_>>() {
            let _held = self.compile(entry.module.clone(), self.catalog.module(&entry.module)?.clone()).await?;
            functions.push(Declaration::decode(entry)?.function());
        }
        Ok(functions)
    }

    pub async fn plan(&self, query: &Query, settings: Settings) -> Result<PlannedQuery> {
        let folder = self
            .engine
            .spill_folder
            .clone()
            .filter(|_| settings.purpose != Purpose::Job && self.parameters.values.is_some());
        let mode = folder.map_or(DiskManagerMode::Disabled, |folder| DiskManagerMode::Directories(vec![folder]));
        let disk =
            DiskManagerBuilder::default().with_mode(mode).with_max_temp_directory_size(self.broker.spare_disk_bytes());
        let runtime = RuntimeEnvBuilder::new().with_memory_pool(self.memory.clone()).with_disk_manager_builder(disk);
        let mut state =
            SessionStateBuilder::new_from_existing(BASE.clone()).with_runtime_env(runtime.build_arc().sql()?);
        if let Some(flag) = &self.cancelled {
            state = state.with_optimizer_rules(flag.between(BASE.optimizers()));
        }
        let state = state.build();
        let (functions, findings) = (self.user_functions(query).await?, Arc::new(Findings::default()));
        begin_batch();
        let (bound, parameter_types) =
            inferring(|| Binder::new(self, settings, functions, findings.clone()).bind(query));
        let (plan, column_names, views) = bound?;
        Ok(PlannedQuery { state, plan, findings, broker: self.broker.clone(), column_names, views, parameter_types })
    }
}
