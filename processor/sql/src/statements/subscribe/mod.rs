//! Runs SUBSCRIBE: a snapshot of a table at some offsets, and then the records after those offsets.
//!
//! A subscription reads only when its client takes more, so a slow client leaves its backlog in the topic.

mod changes;
mod position;

use std::collections::VecDeque;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, StringArray, new_null_array};
use futures::future::BoxFuture;
use futures::stream::{self, BoxStream, FuturesUnordered};
use futures::{FutureExt, StreamExt, TryStreamExt};
use logmill_catalog::Topic;
use logmill_connectors::RowDecoder;
use logmill_engine::tables::Polled;
use logmill_formats::{Column, ColumnType};
use logmill_runtime::InputRecord;
use logmill_types::access::{Action, Resource};
use logmill_types::batch::{BatchBuilder, NewRecord};
use logmill_types::{Error, ErrorKind, Result};

use self::position::Position;
use super::rows::{Piece, Rows};
use crate::batch::{TopicTable, in_pieces};
use crate::binder::free_name;
use crate::error::SqlResult;
use crate::session::Session;
use crate::table::{BoundTable, Derivation, Metadata, table_rows};

/// The memory for the records of all partitions that have been read and not yet sent.
const BUFFER_BYTES: usize = 2 << 20;
const LEAST_READ_BYTES: usize = 4 << 10;

/// The columns before those of the table.
const OWN_COLUMNS: [&str; 2] = ["_op", "_position"];

/// Returns the columns of a subscription to the table, and the positions of the key's among them.
pub(crate) fn columns(table: &BoundTable) -> Result<(Vec<Column>, Vec<usize>)> {
    let decoder = table_rows(&table.entry.definition)?;
    let mut columns: Vec<_> = OWN_COLUMNS.map(|name| Column::new(name, ColumnType::String)).into();
    for column in &decoder.shape().columns {
        let name = free_name(&column.name, |name| columns.iter().any(|known| known.name == name));
        columns.push(Column::new(name, column.kind.clone()));
    }
    Ok((columns, decoder.shape().key.iter().map(|at| at + OWN_COLUMNS.len()).collect()))
}

pub(crate) fn run(session: &Session, name: &str, after: Option<&str>) -> Result<Rows> {
    let table = session.table(name)?;
    let (topic, (columns, key)) = (session.access(&table)?.topic, columns(&table)?);
    session.broker.require(Action::Read, Resource::Topic, &topic.name)?;
    let new = Position::new(topic.id, &columns, Vec::new());
    let resumed = after.map(Position::parse).transpose()?;
    let resumed = resumed.filter(|it| it.source == new.source && it.offsets.len() <= topic.placement.len());
    let subscription = Subscription {
        session: session.clone(),
        decoder: table_rows(&table.entry.definition)?,
        columns: columns.clone(),
        position: resumed.clone().unwrap_or(new),
        needs_snapshot: resumed.is_none(),
        snapshot: None,
        polls: FuturesUnordered::new(),
        polled_partitions: 0,
        ready: VecDeque::new(),
        table,
        topic,
    };
    let pieces = stream::try_unfold(Box::new(subscription), async |mut it| Ok(Some((it.next().await?, it))));
    Ok(Rows { columns, subscription_key: Some(key), pieces: pieces.boxed() })
}

struct Subscription {
    session: Session,
    table: BoundTable,
    topic: Arc<Topic>,
    decoder: Box<dyn RowDecoder>,
    columns: Vec<Column>,
    position: Position,
    needs_snapshot: bool,
    /// The rest of the snapshot. Its last column is each row's record key.
    snapshot: Option<BoxStream<'static, Result<RecordBatch>>>,
    /// One read for each of the first `polled_partitions` partitions.
    polls: FuturesUnordered<BoxFuture<'static, (u32, Result<Polled>)>>,
    polled_partitions: u32,
    ready: VecDeque<Piece>,
}

impl Subscription {
    async fn next(&mut self) -> Result<Piece> {
        loop {
            if let Some(piece) = self.ready.pop_front() {
                return Ok(piece);
            } else if std::mem::take(&mut self.needs_snapshot) {
                return self.begin_snapshot().await;
            } else if let Some(snapshot) = &mut self.snapshot {
                if let Some(rows) = snapshot.try_next().await? {
                    return self.snapshot_rows(rows).await;
                }
                self.snapshot = None;
                return self.marker("ready", Some(self.position.to_string()));
            }
            while self.polled_partitions < self.topic.partition_count() {
                self.poll(self.polled_partitions);
                self.polled_partitions += 1;
            }
            let Some((partition, polled)) = self.polls.next().await else { continue };
            self.follow_catalog()?;
            if !self.needs_snapshot {
                self.take(partition, polled?).await?;
                self.poll(partition);
            }
        }
    }

