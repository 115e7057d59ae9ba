//! One statement's view of the catalog, and DataFusion set up to plan against it.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::execution::disk_manager::{DiskManagerBuilder, DiskManagerMode};
use datafusion::execution::memory_pool::MemoryPool;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::execution::{SendableRecordBatchStream, SessionState, SessionStateBuilder};
use datafusion::logical_expr::{LogicalPlan, ScalarUDF};
use datafusion::physical_plan::execute_stream;
use datafusion::prelude::SessionConfig;
use datafusion::sql::sqlparser::ast::Query;
use logmill_functions::Code;
use logmill_proto::access::{Action, Resource};
use logmill_proto::catalog::{Catalog, Job, Table, fold_case};
use logmill_proto::engine::Broker;
use logmill_proto::{Error, Result, TopicId};

use crate::SqlEngine;
use crate::batch::{Cancellation, Findings, Flag, Pinned, with_yields};
use crate::binder::{Binder, Purpose, Settings};
use crate::error::{SqlResult, did_you_mean};
use crate::functions::{CheckOverflow, add_guards, begin_batch, while_folding};
use crate::plan::Plan;
use crate::streaming;
use crate::table::{BoundTable, TableDef, find_column};
use crate::user_functions::Declaration;

/// One record could make these allocate all of a node's memory.
const UNBOUNDED_FUNCTIONS: [&str; 4] = ["range", "generate_series", "array_repeat", "array_resize"];

pub(crate) const SUBQUERY_HELP: &str = "a subquery can refer to the query around it by equalities in its WHERE, and then \
    has no LIMIT. Write it as a join, with DISTINCT ON for the first row of each key, or as a window function";

/// The functions and settings. It is built on first use, so that it costs an idle node nothing.
pub(crate) static BASE: LazyLock<SessionState> = LazyLock::new(|| {
    // One thread for each query, so that typed queries leave room for jobs and producers.
    let config = SessionConfig::new().with_target_partitions(1);
    let mut builder = SessionStateBuilder::new().with_config(config).with_default_features();
    builder
        .scalar_functions()
        .iter_mut()
        .for_each(|all| all.retain(|function| !UNBOUNDED_FUNCTIONS.contains(&function.name())));
    builder.with_analyzer_rule(Arc::new(CheckOverflow)).build()
});

#[derive(Clone)]
pub(crate) struct Session {
    pub broker: Arc<dyn Broker>,
    pub catalog: Arc<Catalog>,
    pub memory: Arc<dyn MemoryPool>,
    pub engine: SqlEngine,
    /// It is raised once nobody waits for the statement. A short statement has none.
    pub cancelled: Option<Flag>,
    /// Any other topic is read as it is now.
    pub pinned: HashMap<TopicId, Arc<Pinned>>,
}

pub(crate) struct PlannedQuery {
    pub state: SessionState,
    /// As it was written: it is not optimised.
    pub plan: LogicalPlan,
    pub findings: Arc<Findings>,
    pub column_names: Vec<String>,
}

impl PlannedQuery {
    pub async fn execute(&self) -> Result<SendableRecordBatchStream> {
        self.execute_as(self.plan.clone()).await
    }

    /// Runs a plan that was made from its own.
    pub async fn execute_as(&self, plan: LogicalPlan) -> Result<SendableRecordBatchStream> {
        begin_batch();
        let plan = streaming::lower(plan)?;
        let (plan, cancellation) = (while_folding(|| self.state.optimize(&plan)).sql()?, Cancellation::default());
        refuse_correlated(&plan)?;
        let checked = add_guards(plan).and_then(|plan| cancellation.add_checks(plan)).sql()?;
        let plan = self.state.query_planner().create_physical_plan(&checked.data, &self.state).await;
        let batches = execute_stream(plan.and_then(with_yields).sql()?, self.state.task_ctx()).sql()?;
        Ok(if checked.transformed { cancellation.run_apart(batches) } else { batches })
    }
}

