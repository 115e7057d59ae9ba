//! Finds the records that an erasure removes: those of the table, and the copies that other topics have of them.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::{Int32Type, Int64Type};
use datafusion::sql::sqlparser::ast::{Expr, Ident, Query};
use futures::TryStreamExt;
use logmill_catalog::{Job, Topic};
use logmill_formats::json::RowWriter;
use logmill_formats::{Column, Format};
use logmill_types::batch::StoredBatch;
use logmill_types::{Error, ErrorKind, Offset, Result};

use crate::batch::{Pinned, in_pieces};
use crate::binder::{Purpose, Settings};
use crate::error::SqlResult;
use crate::plan::Plan;
use crate::query::PlannedQuery;
use crate::session::Session;
use crate::statements::modify::query_of;
use crate::statements::replace::parse_job;
use crate::table::{BoundTable, Derivation, KeyReader, Metadata, Record, RowVersion};
use crate::verify::origin;
use crate::window::Zone;

/// The partition and the offset of each record.
pub(super) type Places = HashSet<(u32, Offset)>;

const MAX_RECORDS: usize = 1_000_000;
const READ_BYTES: usize = 512 << 10;

const PLACE: [(&str, Metadata); 2] = [("\0partition", Metadata::Partition), ("\0offset", Metadata::Offset)];

fn check_count(count: usize) -> Result<()> {
    if count <= MAX_RECORDS {
        return Ok(());
    }
    Err(Error::new(ErrorKind::TooLarge, format!("more than {MAX_RECORDS} records of one topic would be erased"))
        .with_help("erase them in several parts"))
}

/// Plans a query for the place of every record that meets the condition, even a replaced one, and for some columns.
async fn plan(
    session: &Session,
    table: &BoundTable,
    columns: &[Column],
    condition: Option<Expr>,
) -> Result<PlannedQuery> {
    let mut target = table.clone();
    target.def.key = None;
    for (name, metadata) in PLACE {
        target.def.columns.push(Column::new(name, metadata.kind()));
        target.def.reading.derived.push((name.to_owned(), Derivation::Metadata(metadata)));
    }
    let names = PLACE.iter().map(|(name, _)| *name).chain(columns.iter().map(|column| column.name.as_str()));
    let query =
        query_of(names.map(|name| Expr::Identifier(Ident::with_quote('"', name))), &table.entry.name, condition)?;
    Session { target: Some(target), ..session.clone() }.plan(&query, Settings::default()).await
}

fn places(batch: &RecordBatch) -> impl Iterator<Item = (u32, Offset)> {
    let (partitions, offsets) =
        (batch.column(0).as_primitive::<Int32Type>(), batch.column(1).as_primitive::<Int64Type>());
    partitions.values().iter().zip(offsets.values()).map(|(partition, offset)| (*partition as u32, *offset as Offset))
}

/// Returns the records that meet the condition, and the first record that could not be tested, if there is one.
pub(super) async fn matching(
    session: &Session,
    table: &BoundTable,
    condition: &Expr,
) -> Result<(Places, Option<String>)> {
    let (query, mut found) = (plan(session, table, &[], Some(condition.clone())).await?, Places::new());
    let mut rows = in_pieces(query.execute().await?);
    while let Some(batch) = rows.try_next().await? {
        found.extend(places(&batch));
        check_count(found.len())?;
    }
    let place_only = |first: String| first.split(':').next().unwrap_or_default().to_owned();
    Ok((found, query.findings.first_skipped().map(place_only)))
}

/// Returns the change events whose `before` meets the condition: those that delete the row, and those that update it.
pub(super) async fn matching_before(session: &Session, table: &BoundTable, condition: &Expr) -> Result<[Places; 2]> {
    let mut earlier = table.clone();
    let Format::Debezium { reads_before, .. } = &mut earlier.def.reading.layout.value else {
        return Ok(Default::default());
    };
    *reads_before = true;
    earlier.def.columns.iter_mut().for_each(|column| column.required = false);
    let (mut deletes, mut updates) = (matching(session, &earlier, condition).await?.0, Places::new());
    let query = plan(session, table, &[], None).await?;
    let mut rows = in_pieces(query.execute().await?);
    while let Some(batch) = rows.try_next().await? {
        updates.extend(places(&batch).filter(|place| deletes.remove(place)));
    }
    Ok([deletes, updates])
}

async fn read_all(
    session: &Session,
    topic: &Topic,
    mut take: impl FnMut(u32, &[StoredBatch]) -> Result<()>,
) -> Result<()> {
    for ((id, _), bounds) in topic.partitions().zip(session.broker.bounds(topic).await?) {
        let mut next = bounds.start;
        while next < bounds.stable {
            let batches = session.broker.read(id, next, READ_BYTES).await?;
            next = batches.last().map_or(bounds.stable, |last| last.batch.end_offset());
            take(id.index, &batches)?;
            tokio::task::yield_now().await;
        }
    }
    Ok(())
}

/// What a topic has of one key.
#[derive(Default)]
struct History {
    places: Vec<(u32, Offset)>,
    /// The last record, and whether it deletes the row or meets the condition.
    last: Option<(RowVersion, bool)>,
    has_match: bool,
    has_value: bool,
}

