//! Exposes a table to DataFusion's batch engine, as a snapshot of its topic at the start of the query.

mod by_key;
mod cancellation;
mod latest;
mod memory;
mod pieces;
mod pushdown;
mod reader;
mod scan;
mod sliding;
mod snapshot;
mod yielding;

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::{Session as DfSession, TableProvider};
use datafusion::datasource::source_as_provider;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::execution::memory_pool::MemoryPool;
use datafusion::logical_expr::{Expr, TableScan, TableType};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::streaming::StreamingTableExec;
use logmill_catalog::Topic;
use logmill_engine::Broker;
use logmill_formats::{Column, ColumnType};
use logmill_types::names::fold_case;
use logmill_types::units::counted;
use logmill_types::{CatalogVersion, Error, Offset, Result};
use parking_lot::Mutex;

pub(crate) use self::cancellation::{Cancellation, Flag};
pub(crate) use self::memory::QueryMemory;
pub(crate) use self::pieces::in_pieces;
use self::pushdown::Pushdown;
pub(crate) use self::pushdown::push_into_scans;
use self::scan::Scan;
use self::snapshot::Snapshot;
pub(crate) use self::yielding::with_yields;
use crate::error::external;
use crate::held::Writes;
use crate::table::{AbsentColumns, BoundTable, find_column};
use crate::window::{Bound, Window};

/// Where one of a [`TopicTable`]'s columns comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Field {
    /// A table column, identified by its position in the table.
    Column(usize),
    Window(Bound),
}

/// The time after FOR SYSTEM_TIME AS OF.
#[derive(Clone, Debug)]
pub(crate) enum AsOf {
    Now,
    Column(datafusion::common::Column),
}

/// What a query's scans have found: where their topics end, and the problems in their records.
#[derive(Debug, Default)]
pub(crate) struct Findings {
    /// The number of records that could not be decoded, and the error for the first one.
    skipped: Mutex<Option<(u64, String)>>,
    /// The absent columns of each table, and whether a scan of that table has reached its end.
    absent: Mutex<BTreeMap<String, (AbsentColumns, bool)>>,
    /// The topics that the query reads.
    topics: Mutex<BTreeSet<String>>,
    pub snapshot: Snapshot,
}

impl Findings {
    fn skip(&self, (count, first): (u64, String)) {
        self.skipped.lock().get_or_insert((0, first)).0 += count;
    }

    pub fn topics(&self) -> BTreeSet<String> {
        self.topics.lock().clone()
    }

    fn of_table(&self, table: &BoundTable, change: impl FnOnce(&mut (AbsentColumns, bool))) {
        if !table.entry.is_view {
            change(self.absent.lock().entry(table.entry.name.clone()).or_default());
        }
    }

    pub fn first_skipped(&self) -> Option<String> {
        Some(self.skipped.lock().clone()?.1)
    }

    pub fn notices(&self) -> Vec<String> {
        let skipped = self.skipped.lock().clone().map(describe_skipped);
        let absent = self.absent.lock().clone();
        let absent = absent.iter().filter_map(|(table, (columns, is_whole))| columns.warning(table, *is_whole));
        skipped.into_iter().chain(absent).map(|warning| format!("warning: {warning}")).collect()
    }
}

/// Describes how many records could not be decoded, and the first of them.
pub(crate) fn describe_skipped((count, first): (u64, String)) -> String {
    format!("skipped {} that could not be decoded. The first is {first}", counted(count, "record"))
}

/// The records of a topic that a job has used, or some of those.
#[derive(Debug, Default)]
pub(crate) struct Pinned {
    /// The offset range of each partition.
    pub offsets: Vec<Range<Offset>>,
    /// The partition and offset of each late or rejected record.
    pub set_aside: HashSet<(u32, Offset)>,
    /// If this is set, every record that it lacks counts as set aside.
    pub only: Option<HashSet<(u32, Offset)>>,
}

/// How a statement reads a table's topic.
pub(crate) struct TopicAccess {
    pub topic: Arc<Topic>,
    pub broker: Arc<dyn Broker>,
    pub catalog: CatalogVersion,
    pub pinned: Option<Arc<Pinned>>,
    /// The session's own writes to the topic, which are newer than all its records.
    pub held: Vec<Arc<Writes>>,
    pub row_bytes: usize,
    pub sort_bytes: usize,
}

