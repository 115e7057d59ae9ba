//! The sink that writes files to a folder or to S3. The topic is its buffer, so a waiting sink holds no records.
//!
//! The sink first commits a range of offsets, then publishes its files, and only then moves the position. File names
//! and rows depend only on the range, so each record has one visible copy, however often and by whom it is published.

mod encode;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use chrono::format::{Item, StrftimeItems};
use logmill_engine::Stop;
use logmill_formats::Column;
use logmill_runtime::SinkTask;
use logmill_types::storage::Folder;
use logmill_types::time::Millis;
use logmill_types::units::{format_size, parse_duration, parse_size};
use logmill_types::{Error, Offset, Result, codec};
use serde::{Deserialize, Serialize};

use self::encode::{Format, Sorter};
use crate::options::{Options, one_of};
use crate::rows::{RowBatch, RowSchema};
use crate::{Destination, Plan, SinkEngine};

const READ_BYTES: usize = 512 << 10;

/// A range is in memory as records, as columns, and as a file.
const COPIES: usize = 3;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Settings {
    url: String,
    format: Format,
    /// A strftime pattern for folder names, or empty for no folders.
    folders: String,
    /// The index of the column whose time chooses the folder. With `None`, the record's timestamp is used.
    time_column: Option<usize>,
    roll_bytes: u64,
    roll_after: Millis,
}

fn check_folders(pattern: &str) -> Result<String> {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_=/".contains(&byte);
    let is_known = |item: Item| !matches!(item, Item::Error);
    let sample = StrftimeItems::new(pattern).all(is_known).then(|| encode::folder(pattern, 0)).flatten();
    let is_visible = |part: &str| !part.is_empty() && !part.starts_with('_');
    match sample {
        _ if pattern.is_empty() => Ok(String::new()),
        Some(sample) if sample.len() < 200 && sample.bytes().all(is_plain) && sample.split('/').all(is_visible) => {
            Ok(pattern.to_owned())
        }
        _ => Err(Error::invalid("it does not give folders named with letters, digits, `-`, `_` and `=`")
            .with_help("write a pattern such as 'date=%Y-%m-%d/hour=%H'")),
    }
}

impl Settings {
    pub fn new(options: &mut Options, shape: &RowSchema) -> Result<Self> {
        let formats = [("json", Format::Json), ("csv", Format::Csv), ("parquet", Format::Parquet)];
        let find_time = |name: &str| {
            let is_it = |column: &Column| column.name.eq_ignore_ascii_case(name) && encode::has_time(&column.kind);
            match shape.columns.iter().position(is_it) {
                _ if name.is_empty() => Ok(None),
                None => Err(Error::invalid("no TIMESTAMP or DATE column has that name")),
                found => Ok(found),
            }
        };
        let usual_time = shape.event_time.map_or("", |at| &shape.columns[at].name);
        Ok(Self {
            url: options.require_text("url")?,
            format: options.parsed("format", "json", |text| one_of(text, &formats))?,
            folders: options.parsed("folders", "", check_folders)?,
            time_column: options.parsed("time_column", usual_time, find_time)?,
            roll_bytes: options.parsed("roll_size", "32MiB", parse_size)?.max(1),
            roll_after: options.parsed("roll_interval", "1m", parse_duration)?,
        })
    }

    pub fn hop(&self) -> (String, &'static str) {
        let promise = "exactly once: a file's offsets are committed before it is published, so each record is in one visible file";
        (format!("{} files in {}", self.format.extension(), self.url), promise)
    }

    pub async fn prepare(&self, engine: &SinkEngine, sink: &str) -> Result<()> {
        if self.roll_bytes > engine.memory.ceiling() as u64 {
            let problem =
                format!("its roll_size is over this node's {} for files", format_size(engine.memory.ceiling() as u64));
            return Err(Error::invalid(problem).with_help("lower it, or raise the nodes' --memory"));
        }
        engine.storage.open(&self.url)?.clean(sink).await
    }
}

/// A committed range of offsets whose files may or may not have been published yet.
#[derive(Serialize, Deserialize)]
struct Intent {
    /// The sink id in the file names. An import or a replacement changes the id, but these files must keep their names.
    sink: String,
    offsets: Range<Offset>,
    bytes: u64,
}