/// Adds every record of each key whose row has met the condition, unless the key now has a row that does not.
///
/// It also adds each tombstone whose row is no longer in the topic, since only its key is left to be erased.
///
/// Of the change events in `updates`, it adds those that have been replaced. It returns the number of the others.
pub(super) async fn add_histories(
    session: &Session,
    table: &BoundTable,
    mut updates: Places,
    found: &mut Places,
) -> Result<usize> {
    let Some(key) = &table.def.key else { return Ok(updates.difference(found).count()) };
    let (topic, registry) = (session.catalog.topic(&table.entry.topic)?, session.registry_for(table).await?);
    let (mut reader, mut histories) = (KeyReader::new(key, &table.def.reading)?, HashMap::<_, History>::new());
    for is_first_pass in [true, false] {
        read_all(session, topic, |partition, batches| {
            let records = Record::all_in(batches, partition, &(0..Offset::MAX))?;
            for (Record { value, version, .. }, key) in
                records.iter().zip(reader.keys(records.iter().copied(), &registry)?)
            {
                let (Ok(key), place) = (key, (partition, version.offset)) else { continue };
                let is_match = found.contains(&place);
                if is_first_pass && (is_match || value.is_none() || updates.contains(&place)) {
                    histories.entry(key).or_default();
                } else if let Some(history) = histories.get_mut(&key).filter(|_| !is_first_pass) {
                    history.places.push(place);
                    history.last = history.last.max(Some((*version, is_match || value.is_none())));
                    history.has_match |= is_match;
                    history.has_value |= value.is_some();
                }
            }
            Ok(())
        })
        .await?;
    }
    let goes = |it: &History| it.last.is_some_and(|(_, is_gone)| is_gone) && (it.has_match || !it.has_value);
    let present = histories.values().filter_map(|it| it.last.filter(|(_, is_gone)| !is_gone));
    let kept = present.filter(|(last, _)| updates.remove(&(last.partition, last.offset))).count();
    found.extend(histories.into_values().filter(goes).flat_map(|history| history.places).chain(updates));
    check_count(found.len()).map(|()| kept)
}

/// Returns the late or rejected records in `topic` that are copies of erased records.
pub(super) async fn set_aside(session: &Session, topic: &Topic, erased: &HashMap<String, Places>) -> Result<Places> {
    let mut found = Places::new();
    read_all(session, topic, |partition, batches| {
        for record in batches.iter().flat_map(|stored| stored.batch.records()) {
            let record = record?;
            let is_copy =
                origin(&record).is_some_and(|(topic, place)| erased.get(&topic).is_some_and(|it| it.contains(&place)));
            found.extend(is_copy.then_some((partition, record.offset)));
        }
        Ok(())
    })
    .await?;
    Ok(found)
}

/// Calls `take` with each batch of a query, and the JSON of each of its rows from column `first` on.
async fn each_row(query: &PlannedQuery, first: usize, mut take: impl FnMut(&RecordBatch, Vec<Vec<u8>>)) -> Result<()> {
    let mut rows = in_pieces(query.execute().await?);
    while let Some(batch) = rows.try_next().await? {
        let writer = RowWriter::new(batch.columns()[first..].iter().map(|column| ("", column))).sql()?;
        let text = |row| {
            let mut text = Vec::new();
            writer.write(row, &mut text).map(|()| text).map_err(Error::invalid)
        };
        take(&batch, (0..batch.num_rows()).map(text).collect::<Result<_>>()?);
    }
    Ok(())
}

/// Returns the records that a view without state has written for the erased records. Of equal rows, any will do.
pub(super) async fn derived(session: &Session, job: &Job, erased: &HashMap<String, Places>) -> Result<Places> {
    let (create, view) = (parse_job(&job.program.source)?, session.table(&job.name)?);
    let mut only_erased = session.as_of(&Plan::of(job)?)?;
    for input in &job.inputs {
        let (topic, only) =
            (session.catalog.topic(&input.topic)?, erased.get(&input.topic).cloned().unwrap_or_default());
        let bounds = session.broker.bounds(topic).await?;
        let stop = |at: usize| input.stop.as_ref().and_then(|stop| stop.get(at).copied()).unwrap_or(bounds[at].stable);
        let offsets =
            input.start.iter().zip(&bounds).enumerate().map(|(at, (start, it))| it.start.max(*start)..stop(at));
        only_erased
            .pinned
            .insert(topic.id, Arc::new(Pinned { offsets: offsets.collect(), only: Some(only), ..Pinned::default() }));
    }
    let zone = create.options.parsed("window_timezone", Zone::parse)?;
    let destination = view.def.columns.iter().map(|column| column.kind.clone()).collect();
    let settings = Settings { purpose: Purpose::Verification, zone, destination, is_row_by_row: false };
    let (query, mut wanted): (&Query, HashMap<_, usize>) = (create.query(), HashMap::new());
    let note = |_: &RecordBatch, rows: Vec<_>| rows.into_iter().for_each(|row| *wanted.entry(row).or_default() += 1);
    each_row(&only_erased.plan(query, settings).await?, 0, note).await?;

    let mut found = Places::new();
    let pick = |batch: &RecordBatch, rows: Vec<Vec<u8>>| {
        for (place, row) in places(batch).zip(rows) {
            if let Some(count @ 1..) = wanted.get_mut(&row) {
                *count -= 1;
                found.insert(place);
            }
        }
    };
    each_row(&plan(session, &view, &view.def.columns, None).await?, PLACE.len(), pick).await?;
    check_count(found.len()).map(|()| found)
}