/// The optimiser has made a join of each correlated subquery that can run.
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
    pub fn new(broker: Arc<dyn Broker>, engine: SqlEngine) -> Self {
        Self {
            catalog: broker.catalog(),
            broker,
            memory: engine.query_memory.clone(),
            engine,
            cancelled: None,
            pinned: HashMap::new(),
        }
    }

    pub async fn compile(&self, digest: String, module: Bytes) -> Result<Arc<dyn Code>> {
        let engine = self.engine.clone();
        let compiled = tokio::task::spawn_blocking(move || engine.compile(&digest, &module)).await;
        compiled.unwrap_or_else(|_| Err(Error::internal("compiling it panicked")))
    }

    /// Those whose names the query has, each with its module loaded.
    async fn user_functions(&self, query: &Query) -> Result<Vec<ScalarUDF>> {
        let text = if self.catalog.functions.is_empty() { String::new() } else { fold_case(&query.to_string()) };
        let mut functions = Vec::new();
        for (_, entry) in self.catalog.functions.iter().filter(|(name, _)| text.contains(*name)).collect::<Vec<_>>() {
            let _held = self.compile(entry.module.clone(), self.catalog.module(&entry.module)?.clone()).await?;
            functions.push(Declaration::decode(entry)?.function());
        }
        Ok(functions)
    }

    /// The same, without the columns that tables have gained since `plan` was made.
    pub fn as_of(&self, plan: &Plan) -> Result<Self> {
        let (Plan::Graph(graph), mut catalog) = (plan, Catalog::clone(&self.catalog)) else { return Ok(self.clone()) };
        for (name, columns) in &graph.tables {
            let Some(entry) = catalog.tables.get_mut(&fold_case(name)).map(Arc::make_mut) else { continue };
            let mut def = TableDef::decode(name, &entry.definition)?;
            def.columns = columns
                .iter()
                .filter_map(|name| Some(def.columns[find_column(&def.columns, name).ok()?].clone()))
                .collect();
            entry.definition = def.encode();
        }
        Ok(Self { catalog: Arc::new(catalog), ..self.clone() })
    }

    pub fn sees(&self, resource: Resource, name: &str) -> bool {
        self.broker.may(Action::Describe, resource, name)
    }

    /// Those whose topics the user may describe.
    pub fn tables(&self) -> impl Iterator<Item = &Arc<Table>> {
        self.catalog.tables.values().filter(|table| self.sees(Resource::Topic, &table.topic))
    }

    pub fn job(&self, name: &str) -> Result<&Arc<Job>> {
        self.broker.require(Action::Describe, Resource::Job, name)?;
        self.catalog.job(name)
    }

    pub fn table(&self, name: &str) -> Result<BoundTable> {
        let entry = self.catalog.table(name).map_err(|error| {
            // Or the error would tell which tables exist.
            if let Err(refusal) = self.broker.require(Action::Describe, Resource::Topic, name) {
                return refusal;
            }
            let similar = did_you_mean(name, self.tables().map(|table| table.name.as_str()));
            let topic = self.catalog.topic_in_any_case(name).filter(|topic| self.sees(Resource::Topic, &topic.name));
            let declare = topic.map(|topic| {
                format!("there is a topic of that name. Give it columns with CREATE TABLE \"{}\" (…)", topic.name)
            });
            declare.or(similar).into_iter().fold(error, |error, help| error.with_help(help))
        })?;
        self.broker.require(Action::Describe, Resource::Topic, &entry.topic)?;
        BoundTable::new(entry.clone())
    }

    pub async fn plan(&self, query: &Query, settings: Settings) -> Result<PlannedQuery> {
        let folder = self.engine.spill_folder.clone().filter(|_| settings.purpose == Purpose::Verification);
        let mode = folder.map_or(DiskManagerMode::Disabled, |folder| DiskManagerMode::Directories(vec![folder]));
        let disk = DiskManagerBuilder::default().with_mode(mode);
        let runtime = RuntimeEnvBuilder::new().with_memory_pool(self.memory.clone()).with_disk_manager_builder(disk);
        let state = SessionStateBuilder::new_from_existing(BASE.clone()).with_runtime_env(runtime.build_arc().sql()?);
        let state = self
            .cancelled
            .iter()
            .fold(state, |state, flag| state.with_optimizer_rules(flag.between(BASE.optimizers())));
        let state = state.build();
        let (functions, findings) = (self.user_functions(query).await?, Arc::new(Findings::default()));
        begin_batch();
        let (plan, column_names) = Binder::new(self, settings, functions, findings.clone()).bind(query)?;
        Ok(PlannedQuery { state, plan, findings, column_names })
    }
}