    fn poll(&mut self, partition: u32) {
        self.position.offsets.resize(self.topic.placement.len(), 0);
        let (broker, id) = (self.session.broker.clone(), self.topic.partition(partition));
        let max_bytes = (BUFFER_BYTES / self.topic.placement.len()).clamp(LEAST_READ_BYTES, BUFFER_BYTES / 8);
        let from = self.position.offsets[partition as usize];
        self.polls.push(async move { (partition, broker.poll(id, from, max_bytes).await) }.boxed());
    }

    /// Follows a table that has gained partitions, or another topic. It fails if the columns have changed.
    fn follow_catalog(&mut self) -> Result<()> {
        let catalog = self.session.broker.catalog();
        if catalog.version <= self.session.catalog.version {
            return Ok(());
        }
        self.session.catalog = catalog;
        let table = self.session.table(&self.table.entry.name)?;
        if columns(&table)? != columns(&self.table)? {
            let problem = format!("the columns of `{}` have changed", table.entry.name);
            return Err(Error::new(ErrorKind::Conflict, problem).with_help("subscribe again, without a position"));
        }
        let topic = self.session.access(&table)?.topic;
        self.needs_snapshot |= topic.id != self.topic.id || table.def.reading != self.table.def.reading;
        (self.decoder, self.table, self.topic) = (table_rows(&table.entry.definition)?, table, topic);
        Ok(())
    }

    async fn begin_snapshot(&mut self) -> Result<Piece> {
        (self.polls, self.polled_partitions) = Default::default();
        let mut table = self.table.clone();
        table.def.columns.push(Column::new("\0key", ColumnType::Bytes));
        table.def.reading.derived.push(("\0key".to_owned(), Derivation::Metadata(Metadata::Key)));
        let source = TopicTable::new(self.session.access(&table)?, table, None, Arc::default())?;
        let (offsets, rows) = source.snapshot(&self.session.memory).await?;
        (self.position, self.snapshot) = (Position::new(self.topic.id, &self.columns, offsets), Some(in_pieces(rows)));
        self.marker("reset", None)
    }

    /// Adds to the snapshot's rows the key's columns that they lack, which a tombstone for the row would have.
    async fn snapshot_rows(&mut self, rows: RecordBatch) -> Result<Piece> {
        let (count, own) = (rows.num_rows(), self.table.def.columns.len());
        let mut arrays = rows.columns()[..own].to_vec();
        if own < self.decoder.shape().columns.len() && count > 0 {
            let mut tombstones = BatchBuilder::default();
            rows.column(own)
                .as_binary::<i32>()
                .iter()
                .for_each(|key| tombstones.push(&NewRecord { key, ..Default::default() }));
            let (tombstones, registry) = (tombstones.finish(None), self.session.registry_for(&self.table).await?);
            let records = tombstones.records().map(|record| Ok(InputRecord { record: record?, stored_at: 0 }));
            let keys = self.decoder.decode(&records.collect::<Result<Vec<_>>>()?, 0, &registry)?;
            arrays.extend_from_slice(&keys.columns[own..]);
        }
        if count == 0 {
            Ok(Piece::Notices(Vec::new()))
        } else {
            self.rows(vec!["snapshot"; count], vec![None; count], arrays)
        }
    }

    fn marker(&self, op: &str, position: Option<String>) -> Result<Piece> {
        let nulls = self.columns[OWN_COLUMNS.len()..].iter().map(|column| new_null_array(&column.kind.arrow(), 1));
        self.rows(vec![op], vec![position], nulls.collect())
    }

    fn rows(&self, ops: Vec<&str>, positions: Vec<Option<String>>, values: Vec<ArrayRef>) -> Result<Piece> {
        let own: [ArrayRef; 2] = [Arc::new(StringArray::from(ops)), Arc::new(StringArray::from(positions))];
        RecordBatch::try_new(Column::schema(&self.columns), own.into_iter().chain(values).collect())
            .sql()
            .map(Piece::Rows)
    }
}