/// A table or view, optionally windowed. The job planner also reads these from a query's logical plan.
#[derive(Clone)]
pub(crate) struct TopicTable {
    pub table: BoundTable,
    pub topic: Arc<Topic>,
    /// The window, and the position of its time column in the table.
    pub window: Option<(Window, usize)>,
    pub as_of: Option<AsOf>,
    pub fields: Vec<Field>,
    schema: SchemaRef,
    broker: Arc<dyn Broker>,
    findings: Arc<Findings>,
    catalog: CatalogVersion,
    pinned: Option<Arc<Pinned>>,
    held: Vec<Arc<Writes>>,
    pushdown: Option<Pushdown>,
    /// A keyed table's rows may take this much memory. Past that, its records are sorted by key within `sort_bytes`.
    row_bytes: usize,
    sort_bytes: usize,
}

impl TopicTable {
    pub fn new(
        access: TopicAccess,
        table: BoundTable,
        window: Option<(Window, &str)>,
        findings: Arc<Findings>,
    ) -> Result<Self> {
        let columns = &table.def.columns;
        let window = window.map(|(window, time)| {
            let time = find_column(columns, time)?;
            let Column { name, kind, .. } = &columns[time];
            if !matches!(kind, ColumnType::Timestamp { .. }) {
                return Err(Error::invalid(format!("a window needs a TIMESTAMP, and `{name}` is {kind}")).with_help(
                    "declare the column as TIMESTAMP. It can be read from text, or from a number since 1970",
                ));
            }
            Ok((window, time))
        });
        let window = window.transpose()?;

        let bounds = Bound::ALL.into_iter().filter(|_| window.is_some());
        let is_hidden = |at: &usize| bounds.clone().any(|bound| bound.column().name == fold_case(&columns[*at].name));
        let own = (0..columns.len()).filter(|at| !is_hidden(at)).map(Field::Column);
        let fields: Vec<_> = own.chain(bounds.clone().map(Field::Window)).collect();
        let column = |field: &Field| match field {
            Field::Column(at) => columns[*at].clone(),
            Field::Window(bound) => bound.column(),
        };
        let schema = Column::schema(&fields.iter().map(column).collect::<Vec<_>>());
        findings.topics.lock().insert(access.topic.name.clone());
        let TopicAccess { topic, broker, catalog, pinned, held, row_bytes, sort_bytes } = access;
        Ok(Self {
            table,
            topic,
            window,
            as_of: None,
            fields,
            schema,
            broker,
            findings,
            catalog,
            pinned,
            held,
            pushdown: None,
            row_bytes,
            sort_bytes,
        })
    }

    /// Returns all the table's rows, and the offset in each partition up to which they reflect its records.
    pub async fn snapshot(self, memory: &Arc<dyn MemoryPool>) -> Result<(Vec<Offset>, SendableRecordBatchStream)> {
        let (fields, schema) = (self.fields.clone(), self.schema.clone());
        let begin = || Scan::new(self.clone(), fields.clone(), schema.clone(), memory);
        let scan = self.findings.snapshot.take(&*self.broker, begin).await?;
        Ok((scan.unread.iter().map(|(_, offsets)| offsets.end).collect(), scan.batches(memory)))
    }

    pub fn of(scan: &TableScan) -> Option<Self> {
        (&*source_as_provider(&scan.source).ok()? as &dyn std::any::Any).downcast_ref().cloned()
    }
}

impl fmt::Debug for TopicTable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.table.entry.name)
    }
}

#[async_trait]
impl TableProvider for TopicTable {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    async fn scan(
        &self,
        session: &dyn DfSession,
        projection: Option<&[usize]>,
        _: &[Expr],
        limit: Option<usize>,
    ) -> datafusion::common::Result<Arc<dyn ExecutionPlan>> {
        if matches!(self.as_of, Some(AsOf::Column(_))) {
            let refusal = Error::invalid("FOR SYSTEM_TIME AS OF a column runs only in a view or a job");
            return Err(external(refusal.with_help("leave it out to join the table's latest rows")));
        }
        let wanted = projection.map_or_else(|| (0..self.fields.len()).collect(), <[usize]>::to_vec);
        let schema = Arc::new(self.schema.project(&wanted)?);
        let fields = wanted.iter().map(|at| self.fields[*at]);
        let scan = Scan::new(self.clone(), fields.collect(), schema.clone(), &session.runtime_env().memory_pool)
            .await
            .map_err(external)?;
        Ok(Arc::new(StreamingTableExec::try_new(schema, vec![Arc::new(scan)], None, [], false, limit)?))
    }
}