/// The records of a partition that are not yet in any file.
#[derive(Default)]
struct Waiting {
    until: Offset,
    bytes: u64,
    /// When the first of these records was stored.
    since: Option<Millis>,
}

struct Writer<'a> {
    sink_task: &'a mut SinkTask,
    plan: &'a Plan,
    settings: &'a Settings,
    engine: &'a SinkEngine,
    folder: Arc<dyn Folder>,
    /// Distinguishes this task's unfinished files from those of other tasks.
    name: String,
}

pub(crate) async fn run(
    sink_task: &mut SinkTask,
    plan: &Plan,
    settings: &Settings,
    engine: &SinkEngine,
) -> Result<(), Stop> {
    let (sink, folder) = (&plan.id, engine.storage.open(&settings.url)?);
    let name = format!("{sink}-{}", sink_task.shard());
    let mut writer = Writer { sink_task, plan, settings, engine, folder, name };
    writer.recover().await?;
    let unread = |(partition, until)| (partition, Waiting { until, ..Waiting::default() });
    let mut waiting: BTreeMap<_, _> = writer.sink_task.positions().into_iter().map(unread).collect();
    let (mut hurried, mut is_hurried) = (writer.sink_task.hurried(), false);
    while !writer.sink_task.has_finished() {
        for (partition, waiting) in &mut waiting {
            writer.count(*partition, waiting).await?;
            let is_old = waiting.since.is_some_and(|since| writer.sink_task.now() - since >= settings.roll_after);
            let is_due = is_hurried
                || is_old
                || waiting.bytes >= settings.roll_bytes
                || writer.sink_task.ends_at(*partition, waiting.until);
            let offsets = writer.sink_task.position(*partition)..waiting.until;
            if !offsets.is_empty() && (is_due || waiting.since.is_none()) {
                writer.roll(*partition, Intent { sink: sink.to_owned(), offsets, bytes: waiting.bytes }).await?;
                *waiting = Waiting { until: waiting.until, ..Waiting::default() };
            }
        }
        let first = waiting.values().filter_map(|waiting| waiting.since).min();
        let rest = first.map_or(Millis::MAX, |since| since + settings.roll_after - writer.sink_task.now());
        let ends: Vec<_> = waiting.iter().map(|(partition, waiting)| (*partition, waiting.until)).collect();
        is_hurried = tokio::select! {
            biased;
            () = std::future::ready(()), if writer.sink_task.has_finished() => false,
            () = &mut hurried => true,
            readable = writer.sink_task.wait(ends) => readable.map(|()| false)?,
            () = tokio::time::sleep(Duration::from_millis(rest.max(0) as u64)) => false,
        };
        if is_hurried {
            hurried = writer.sink_task.hurried();
        }
    }
    Ok(())
}

