//! One statement's view of the catalog, and DataFusion set up to plan against it.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use datafusion::catalog::MemoryCatalogProviderList;
use datafusion::common::TableReference;
use datafusion::execution::disk_manager::{DiskManagerBuilder, DiskManagerMode};
use datafusion::execution::memory_pool::MemoryPool;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::execution::{SendableRecordBatchStream, SessionState, SessionStateBuilder};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::execute_stream;
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion::sql::parser::Statement as DfStatement;
use datafusion::sql::sqlparser::ast::{Query, Statement};
use logmill_proto::Result;
use logmill_proto::catalog::{Catalog, fold_case};
use logmill_proto::engine::Broker;

use crate::batch::{Skipped, TopicTable};
use crate::error::{SqlResult, did_you_mean};
use crate::functions::{CheckOverflow, split_index};
use crate::syntax;
use crate::table::BoundTable;

fn config() -> SessionConfig {
    // One thread for each query, so that typed queries leave room for jobs and producers.
    let mut config = SessionConfig::new().with_target_partitions(1);
    let parser = &mut config.options_mut().sql_parser;
    parser.enable_ident_normalization = false;
    parser.map_string_types_to_utf8view = false;
    config
}

/// The functions and settings. It is built on first use, so that it costs an idle node nothing.
pub(crate) static BASE: LazyLock<SessionState> = LazyLock::new(|| {
    let mut builder = SessionStateBuilder::new().with_config(config()).with_default_features();
    builder.scalar_functions().get_or_insert_default().push(Arc::new(split_index()));
    builder.with_analyzer_rule(Arc::new(CheckOverflow)).build()
});

pub(crate) struct Session {
    pub broker: Arc<dyn Broker>,
    pub catalog: Arc<Catalog>,
    memory: Arc<dyn MemoryPool>,
}

pub(crate) struct PlannedQuery {
    pub state: SessionState,
    /// As it was written: its types are not yet coerced, and it is not optimised.
    pub plan: LogicalPlan,
    /// The records that running it could not decode.
    pub skipped: Arc<Skipped>,
    spellings: HashMap<String, String>,
}

impl PlannedQuery {
    /// A name in the spelling that it was declared with.
    pub fn spell(&self, folded: &str) -> String {
        self.spellings.get(folded).cloned().unwrap_or_else(|| folded.to_owned())
    }

    pub async fn execute(&self) -> Result<SendableRecordBatchStream> {
        execute_stream(self.state.create_physical_plan(&self.plan).await.sql()?, self.state.task_ctx()).sql()
    }

    pub fn column_names(&self) -> Vec<String> {
        self.plan.schema().fields().iter().map(|field| self.spell(field.name())).collect()
    }
}

impl Session {
    pub fn new(broker: Arc<dyn Broker>, memory: Arc<dyn MemoryPool>) -> Self {
        Self { catalog: broker.catalog(), broker, memory }
    }

    pub fn table(&self, name: &str) -> Result<BoundTable> {
        let entry = self.catalog.table(name).map_err(|error| {
            let similar = did_you_mean(name, self.catalog.tables.values().map(|table| table.name.as_str()));
            let declare = self.catalog.topic_in_any_case(name).map(|topic| {
                format!("there is a topic of that name. Give it columns with CREATE TABLE \"{}\" (…)", topic.name)
            });
            declare.or(similar).into_iter().fold(error, |error, help| error.with_help(help))
        })?;
        BoundTable::new(entry.clone())
    }

    pub async fn plan(&self, mut query: Box<Query>) -> Result<PlannedQuery> {
        let prepared = syntax::prepare(&mut query)?;
        let no_spilling = DiskManagerBuilder::default().with_mode(DiskManagerMode::Disabled);
        let runtime =
            RuntimeEnvBuilder::new().with_memory_pool(self.memory.clone()).with_disk_manager_builder(no_spilling);
        let builder = SessionStateBuilder::new_from_existing(BASE.clone())
            .with_config(config())
            .with_catalog_list(Arc::new(MemoryCatalogProviderList::new()))
            .with_runtime_env(runtime.build_arc().sql()?);
        let context = SessionContext::new_with_state(builder.build());

        let (mut spellings, skipped) = (prepared.spellings, Arc::new(Skipped::default()));
        let is_table = |name: &&String| !prepared.local_names.contains(*name) || self.catalog.table(name).is_ok();
        let plain = prepared.relations.iter().filter(is_table).map(|name| (name, name, None));
        let windowed = prepared.windows.iter().map(|call| (&call.stand_in, &call.table, Some(call)));
        for (name, table, window) in plain.chain(windowed) {
            if window.is_some() && prepared.local_names.contains(table) {
                let problem = format!("a window reads a table or a view, and `{table}` is defined by WITH");
                return Err(logmill_proto::Error::invalid(problem).with_help("window the table, and filter afterwards"));
            }
            let table = self.table(table)?;
            for column in &table.def.columns {
                spellings.entry(fold_case(&column.name)).or_insert_with(|| column.name.clone());
            }
            let provider = TopicTable::new(self, table, window, skipped.clone())?;
            context.register_table(TableReference::bare(name.as_str()), Arc::new(provider)).sql()?;
        }
        let state = context.state();
        let plan = state.statement_to_plan(DfStatement::Statement(Box::new(Statement::Query(query)))).await.sql()?;
        Ok(PlannedQuery { state, plan, skipped, spellings })
    }
}
