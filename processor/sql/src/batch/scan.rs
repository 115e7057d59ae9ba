//! Scans a table once, as it was when the query was planned. It reads the table's index if it can, or else its topic.

use std::collections::VecDeque;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, RecordBatch, UInt32Array};
use arrow::compute::take;
use arrow::datatypes::SchemaRef;
use datafusion::common::ScalarValue;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryPool, MemoryReservation};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::PartitionStream;
use futures::{TryStreamExt, stream};
use logmill_formats::{Column, ColumnType};
use logmill_types::registry::Registry;
use logmill_types::{Error, Offset, PartitionId, Result};

use super::latest::Latest;
use super::reader::Reader;
use super::{Field, TopicTable};
use crate::error::{SqlResult, external};
use crate::functions::batch_of;
use crate::index::{IndexLayout, IndexScan, Restriction, Selection};
use crate::table::{BoundTable, Derivation, Metadata, RecordDecoder, include_column};
use crate::window::to_millis;

/// The limit on one round of pages from an index. They take about four times as much once they are decoded.
const MAX_PAGE_BYTES: usize = 4 << 20;
const PAGE_COPIES: usize = 4;

#[derive(Clone)]
pub(super) struct Scan {
    pub source: TopicTable,
    schema: SchemaRef,
    /// The columns to decode, which are only those that the query uses.
    pub decoded: Vec<Column>,
    /// The output's columns. A `Field::Column` is a position in `decoded`.
    fields: Vec<Field>,
    time_column: Option<usize>,
    pub unread: VecDeque<(PartitionId, Range<Offset>)>,
    /// The schema registry as of a time after the records in `unread` were stored.
    pub registry: Arc<Registry>,
    pub index: Option<IndexScan>,
    _page_memory: Arc<MemoryReservation>,
}

impl fmt::Debug for Scan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.source.fmt(f)
    }
}

impl TopicTable {
    /// Returns the columns on which a condition can shorten the read.
    fn searchable_columns(&self) -> Vec<Column> {
        let BoundTable { entry, def } = &self.table;
        let indexed = entry.indexes.iter().flat_map(|index| &index.columns);
        let indexed: Vec<_> = def.key.iter().flat_map(|key| key.selected_as.iter().flatten()).chain(indexed).collect();
        let is_searchable = |column: &&Column| {
            indexed.iter().any(|name| name.eq_ignore_ascii_case(&column.name))
                || matches!(def.reading.derivation(column), Some(Derivation::Metadata(_)))
        };
        // A window's bounds hide the table's columns that have the same names.
        let own = self.fields.iter().filter_map(|field| if let Field::Column(at) = field { Some(*at) } else { None });
        own.map(|at| &def.columns[at]).filter(is_searchable).cloned().collect()
    }

    /// Fails if compaction has passed the end of `offsets`, since it may then have removed records that were current there.
    pub(super) async fn require_uncompacted(&self, partition: PartitionId, offsets: &Range<Offset>) -> Result<()> {
        let is_at_risk = self.topic.is_compacted() && self.pinned.is_none() && self.table.changing_key().is_some();
        if is_at_risk && self.broker.poll(partition, offsets.end - 1, 1).await?.compacted_until > offsets.end {
            let problem = format!("`{}` was compacted while the query read it", self.topic.name);
            return Err(Error::unavailable(problem).with_help("run the query again, and take its rows sooner"));
        }
        Ok(())
    }

    /// Begins to read the table's index, if it has one that can give this scan's rows.
    async fn begin_index(&self, restriction: &Restriction, memory: &MemoryReservation) -> Result<Option<IndexScan>> {
        let (entry, page_bytes) = (&self.table.entry, (self.sort_bytes / PAGE_COPIES).min(MAX_PAGE_BYTES));
        let is_readable = self.pinned.is_none() && self.held.iter().all(|writes| writes.table.entry == *entry);
        // An erasure reads a keyed table without its key, to see the replaced records that the index lacks.
        let is_readable = is_readable && self.table.def.key.is_some();
        let Some(mut layout) = IndexLayout::of(entry, &self.topic).filter(|_| is_readable) else { return Ok(None) };
        if let Some(layout) = Arc::get_mut(&mut layout).filter(|_| !self.held.is_empty()) {
            // The held records are found only by their rows' keys.
            layout.secondary.clear();
        }
        let first = self.pushdown.as_ref().and_then(|it| it.first.as_ref()).filter(|_| self.window.is_none());
        let selection = Selection::new(&layout, restriction, first.map(|(rows, order)| (*rows, &order[..])));
        if memory.try_grow(page_bytes).is_err() {
            return Ok(None);
        }
        let scan =
            IndexScan::begin((self.broker.clone(), self.catalog), (layout, self.topic.clone()), selection, page_bytes)
                .await?;
        memory.resize(scan.as_ref().map_or(0, |scan| (PAGE_COPIES * scan.first_bytes()).min(PAGE_COPIES * page_bytes)));
        Ok(scan)
    }