impl Writer<'_> {
    /// Deletes the unfinished files of earlier epochs, and publishes the ranges that those epochs committed.
    async fn recover(&mut self) -> Result<(), Stop> {
        for version in self.plan.replaced.iter().chain([self.plan]) {
            let name = format!("{}-{}", version.id, self.sink_task.shard());
            while let Err(error) = self.sink_task.watch(self.folder.clean(&name)).await? {
                self.sink_task.back_off(error.message(), Duration::ZERO).await?;
            }
        }
        self.sink_task.note_success().await?;
        for (key, stored) in self.sink_task.state().scan(&[], &[0xff], usize::MAX >> 1)? {
            let unreadable = || Error::internal("the sink's state cannot be read");
            let partition = u32::from_be_bytes(*key.first_chunk().ok_or_else(unreadable)?);
            if self.sink_task.positions().contains_key(&partition) {
                self.publish(partition, &codec::decode(&stored).map_err(|_| unreadable())?).await?;
            }
            self.sink_task.state().delete(key, stored.len());
            self.sink_task.commit().await?;
        }
        Ok(())
    }

    /// Adds the partition's new records to `waiting`, until they are enough to fill a file.
    async fn count(&mut self, partition: u32, waiting: &mut Waiting) -> Result<()> {
        let end = self.sink_task.readable(partition)?.end;
        while waiting.until < end && waiting.bytes < self.settings.roll_bytes {
            let range = self.sink_task.read(partition, waiting.until..end, READ_BYTES).await?;
            for input in range.records()? {
                // A fixed cost per record, so that empty records also fill a file.
                const BYTES_PER_RECORD: usize = 16;
                let parts = [input.record.key, input.record.value].map(|part| part.map_or(0, <[u8]>::len));
                waiting.bytes += (BYTES_PER_RECORD + parts[0] + parts[1]) as u64;
                // A time in the future is from a wrong clock, and must not hold the file back.
                waiting.since.get_or_insert(input.stored_time().min(self.sink_task.now()));
                if waiting.bytes >= self.settings.roll_bytes {
                    waiting.until = input.record.offset + 1;
                    return Ok(());
                }
            }
            waiting.until = range.offsets.end;
        }
        Ok(())
    }

    async fn roll(&mut self, partition: u32, intent: Intent) -> Result<(), Stop> {
        let (key, stored) = (Bytes::copy_from_slice(&partition.to_be_bytes()), Bytes::from(codec::encode(&intent)));
        self.sink_task.state().put(key.clone(), stored.clone(), None);
        self.sink_task.commit().await?;
        self.sink_task.settle().await?;
        self.publish(partition, &intent).await?;
        self.sink_task.state().delete(key, stored.len());
        Ok(self.sink_task.commit().await?)
    }

    /// Publishes the range's files, retrying until that succeeds. The next commit then moves the position past them.
    async fn publish(&mut self, partition: u32, intent: &Intent) -> Result<(), Stop> {
        // Some of the files may exist already, so the rest must use the settings of the version that began the range.
        let plan = self.plan.replaced.iter().find(|version| version.id == intent.sink).unwrap_or(self.plan);
        let settings = if let Destination::Files(settings) = &plan.destination { settings } else { self.settings };
        let mut decoder = (self.engine.open_rows)(&plan.table)?;
        let shape = plan.sent_shape(&*decoder);
        loop {
            let bytes = (COPIES * intent.bytes as usize).min(self.engine.memory.ceiling());
            let room = self.engine.memory.reserve(bytes).await;
            let (mut row_batches, mut sorter, Range { mut start, end }) =
                (Vec::new(), Sorter::default(), intent.offsets.clone());
            while start < end {
                let mut row_batch =
                    RowBatch::read(self.sink_task, &mut *decoder, (partition, start..end), READ_BYTES).await?;
                sorter.take(&mut row_batch, &shape, settings)?;
                (start, row_batch.rows.columns) = (row_batch.range.offsets.end, Vec::new());
                row_batches.push(row_batch);
            }
            let Some(error) = self.write((partition, intent), sorter, settings.format, &shape).await? else {
                self.sink_task.note_success().await?;
                return row_batches.iter().try_for_each(|row_batch| row_batch.account(self.sink_task));
            };
            drop((row_batches, room));
            self.sink_task.back_off(error.message(), Duration::ZERO).await?;
        }
    }

    /// Writes the files. Returns the destination's error if it did not accept them.
    async fn write(
        &mut self,
        (partition, Intent { sink, offsets, .. }): (u32, &Intent),
        sorter: Sorter,
        format: Format,
        shape: &RowSchema,
    ) -> Result<Option<Error>> {
        let file = format!("{sink}-{partition}-{:020}-{:020}.{}", offsets.start, offsets.end - 1, format.extension());
        for (folder, contents) in sorter.0 {
            let columns = shape.change_columns();
            let content = match format {
                Format::Parquet => tokio::task::spawn_blocking(move || contents.finish(format, &columns)).await,
                Format::Json | Format::Csv => Ok(contents.finish(format, &columns)),
            };
            let content = content.unwrap_or_else(|_| Err(Error::internal("making a file panicked")))?;
            let name = if folder.is_empty() { file.clone() } else { format!("{folder}/{file}") };
            if let Err(error) = self.sink_task.watch(self.folder.publish(&self.name, &name, content.into())).await? {
                return Ok(Some(error));
            }
        }
        Ok(None)
    }
}