    /// Returns the offsets to read in each partition. A stream is read from where its filter can first hold.
    async fn offsets(&self, restriction: &Restriction) -> Result<Vec<Range<Offset>>> {
        let (def, mut offsets) = (&self.table.def, Vec::new());
        let least = |metadata: Metadata, kind: ColumnType| {
            let is_it = |column: &&Column| {
                def.reading.derivation(column) == Some(&Derivation::Metadata(metadata)) && column.kind == kind
            };
            let columns = def.columns.iter().filter(is_it).filter(|_| self.table.changing_key().is_none());
            columns.filter_map(|column| restriction.least(&column.name)).max()
        };
        let in_millis = least(Metadata::Timestamp, ColumnType::Timestamp { digits: 3 });
        let time = in_millis
            .max(least(Metadata::Timestamp, ColumnType::Timestamp { digits: 6 }).map(|it| it.div_euclid(1000)));
        let offset = least(Metadata::Offset, ColumnType::BigInt).unwrap_or(0).max(0) as Offset;
        for ((id, _), bounds) in self.topic.partitions().zip(self.broker.bounds(&self.topic).await?) {
            let pinned = self.pinned.as_ref().map(|it| it.offsets.get(id.index as usize).cloned().unwrap_or_default());
            let Range { start, end } = pinned.unwrap_or(0..bounds.stable);
            let timed = match time.filter(|time| *time > 0) {
                Some(time) => self.broker.offset_at(id, time).await?,
                None => 0,
            };
            offsets.push(start.max(bounds.start).max(offset).max(timed)..end);
        }
        Ok(offsets)
    }
}

impl Scan {
    pub async fn new(
        source: TopicTable,
        fields: Vec<Field>,
        schema: SchemaRef,
        pool: &Arc<dyn MemoryPool>,
    ) -> Result<Self> {
        let mut decoded = Vec::new();
        let mut include = |at: usize| include_column(&mut decoded, &source.table.def.columns[at]);
        let time_column = source.window.map(|(_, time)| include(time));
        let fields = fields
            .into_iter()
            .map(|field| if let Field::Column(at) = field { Field::Column(include(at)) } else { field });
        let fields = fields.collect();
        let filter = source.pushdown.as_ref().and_then(|pushdown| pushdown.filter.as_ref());
        let columns = source.searchable_columns();
        let restriction = filter.map_or_else(Restriction::none, |filter| Restriction::of(filter, &columns));
        let memory = MemoryConsumer::new("pages of an index").register(pool);
        let mut index = source.begin_index(&restriction, &memory).await?;
        let mut offsets = match &index {
            Some(index) => index.offsets.clone(),
            None => source.offsets(&restriction).await?,
        };
        // No transaction writes a view, so a look-up in one need not give up its index to agree with another scan.
        let is_view_look_up = source.table.entry.is_view && index.as_ref().is_some_and(|it| it.selection.is_narrowed);
        if source.pinned.is_none() && !is_view_look_up {
            let own: Vec<_> = offsets.iter().map(|offsets| offsets.end).collect();
            let ends = source.findings.snapshot.fix_ends(source.topic.id, own.clone());
            index.take_if(|_| ends != own);
            offsets.iter_mut().zip(ends).for_each(|(offsets, end)| offsets.end = end);
        }
        let unread = source.topic.partitions().map(|(id, _)| id).zip(offsets).collect();
        let names_schemas = source.table.def.reading.layout.names_schemas();
        let registry = if names_schemas { source.broker.fresh_registry().await? } else { Arc::default() };
        Ok(Self {
            unread,
            source,
            schema,
            decoded,
            fields,
            time_column,
            registry,
            index,
            _page_memory: Arc::new(memory),
        })
    }

    pub fn batches(&self, pool: &Arc<dyn MemoryPool>) -> SendableRecordBatchStream {
        let memory = MemoryConsumer::new("the latest row of each key").register(pool);
        let batches = stream::try_unfold(Reader::new(self.clone(), memory), |reader| async move {
            let mut reader = reader?;
            Ok(reader.next().await?.map(|batch| (batch, Ok(reader))))
        });
        Box::pin(RecordBatchStreamAdapter::new(self.schema.clone(), batches.map_err(external)))
    }

    /// The values that `old` has in the columns that an update leaves out. `None` if there is no such row.
    pub fn kept_values<'a>(
        &self,
        decoder: &mut RecordDecoder,
        old: Option<&Latest>,
        unchanged: impl Iterator<Item = &'a str>,
    ) -> Result<Option<Vec<(usize, ScalarValue)>>> {
        let mut kept = Vec::new();
        for column in unchanged.filter_map(|name| self.decoded.iter().position(|column| column.name == name)) {
            let Some(old) = old.filter(|old| old.value.is_some()) else { return Ok(None) };
            let mut own = || {
                let decoded = decoder.decode(std::iter::once(old.record()), &self.registry)?;
                ScalarValue::try_from_array(decoded.rows.column(column), 0).sql()
            };
            kept.push((column, old.kept_value(column).map_or_else(&mut own, Ok)?));
        }
        Ok(Some(kept))
    }

    pub fn batch(&self, rows: &RecordBatch) -> Result<RecordBatch> {
        let (mut repeats, mut spans) = (None, Vec::new());
        if let Some(((window, _), time_column)) = self.source.window.zip(self.time_column) {
            let times = to_millis(rows.column(time_column));
            let timed = (0..times.len()).filter(|row| times.is_valid(*row));
            let (sources, each): (Vec<_>, _) =
                timed.flat_map(|row| window.spans(times.value(row)).map(move |span| (row as u32, span))).unzip();
            (repeats, spans) = (Some(UInt32Array::from(sources)), each);
        }
        let column = |field: &Field| match (*field, &repeats) {
            (Field::Column(at), Some(repeats)) => take(rows.column(at), repeats, None).sql(),
            (Field::Column(at), None) => Ok(rows.column(at).clone()),
            (Field::Window(bound), _) => Ok(bound.array(spans.iter().copied())),
        };
        let columns = self.fields.iter().map(column).collect::<Result<_>>()?;
        batch_of(self.schema.clone(), columns, repeats.map_or(rows.num_rows(), |repeats| repeats.len()))
    }
}

impl PartitionStream for Scan {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, context: Arc<TaskContext>) -> SendableRecordBatchStream {
        self.batches(context.memory_pool())
    }
}
